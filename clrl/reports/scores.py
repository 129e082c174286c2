"""Figures of the scores over time: on each task or block of tasks, and averaged over the tasks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes

from clrl.analysis.comparison import Comparison
from clrl.analysis.gathering import Trial
from clrl.evaluation.blocks import Block
from clrl.evaluation.catalog import Quantity
from clrl.reports import lines, style
from clrl.reports.lines import HOW_DRAWN, Shown, draw_seeds, entries_of
from clrl.reports.style import Picture, Styles, add_legend, grid_of, new_figure, picture
from clrl.runs.records.curves import Curve
from clrl.runs.storage.results import Results

_NO_CURVE = Curve(np.zeros(0), np.zeros(0))
_MOST_POINTS_OVER_VISITS = 50


def _mean_curve(comparison: Comparison, tasks: Sequence[int], trial: Trial) -> Curve:
    """At the evaluations that played every one of the tasks."""
    if (evaluations := comparison.evaluations(trial.scored)) is None:
        return _NO_CURVE
    totals, counts = np.zeros((2, len(evaluations.steps)))
    for task in evaluations.played.keys() & set(tasks):
        numbers, returns = evaluations.played[task]
        totals[numbers] += comparison.scale.scores(trial.results, returns, task)
        counts[numbers] += 1
    whole = counts == len(tasks)
    return Curve(evaluations.steps[whole], totals[whole] / len(tasks))


def _after_each_visit(comparison: Comparison, trial: Trial, keeps_earlier: bool) -> Curve:
    """The mean score on the tasks that a visit trained, or on all that were trained so far, where those were played."""
    results = trial.results
    scores, counted, means = comparison.scale.scores(results), np.zeros(len(results.tasks), bool), []
    for row, tasks in zip(scores[1:], results.order, strict=False):
        counted &= keeps_earlier
        counted[tasks] = True
        means.append(row[counted].mean())
    played = np.isfinite(means)
    return Curve(np.array(results.boundaries[: len(means)])[played], np.array(means)[played])


def _pieces(curve: Curve, results: Results, block: Block | None) -> list[Curve]:
    """A line across the start of training, where nothing was played, would show a task learned before its turn."""
    periods = _training_periods(results, block).tolist() if block else []
    if not periods or (start := periods[0][0]) in curve.steps:
        return [curve]
    return [Curve(curve.steps[part], curve.values[part]) for part in (curve.steps < start, curve.steps > start)]


def _draw(
    axes: Axes,
    shown: Shown,
    styles: Styles,
    curve_of: Callable[[Trial], Curve],
    within: Quantity,
    most: int,
    block: Block | None = None,
) -> None:
    schedule, longest = lines.schedule_of(shown), 0
    for variant, trials in shown.items():
        curves = [curve_of(trial) for trial in trials]
        pieces = [_pieces(curve, trial.results, block) for curve, trial in zip(curves, trials, strict=True)]
        for parts in zip_longest(*pieces, fillvalue=_NO_CURVE):
            draw_seeds(axes, parts, styles[variant], within, most)
        longest = max(longest, *(len(curve.steps) for curve in curves))
    if longest < min(most, len(schedule.order)):
        lines.mark_evaluations(axes)
    lines.fit(axes)
    style.step_axis(axes, lines.last_step(shown), 3)


def task_curves(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    for name, shown in lines.figures_of(comparison, "curves", lines.aligned_trials):
        yield _task_figure(comparison, styles, shown, name)


def _task_figure(comparison: Comparison, styles: Styles, shown: Shown, name: str) -> Picture:
    blocks, schedule = comparison.blocks, lines.schedule_of(shown)
    columns = style.columns_for(len(blocks), 1.7)
    rows, across = -(-len(blocks) // columns), style.width() / columns
    figure = new_figure(min(2.6, 0.6 * across + 0.9) if rows == 1 else min(1.7, 0.4 * across + 0.6) * rows + 0.3)
    runs = [trial.results for trials in shown.values() for trial in trials]
    is_one_order = len({str([run.order, run.boundaries]) for run in runs if len(run.order) == len(schedule.order)}) == 1
    grid = grid_of(figure, len(blocks), columns)
    for slot, (block, axes) in enumerate(zip(blocks, grid, strict=True)):
        if comparison.is_long and slot:
            axes.sharey(grid[0])
        curve_of = partial(_mean_curve, comparison, block.tasks)
        _draw(axes, shown, styles, curve_of, comparison.score_range(block.tasks), lines.MOST_POINTS, block)
        for start, end in _training_periods(schedule, block) if is_one_order else []:
            axes.axvspan(start, end, **style.SHADING, zorder=0)
        axes.set_title(style.short(block.name, int(10.7 * across)))
        axes.set_ylabel("" if slot % columns else "return" if comparison.scale.is_raw else "score")
        axes.set_xlabel("steps" if slot >= len(blocks) - columns else "")
    if not comparison.scale.is_raw and any(axes.dataLim.ymax > 1 for axes in grid):
        # Each panel has its own scale, on which a score of 0.4 would look as good as one of 4.
        for axes in grid:
            axes.axhline(1, color=style.GREY, linewidth=0.8, linestyle=":", zorder=1)
            lines.fit(axes)
    add_legend(figure, entries_of(shown, styles), shaded=is_one_order)
    what = "The mean over each block, where all of it was played." if comparison.is_long else "Each task's score."
    shading = "Yellow marks its training." if is_one_order else "The runs' visits differ, so nothing is shaded."
    return picture(name, f"{what} {shading} {HOW_DRAWN}", figure)


def _training_periods(results: Results, block: Block) -> np.ndarray:
    """Visits that follow one another are one period."""
    own = set(block.tasks)
    is_trained = [not own.isdisjoint(tasks) for tasks in results.order]
    changes = np.flatnonzero(np.diff([False, *is_trained, False]))
    return np.array([0, *results.boundaries])[changes].reshape(-1, 2)


def average_curves(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    unit = "return" if comparison.scale.is_raw else "score"
    panels: dict[str, Callable[[Trial], Curve]] = {
        "all tasks": lambda trial: _mean_curve(comparison, list(trial.results.last_rows), trial)
    }
    caption = f"The {unit} averaged over all trained tasks, at each evaluation that played them all."
    if comparison.is_long:
        panels["the tasks so far"] = partial(_after_each_visit, comparison, keeps_earlier=True)
        panels["the task just trained"] = partial(_after_each_visit, comparison, keeps_earlier=False)
        caption += f" The other panels are at the ends of visits, averaged down to {_MOST_POINTS_OVER_VISITS} points."
    for name, shown in lines.figures_of(comparison, "average") if len(comparison.tasks) > 1 else []:
        within = comparison.score_range(list(lines.schedule_of(shown).last_rows))
        columns = len(panels) if style.width() >= 1.7 * len(panels) else 1
        figure = new_figure(min(2.6, 0.3 * style.width() + 0.8) * len(panels) / columns)
        for slot, (axes, title) in enumerate(zip(grid_of(figure, len(panels), columns), panels, strict=True)):
            _draw(axes, shown, styles, panels[title], within, _MOST_POINTS_OVER_VISITS if slot else lines.MOST_POINTS)
            lines.mark_boundaries(axes, shown)
            axes.set(title=title if len(panels) > 1 else "", xlabel="steps")
            axes.set_ylabel("" if slot % columns else f"mean {unit}")
        add_legend(figure, entries_of(shown, styles))
        yield picture(name, f"{caption} {HOW_DRAWN}", figure)
