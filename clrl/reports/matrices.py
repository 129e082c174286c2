"""The retention matrices, on one colour scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage

from clrl.analysis.comparison import Comparison
from clrl.common.state import State
from clrl.evaluation.blocks import condensed
from clrl.reports.lines import aligned_trials, label_of
from clrl.reports.style import Picture, grid_of, new_figure, paged, picture, short, width, wrapped
from clrl.reports.table import number

_PER_FIGURE = 12
_MOST_NUMBERED = 6
_MOST_NAMED = 8


@dataclass(frozen=True)
class _Panel:
    title: str
    matrix: np.ndarray
    rows: list[str] | None
    """Their labels. Without any, rows and columns are numbered."""
    columns: list[str] | None


def _panels(comparison: Comparison) -> Iterator[_Panel]:
    for variant in comparison.variants:
        if not (trials := aligned_trials(variant)):
            continue
        title, order = label_of(variant, trials), trials[0].results.order
        count = min(len(trial.results.returns) for trial in trials)
        matrix = sum(comparison.scale.scores(trial.results)[:count] for trial in trials) / np.array(len(trials))
        names = [short(block.name.removeprefix("tasks " * comparison.is_long), 14) for block in comparison.blocks]
        if comparison.is_long:
            rows, means = condensed(matrix, comparison.blocks)
            yield _Panel(title, means, [*map(str, rows)], names)
        else:
            after = ["nothing", *(names[tasks[0]] if len(tasks) == 1 else "all tasks" for tasks in order)][:count]
            labels = after if len(order) <= _MOST_NAMED else None
            yield _Panel(title, matrix, labels, names if len(names) <= _MOST_NAMED else None)


def matrices(comparison: Comparison) -> Iterator[Picture]:
    if not (panels := [panel for panel in _panels(comparison) if np.isfinite(panel.matrix).any()]):
        return
    reached = np.concatenate([panel.matrix.ravel() for panel in panels])
    colours, is_long = Normalize(np.nanmin(reached), np.nanmax(reached)), comparison.is_long
    columns, starts = max(1, min(3, len(panels), int(width() / 2.3))), range(0, len(panels), _PER_FIGURE)
    for page, start in enumerate(starts):
        own = panels[start : start + _PER_FIGURE]
        rows = -(-len(own) // columns)
        figure = new_figure(2.55 * rows + 0.3, 3.2 * columns + 1)
        grid = grid_of(figure, len(own), columns)
        for slot, (axes, panel) in enumerate(zip(grid, own, strict=True)):
            image = _draw(axes, panel, colours, is_long)
            axes.set_ylabel("" if slot % columns else "after" if panel.rows and not is_long else "after visit")
            if slot >= len(own) - columns:
                axes.set_xlabel("evaluated on" if panel.columns and not is_long else "evaluated on task number")
        figure.colorbar(image, ax=grid, label="return" if comparison.scale.is_raw else "score", aspect=20 * rows)
        each, some = ("block of tasks", "some visits") if is_long else ("task", "each visit")
        caption = f"The mean score on each {each} (a column) before training and after {some} (a row)."
        caption += " A blank cell was not played." if np.isnan(reached).any() else ""
        yield picture(paged("matrices", page, len(starts)), caption, figure)


def _draw(axes: Axes, panel: _Panel, colours: Normalize, is_long: bool) -> AxesImage:
    rows, columns = panel.matrix.shape
    # Tasks are counted from 1, and row 0 is the untrained agent.
    extent = (0.5, columns + 0.5, rows - 0.5, -0.5)
    image = axes.imshow(panel.matrix, cmap="viridis", norm=colours, aspect="auto", extent=extent, interpolation="none")
    axes.locator_params(integer=True, nbins=5, steps=[1, 2, 5, 10])
    if panel.columns:
        slant: State = {"rotation": 60 if is_long else 35, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(1, columns + 1), panel.columns, **slant, fontsize=7 if is_long else 8)
    if panel.rows:
        axes.set_yticks(range(rows), panel.rows, fontsize=8)
    if columns <= _MOST_NUMBERED and rows <= 2 * _MOST_NUMBERED:
        for (row, column), score in np.ndenumerate(panel.matrix):
            if np.isfinite(score):
                ink, size = "black" if colours(score) > 0.6 else "white", 8 if columns <= 3 else 6
                axes.text(column + 1, row, number(score), ha="center", va="center", color=ink, fontsize=size)
    axes.set_title(wrapped(panel.title, 30))
    axes.spines[:].set_visible(False)
    return image
