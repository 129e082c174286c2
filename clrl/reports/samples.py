"""Generated states beside freshly played real ones."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clrl.analysis.drift import played_states
from clrl.common.seeding import stream
from clrl.envs.spaces.formats import ObservationFormat
from clrl.reports.style import COLOURS, GREY, Picture, Style, add_legend, grid_of, new_figure, picture, short
from clrl.runs.machine import claim_machine
from clrl.runs.records.dashboard import as_pictures
from clrl.runs.start.restoring import restore
from clrl.runs.stored_run import Run
from clrl.tasks.sequence import Task

_MOST_TASKS = 6
_FRAMES = 8
_VECTORS = 200
_MOST_ENTRIES = 32
_STEPS = 500
Pair = tuple[Task, np.ndarray, np.ndarray]
"""A task, its real states and its generated ones."""


def sample_figures(run: Run, name: str, title: str) -> Iterator[Picture]:
    """Raises ConfigError or RunError if the run cannot be rebuilt here."""
    with claim_machine():
        experiment, _ = restore(run.path, {"device": "cpu"})
        seed, layout = experiment.config.seed, experiment.sequence.observations
        count = _FRAMES if layout.is_image else _VECTORS
        visited = {segment.tasks[0].index: segment for segment in experiment.sequence.segments}
        for method_name, method in experiment.learner.methods.items():
            pairs: list[Pair] = []
            for segment in visited.values():
                task = segment.tasks[0]
                generated = method.samples(
                    experiment.schedule.task_number(task, segment), count, stream(seed, "report", task.index)
                )
                if generated is not None and len(pairs) < _MOST_TASKS:
                    pairs.append((task, played_states(experiment, task, count, _STEPS), generated))
            if pairs:
                caption = (
                    f"{title}, seed {seed}: what {method_name} generates at the end of the run, beside states that "
                    f"the final agent has just played, in its first {_STEPS} steps. They are not paired."
                )
                yield picture(f"{name}-{method_name}", caption, _draw(pairs, layout))


def _draw(pairs: list[Pair], layout: ObservationFormat) -> Figure:
    if layout.is_image:
        figure = new_figure(2.5 * len(pairs))
        for axes, (task, real, generated) in zip(grid_of(figure, len(pairs), 1), pairs, strict=True):
            _draw_frames(axes, as_pictures(real, layout), as_pictures(generated, layout))
            axes.set_title(short(task.name))
        return figure
    columns = min(len(pairs), 3 if layout.shape[0] <= 12 else 2)
    figure = new_figure(2.4 * -(-len(pairs) // columns))
    looks = {"real": Style(GREY, "o", "-"), "generated": Style(COLOURS[1], "o", "-")}
    for axes, (task, *both) in zip(grid_of(figure, len(pairs), columns), pairs, strict=True):
        for states, look, side in zip(both, looks.values(), (-0.32, 0.04), strict=True):
            shown = states[:, :_MOST_ENTRIES]
            places = np.arange(shown.shape[1]) + side + np.linspace(0, 0.28, len(shown))[:, None]
            axes.plot(places.ravel(), shown.ravel(), ".", color=look.colour, markersize=2, alpha=0.6, rasterized=True)
        axes.locator_params("x", integer=True)
        axes.set(title=short(task.name, 30), xlabel="entry of the observation", ylabel="value")
    add_legend(figure, list(looks.items()), lines=False)
    return figure


def _draw_frames(axes: Axes, real: np.ndarray, generated: np.ndarray) -> None:
    gap = ((0, 0), (1, 1), (1, 1), (0, 0))
    sheet = np.vstack([np.hstack(list(np.pad(frames, gap, constant_values=255))) for frames in (real, generated)])
    axes.imshow(sheet, interpolation="none")
    axes.set_xticks([])
    axes.set_yticks(np.array([0.25, 0.75]) * len(sheet) - 0.5, ["real", "generated"], rotation=90, va="center")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
