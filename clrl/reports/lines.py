"""Drawing one quantity's curves from several seeds."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from clrl.analysis.comparison import Comparison
from clrl.analysis.gathering import Trial, Variant
from clrl.analysis.statistics import UNBOUNDED, band
from clrl.evaluation.catalog import Quantity
from clrl.reports.style import Style, Styles, paged, pages
from clrl.runs.records.curves import Curve
from clrl.runs.storage.results import Results

# An interval from so few seeds is far wider than their spread, and hides the curves.
_MOST_SEED_LINES = 5
MOST_POINTS = 200
HOW_DRAWN = f"Thick lines are means over all seeds, with a thin line a seed, or a 95% band past {_MOST_SEED_LINES}."
Shown = dict[Variant, list[Trial]]


def drawn_trials(variant: Variant) -> list[Trial]:
    """The finished runs, or if there are none, those that have got anywhere."""
    return variant.finished or [trial for trial in variant.trials if trial.results.returns]


def aligned_trials(variant: Variant) -> list[Trial]:
    """Seeds that play the tasks in different orders have no common curve or matrix, so the first stands for them."""
    trials = drawn_trials(variant)
    return trials[:1] if len({str(trial.results.order) for trial in trials}) > 1 else trials


def label_of(variant: Variant, trials: Sequence[Trial]) -> str:
    if len(trials) < len(drawn_trials(variant)):
        return f"{variant.name} (seed {trials[0].seed} only)"
    return variant.name if variant.finished else f"{variant.name} (unfinished)"


def figures_of(
    comparison: Comparison, name: str, trials_of: Callable[[Variant], list[Trial]] = drawn_trials
) -> Iterator[tuple[str, Shown]]:
    """The name of each figure that the variants are split into, and the trials that it shows."""
    paging = pages(comparison)
    for page, variants in enumerate(paging):
        if shown := {variant: trials for variant in variants if (trials := trials_of(variant))}:
            yield paged(name, page, len(paging)), shown


def entries_of(shown: Shown, styles: Styles) -> list[tuple[str, Style]]:
    return [(label_of(variant, trials), styles[variant]) for variant, trials in shown.items()]


def schedule_of(shown: Shown) -> Results:
    """The results with the most visits. A joint variant has only one."""
    return max((trials[0].results for trials in shown.values()), key=lambda results: len(results.order))


def last_step(shown: Shown) -> int:
    return max(trial.results.boundaries[-1] for trials in shown.values() for trial in trials)


def shared_boundaries(shown: Shown) -> list[int]:
    """None are marked unless all runs have the same. Under `until`, each seed's visits end at steps of their own."""
    found = {(*each.boundaries,) for trials in shown.values() for t in trials if len((each := t.results).order) > 1}
    return [*found.pop()] if len(found) == 1 else []


def draw_seeds(
    axes: Axes, curves: Sequence[Curve], look: Style, within: Quantity = UNBOUNDED, most: int = MOST_POINTS
) -> None:
    """Each seed whole, and their mean over the span that all cover. Each is averaged down to `most` points."""
    if not (curves := [curve for curve in curves if np.isfinite(curve.values).any()]):
        return
    start, end = max(curve.steps[0] for curve in curves), min(curve.steps[-1] for curve in curves)
    every = np.unique(np.concatenate([curve.steps for curve in curves]))
    shared = every[(start <= every) & (every <= end)]
    table = _thinned(np.array([shared, *(np.interp(shared, curve.steps, curve.values) for curve in curves)]), most)
    steps, values = table[0], table[1:]
    marker = look.marker if len(steps) == 1 else None
    axes.plot(steps, values.mean(0), **look.line(), marker=marker, clip_on=not marker, zorder=3)
    if (has_band := len(curves) > _MOST_SEED_LINES) and (limits := band(values, within)) is not None:
        axes.fill_between(steps, *limits, color=look.colour, alpha=0.15, linewidth=0)
    if len(curves) > 1 and (not has_band or len(shared) < len(every)):
        seeds = [_thinned(np.array([curve.steps, curve.values]), most).T for curve in curves]
        axes.add_collection(LineCollection(seeds, colors=look.colour, linewidths=0.6, alpha=0.35))
        if lone := [seed[0] for seed in seeds if len(seed) == 1]:
            axes.scatter([x for x, _ in lone], [y for _, y in lone], s=5, color=look.colour, alpha=0.5, linewidths=0)


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    if rows.shape[1] <= most:
        return rows
    edges = np.linspace(0, rows.shape[1], most + 1).astype(int)
    return np.add.reduceat(rows, edges[:-1], axis=1) / np.diff(edges)


def mark_evaluations(axes: Axes) -> None:
    """Without dots, a line through a few far-apart evaluations would pass for what happened between them."""
    for line in axes.lines:
        line.set(marker="o", markersize=2.5)


def fit(axes: Axes) -> None:
    axes.margins(y=0.06)
    axes.autoscale_view(scalex=False)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axes.ticklabel_format(axis="y", useOffset=False)


def mark_boundaries(axes: Axes, shown: Shown) -> None:
    if len(ends := shared_boundaries(shown)[:-1]) <= 60:
        marks = LineCollection([[(end, 0), (end, 1)] for end in ends], colors="#cccccc", linewidths=0.7, zorder=0)
        marks.set_transform(axes.get_xaxis_transform())
        axes.add_collection(marks, autolim=False)
