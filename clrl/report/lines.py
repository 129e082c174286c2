"""Drawing one quantity's curves from several seeds."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from clrl.analysis.gathering import Trial, Variant
from clrl.analysis.statistics import UNBOUNDED, band
from clrl.evaluation.catalog import Quantity
from clrl.report.style import Style
from clrl.runs.records.curves import Curve
from clrl.runs.storage.results import Results

# An interval from so few seeds is far wider than their spread, and hides the curves.
_MOST_SEED_LINES = 5
MOST_POINTS = 200
HOW_DRAWN = f"Thick lines are means, with a thin line a seed, or a 95% interval past {_MOST_SEED_LINES} seeds."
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


def schedule_of(shown: Shown) -> Results:
    """The results whose boundaries are marked. A joint variant has none of its own."""
    return max((trials[0].results for trials in shown.values()), key=lambda results: len(results.order))


def draw_seeds(
    axes: Axes, curves: Sequence[Curve], look: Style, within: Quantity = UNBOUNDED, most: int = MOST_POINTS
) -> None:
    """Over the span that all the curves cover, averaged down to `most` points."""
    if not (curves := [curve for curve in curves if len(curve.steps)]):
        return
    start, end = max(curve.steps[0] for curve in curves), min(curve.steps[-1] for curve in curves)
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    steps = steps[(start <= steps) & (steps <= end)]
    values = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
    if len(steps) > most:
        edges = np.linspace(0, len(steps), most + 1).astype(int)
        steps, values = (np.add.reduceat(each, edges[:-1], axis=-1) / np.diff(edges) for each in (steps, values))
    if not np.isfinite(values).any():
        return
    axes.plot(steps, values.mean(0), **look.line(), marker=look.marker if len(steps) == 1 else None, zorder=3)
    if len(curves) > _MOST_SEED_LINES and (limits := band(values, within)) is not None:
        axes.fill_between(steps, *limits, color=look.colour, alpha=0.15, linewidth=0)
    elif len(curves) > 1:
        seeds = [np.column_stack([steps, row]) for row in values]
        axes.add_collection(LineCollection(seeds, colors=look.colour, linewidths=0.6, alpha=0.35))


def mark_evaluations(axes: Axes) -> None:
    """Without dots, a line through a few far-apart evaluations would pass for what happened between them."""
    for line in axes.lines:
        line.set(marker="o", markersize=2.5)


def fit(axes: Axes) -> None:
    axes.margins(y=0.06)
    axes.autoscale_view(scalex=False)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axes.ticklabel_format(axis="y", useOffset=False)


def mark_boundaries(axes: Axes, schedule: Results) -> None:
    if len(ends := schedule.boundaries[:-1]) <= 60:
        marks = LineCollection([[(end, 0), (end, 1)] for end in ends], colors="#cccccc", linewidths=0.7, zorder=0)
        marks.set_transform(axes.get_xaxis_transform())
        axes.add_collection(marks, autolim=False)
