"""Figures over time: each task's score, the plasticity probes, and the gap to a fresh agent."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from clrl.analysis.comparison import Comparison
from clrl.analysis.gathering import Trial, Variant
from clrl.analysis.statistics import FEWEST_SEEDS, band
from clrl.common.state import State
from clrl.report import style
from clrl.report.style import Picture, Style, Styles, add_legend, grid_of, new_figure, paged, pages, picture
from clrl.runs.curves import Curve
from clrl.runs.storage.results import Results

_BANDS = f"Lines are means over seeds; bands are 95% intervals, drawn from {FEWEST_SEEDS} seeds on."
_MOST_POINTS = 200
_MOST_PANELS = 24
_MOST_MARKS = 60
_PROBES = {
    "training_return": "training return",
    "dormant_units": "dormant units (share)",
    "stable_rank": "stable rank",
    "weight_magnitude": "weight magnitude",
}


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


def _draw(axes: Axes, curves: Sequence[Curve], look: Style, most: int = _MOST_POINTS) -> list[float]:
    """The mean over the span that all the curves cover. Returns the least and the most that any of them reaches."""
    start, end = max(curve.steps[0] for curve in curves), min(curve.steps[-1] for curve in curves)
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    steps = steps[(start <= steps) & (steps <= end)]
    values = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
    if len(steps) > most:
        edges = np.linspace(0, len(steps), most + 1).astype(int)
        steps, values = (np.add.reduceat(each, edges[:-1], axis=-1) / np.diff(edges) for each in (steps, values))
    if not np.isfinite(values).any():
        return []
    axes.plot(steps, values.mean(0), **look.line(), marker=look.marker if len(steps) == 1 else None)
    if (limits := band(values)) is not None:
        axes.fill_between(steps, *limits, color=look.colour, alpha=0.08, linewidth=0)
    return [float(np.nanmin(values)), float(np.nanmax(values))]


def _draw_by_visit(axes: Axes, curves: Sequence[Curve], look: Style, ends: Sequence[int]) -> list[float]:
    """A line for each visit. Joining or averaging across a boundary would show returns that no task paid."""
    reached = []
    for start, end in zip([0, *ends[:-1]], ends, strict=True):
        inside = [(curve, (start < curve.steps) & (curve.steps <= end)) for curve in curves]
        if parts := [Curve(curve.steps[rows], curve.values[rows]) for curve, rows in inside if rows.any()]:
            reached += _draw(axes, parts, look, max(2, _MOST_POINTS // len(ends)))
    return reached


def _fit(axes: Axes, reached: Sequence[float]) -> None:
    """To the runs rather than to the bands, which few seeds make far wider."""
    if reached and (margin := 0.06 * (max(reached) - min(reached))):
        axes.set_ylim(min(reached) - margin, max(reached) + margin)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def _periods(results: Results) -> list[tuple[list[int], int, int]]:
    ends = results.boundaries
    return list(zip(results.order, [0, *ends[:-1]], ends, strict=True))


def _schedule(shown: Sequence[Sequence[Trial]]) -> Results:
    """The results whose boundaries are marked. A joint variant has none of its own."""
    return max((trials[0].results for trials in shown), key=lambda results: len(results.order))


def task_curves(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    tasks, paging = comparison.tasks, pages(comparison)
    parts = [range(start, min(start + _MOST_PANELS, len(tasks))) for start in range(0, len(tasks), _MOST_PANELS)]
    for page, variants in enumerate(paging):
        if shown := {variant: trials for variant in variants if (trials := aligned_trials(variant))}:
            for part, panels in enumerate(parts):
                name = paged(paged("curves", page, len(paging)), part, len(parts))
                yield _task_figure(comparison, styles, shown, panels, name)


def _task_figure(
    comparison: Comparison, styles: Styles, shown: dict[Variant, list[Trial]], tasks: range, name: str
) -> Picture:
    columns = len(tasks) if len(tasks) <= 3 else 2 if len(tasks) == 4 else 3 if len(tasks) <= 9 else 4
    rows, scale = -(-len(tasks) // columns), comparison.scale
    figure, schedule = new_figure(2.6 if rows == 1 else 1.7 * rows + 0.3), _schedule([*shown.values()])
    orders = {str(t[0].results.order) for t in shown.values() if len(t[0].results.order) > 1}
    for slot, (task, axes) in enumerate(zip(tasks, grid_of(figure, len(tasks), columns), strict=True)):
        reached = [] if scale.is_raw else [0.0, 1.0]
        for variant, trials in shown.items():
            curves = [
                Curve(played.steps, scale.scores(trial.results, played.values, task))
                for trial in trials
                if (every := comparison.evaluations(trial.run)) and (played := every.curve(task))
            ]
            reached += _draw(axes, curves, styles[variant]) if curves else []
        for trained, start, end in _periods(schedule) if len(orders) <= 1 else []:
            if task in trained:
                axes.axvspan(start, end, **style.SHADING, zorder=0)
        _fit(axes, reached)
        style.step_axis(axes, schedule.boundaries[-1], 3)
        axes.set_title(style.short(comparison.tasks[task], 96 // columns))
        axes.set_ylabel("" if slot % columns else "return" if scale.is_raw else "score")
        axes.set_xlabel("steps" if slot >= len(tasks) - columns else "")
    entries = [(label_of(variant, trials), styles[variant]) for variant, trials in shown.items()]
    add_legend(figure, entries, shaded=len(orders) <= 1)
    shading = "Yellow marks its training." if len(orders) <= 1 else "The runs' orders differ, so nothing is shaded."
    return picture(name, f"Each task's evaluations. {shading} {_BANDS}", figure)


def probe_curves(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    paging = pages(comparison)
    for page, variants in enumerate(paging):
        shown = {variant: trials for variant in variants if (trials := drawn_trials(variant))}
        logged = {variant: [comparison.training(trial.run) for trial in trials] for variant, trials in shown.items()}
        probes = [name for name in _PROBES if any(name in each for runs in logged.values() for each in runs)]
        if not probes:
            continue
        schedule = _schedule([*shown.values()])
        physics = _physics({trial.seed: trial.results for trials in shown.values() for trial in trials})
        figure = new_figure(1.5 * len(probes) + 1.2 * len(physics) + 0.4)
        heights = [0.8] * len(physics) + [1] * len(probes)
        panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (constant, by_seed) in zip(panels, physics.items(), strict=False):
            _draw_physics(axes, constant, by_seed)
        for axes, probe in zip(panels[len(physics) :], probes, strict=True):
            reached = []
            for variant, runs in logged.items():
                curves = [each[probe] for each in runs if probe in each]
                if probe == "training_return":
                    reached += _draw_by_visit(axes, curves, styles[variant], schedule.boundaries)
                elif curves:
                    reached += _draw(axes, curves, styles[variant])
            _fit(axes, reached)
            axes.set_ylabel(_PROBES[probe])
        if len(ends := schedule.boundaries[:-1]) <= _MOST_MARKS:
            for axes in panels:
                axes.vlines(ends, 0, 1, transform=axes.get_xaxis_transform(), color="#cccccc", lw=0.7, zorder=0)
        style.step_axis(panels[-1], schedule.boundaries[-1], 8)
        panels[-1].set_xlabel("steps")
        figure.align_ylabels()
        add_legend(figure, [(label_of(variant, trials), styles[variant]) for variant, trials in shown.items()])
        caption = (
            "Return and plasticity over time; vertical lines mark changes of task. Dormant units and weight magnitude "
            f"are means over the hidden layers, and the rank is that of the policy's last one. {_BANDS}"
        )
        drawn = " Each seed's physics is a grey line, the first seed's dark and labelled." if physics else ""
        yield picture(paged("plasticity", page, len(paging)), caption + drawn, figure)


def _physics(by_seed: dict[int, Results]) -> dict[str, list[tuple[list[int], list[float]]]]:
    """For each constant that a sequence sets, each seed's boundaries and the values between them."""
    found: dict[str, list[tuple[list[int], list[float]]]] = {}
    for _, results in sorted(by_seed.items()):
        if results.physics and all(len(tasks) == 1 for tasks in results.order):
            played = [results.physics[task] for (task,) in results.order]
            for constant in dict.fromkeys(name for each in played for name in each):
                values = [each.get(constant, np.nan) for each in played]
                found.setdefault(constant, []).append(([0, *results.boundaries], values))
    return found


def _draw_physics(axes: Axes, constant: str, seeds: list[tuple[list[int], list[float]]]) -> None:
    for edges, values in seeds[1:]:
        axes.hlines(values, edges[:-1], edges[1:], color="#bbbbbb", linewidth=1)
    edges, values = seeds[0]
    axes.hlines(values, edges[:-1], edges[1:], color="#222222", linewidth=2)
    for start, end, value in zip(edges, edges[1:], values if len(values) <= _MOST_PANELS else [], strict=False):
        where: State = {"xytext": (0, 3), "textcoords": "offset points", "ha": "center", "fontsize": 7}
        axes.annotate(f"{value:.2g}", ((start + end) / 2, value), **where)
    axes.set(yscale="log", ylabel=constant, ymargin=0.2)
    axes.yaxis.set_major_locator(LogLocator(numticks=5))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def gap_curves(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    paging = pages(comparison)
    for page, variants in enumerate(paging):
        gaps = {}
        for variant in variants:
            rows = [[visit.plasticity_gap for visit in comparison.visits[trial]] for trial in variant.finished]
            if whole := [row for row in rows if len(row) > 1 and None not in row]:
                gaps[variant] = [Curve(np.arange(1, len(row) + 1), np.array(row)) for row in whole]
        if not gaps:
            continue
        figure = new_figure(2.6)
        axes = figure.subplots()
        _fit(axes, [0, *(end for variant, curves in gaps.items() for end in _draw(axes, curves, styles[variant]))])
        axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
        axes.xaxis.set_major_locator(MaxNLocator(20, integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlabel="position in the sequence", ylabel="plasticity gap", xmargin=0.02)
        add_legend(figure, [(variant.name, styles[variant]) for variant in gaps])
        caption = f"A fresh agent's area under the curve minus this agent's. Above 0, it learns worse. {_BANDS}"
        yield picture(paged("plasticity-gap", page, len(paging)), caption, figure)
