"""The retention matrices, on one colour scale."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage

from clrl.analysis.comparison import Comparison
from clrl.report.style import WIDTH, Picture, grid_of, new_figure, paged, picture, short, wrapped
from clrl.report.table import number
from clrl.report.timelines import aligned_trials, label_of

_PER_FIGURE = 12
_MOST_NUMBERED = 6
_MOST_NAMED = 8


def matrices(comparison: Comparison) -> Iterator[Picture]:
    panels = []
    for variant in comparison.variants:
        if trials := aligned_trials(variant):
            rows = min(len(trial.results.returns) for trial in trials)
            scores = [comparison.scale.scores(trial.results, trial.results.returns[:rows]) for trial in trials]
            panels.append((label_of(variant, trials), np.mean(scores, axis=0), trials[0].results.order))
    if not panels:
        return
    is_raw, tasks = comparison.scale.is_raw, comparison.tasks
    reached = np.concatenate([[] if is_raw else [0, 1], *(matrix.ravel() for _, matrix, _ in panels)])
    colours = Normalize(np.nanmin(reached), np.nanmax(reached))
    columns, starts = min(3, len(panels)), range(0, len(panels), _PER_FIGURE)
    for page, start in enumerate(starts):
        own = panels[start : start + _PER_FIGURE]
        figure = new_figure(2.55 * -(-len(own) // columns) + 0.3, min(WIDTH, 3.2 * columns + 1))
        grid = grid_of(figure, len(own), columns)
        for slot, (axes, (label, matrix, order)) in enumerate(zip(grid, own, strict=True)):
            image = _draw(axes, matrix, order, tasks, colours)
            axes.set_title(wrapped(label, 30))
            axes.set_ylabel("" if slot % columns else "after" if len(order) <= _MOST_NAMED else "after segment")
            if slot >= len(own) - columns:
                axes.set_xlabel("evaluated on" if len(tasks) <= _MOST_NAMED else "evaluated on task number")
        figure.colorbar(image, ax=grid, label="return" if is_raw else "score", aspect=20 * -(-len(own) // columns))
        caption = "The mean score on each task (a column) before training and after each segment (a row)."
        yield picture(paged("matrices", page, len(starts)), caption, figure)


def _draw(axes: Axes, matrix: np.ndarray, order: list[list[int]], tasks: list[str], colours: Normalize) -> AxesImage:
    rows, columns = matrix.shape
    # Tasks are counted from 1, and row 0 is the untrained agent.
    extent = (0.5, columns + 0.5, rows - 0.5, -0.5)
    image = axes.imshow(matrix, cmap="viridis", norm=colours, aspect="auto", extent=extent, interpolation="none")
    axes.locator_params(integer=True, nbins=5, steps=[1, 2, 5, 10])
    names = [short(name, 14) for name in tasks]
    if columns <= _MOST_NAMED:
        axes.set_xticks(range(1, columns + 1), names, rotation=35, ha="right", rotation_mode="anchor", fontsize=8)
    if len(order) <= _MOST_NAMED:
        after = [names[trained[0]] if len(trained) == 1 else "all tasks" for trained in order]
        axes.set_yticks(range(rows), ["nothing", *after][:rows], fontsize=8)
    if columns <= _MOST_NUMBERED and rows <= 2 * _MOST_NUMBERED:
        for (row, column), score in np.ndenumerate(matrix):
            if np.isfinite(score):
                ink, size = "black" if colours(score) > 0.6 else "white", 8 if columns <= 3 else 6
                axes.text(column + 1, row, number(score), ha="center", va="center", color=ink, fontsize=size)
    axes.spines[:].set_visible(False)
    return image
