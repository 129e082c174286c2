"""What TensorBoard shows beside the curves: the config, a layout, the matrix and generated samples."""

import io
import re
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_BLOB_SEQUENCE, Summary
from tensorboard.plugins.image.metadata import create_summary_metadata
from torch.utils.tensorboard import summary as summaries

from clrl.common.numbers import rounded
from clrl.common.state import State
from clrl.common.yaml_files import dump_yaml
from clrl.envs.spaces.formats import ObservationFormat
from clrl.evaluation.blocks import Block, blocks_of, condensed
from clrl.evaluation.metrics import normalized
from clrl.runs.storage.results import Results

SAMPLES = 16
_MOST_LABELS = 24
_BOUNDARIES = "^sequence/boundaries$"


def opening_summaries(config: State, curves: Mapping[str, Mapping[str, str]]) -> list[Summary]:
    """`curves` has the pattern of each custom chart, by its title and that of its group."""
    layout = {
        group: {title: ["Multiline", [pattern, _BOUNDARIES]] for title, pattern in charts.items()}
        for group, charts in curves.items()
    }
    settings = dict(_flattened(config)) | {"methods": "+".join(config.get("methods", ())) or "none"}
    # With no run's own list of columns, TensorBoard shows the settings of all runs, first those that differ.
    _, start, _ = summaries.hparams(settings, {})
    # Indented, the config is a block of code, so none of it is read as Markdown.
    text = summaries.text("config", textwrap.indent(dump_yaml(config), "    "))
    return [text, summaries.custom_scalars(layout), start]


def boundary_mark(segment: int) -> dict[str, float]:
    """A square wave around the usual scores. It needs few points, or TensorBoard hides the scores as outliers."""
    return {"sequence/boundaries": 1.2 if segment % 2 else -0.2}


def charts(scores: Mapping[str, str], retained: Iterable[str], is_probed: bool) -> dict[str, dict[str, str]]:
    """One for each curve, since TensorBoard gives all the curves of a run the same colour."""
    losses = {"fit": "^plasticity_loss/fit$", "dormant, each layer": "^plasticity_loss/dormant/"}
    return {
        "Score": {name: f"^{re.escape(tag)}$" for name, tag in scores.items()},
        "Retention": {name: f"^retention/{re.escape(name)}$" for name in retained},
    } | ({"Loss of plasticity": losses} if is_probed else {})


def _flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list) and key in ("tasks", "order"):
            yield from _flattened({str(place): entry for place, entry in enumerate(value)}, f"{prefix}{key}.")
        elif key not in ("description", "earlier_runs"):
            yield f"{prefix}{key}", value if isinstance(value, bool | int | float) else str(value)


def _image(tag: str, png: bytes) -> Summary:
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
    metadata = create_summary_metadata(None, "")
    metadata.data_class = DATA_CLASS_BLOB_SEQUENCE
    return Summary(value=[Summary.Value(tag=tag, image=image, metadata=metadata)])


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes, and stands in full on the task's curves.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        # savefig would draw it twice.
        FigureCanvasAgg(figure).print_png(file)
    return file.getvalue()


def block_groups(blocks: Sequence[Block], trained: Iterable[int]) -> dict[str, list[int]]:
    """A long sequence's groups of tasks, by their names in tags."""
    named = {block.name.replace(" ", "_").replace("–", "-"): block.tasks for block in blocks if len(block.tasks) > 1}
    return {"all_tasks": sorted(trained)} | named


def averages(
    by_task: Mapping[int, Mapping[str, float]], groups: Mapping[str, Sequence[int]], learned: Collection[int]
) -> dict[str, float]:
    """Only a group that was played whole has a point. Its retention is that of its learned tasks."""
    values = {}
    for group, tasks in groups.items():
        wanted = {f"average/{group}/{name}": (name, tasks) for name in ("return", "score")}
        if group != "current_task" and len(by_task) > 1:
            wanted[f"retention/{group}"] = "retention", [task for task in tasks if task in learned]
        for tag, (name, members) in wanted.items():
            if members and all(name in by_task.get(task, ()) for task in members):
                values[tag] = float(np.mean([by_task[task][name] for task in members]))
    return values


def matrix_scores(results: Results) -> np.ndarray:
    """A task without a `high` is scaled to its best return in the run, so that one colour scale serves all."""
    returns = results.matrix()
    best = np.fmax.reduce(returns)
    return normalized(
        returns, results.low, [best[task] if high is None else high for task, high in enumerate(results.high)]
    )


def matrix_summary(results: Results) -> Summary:
    scores, blocks = matrix_scores(results), blocks_of(results.tasks, results.order)
    names = [block.name[:24] for block in blocks]
    if len(blocks) < len(results.tasks):
        rows, scores = condensed(scores, blocks)
        after = [f"{row:,} visits" for row in rows[1:]]
    else:
        after = [names[tasks[0]] if len(tasks) == 1 else "all" for tasks in results.order[: len(scores) - 1]]
    # TensorBoard shrinks a picture to about four inches.
    figure = Figure(figsize=(4, 3.2) if len(names) < 6 else (6.4, 4.8), dpi=80, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(scores, cmap="viridis", aspect="auto", vmin=0, vmax=1)
    label = "score" + ", or share of the best return" * (None in results.high)
    figure.colorbar(image, label=label, extend="both")
    axes.set(xlabel="evaluated on", ylabel="after training on")
    if max(scores.shape) <= _MOST_LABELS:
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right", parse_math=False)
        axes.set_yticks(range(len(scores)), ["nothing", *after], parse_math=False)
    if max(scores.shape) <= _MOST_LABELS // 2:
        for (row, column), score in np.ndenumerate(scores):
            colour = "black" if np.asarray(image.norm(score)) > 0.6 else "white"
            text = "" if np.isnan(score) else rounded(score)
            axes.text(column, row, text, ha="center", va="center", color=colour)
    return _image("retention/matrix", _png(figure))


def as_pictures(states: np.ndarray, layout: ObservationFormat) -> np.ndarray:
    """Image states as RGB bytes: the newest frame of a stack, or a colour for each channel of a grid."""
    pixels = np.clip(states / layout.peak, 0, 1)[:, -layout.shape[0] // layout.frame_stack :].transpose(0, 2, 3, 1)
    channels = pixels.shape[-1]
    if channels != 3:
        palette = np.ones((1, 3)) if channels == 1 else colormaps["tab10"](np.arange(channels) % 10)[:, :3]
        pixels = np.clip(pixels @ palette, 0, 1)
    return (255 * pixels).round().astype(np.uint8)


def samples_summary(tag: str, states: np.ndarray, layout: ObservationFormat) -> Summary:
    if not layout.is_image:
        figure = Figure(figsize=(4.8, 3.2), dpi=80)
        axes = figure.add_axes((0.17, 0.15, 0.8, 0.79))
        axes.plot(states.T, "o-", alpha=0.5, markersize=3, linewidth=0.5)
        # Long tick labels would push the axis's own off the picture.
        axes.ticklabel_format(axis="y", scilimits=(-2, 3))
        axes.set(xlabel="entry of the observation", ylabel="generated value")
        return _image(tag, _png(figure))
    zoom = max(1, 80 // max(layout.shape[1:]))
    tiles = as_pictures(states, layout).repeat(zoom, 1).repeat(zoom, 2)
    tiles = np.pad(tiles, ((0, -len(tiles) % 4), (1, 1), (1, 1), (0, 0)), constant_values=255)
    file = io.BytesIO()
    Image.fromarray(np.vstack([np.hstack(row) for row in tiles.reshape(-1, 4, *tiles.shape[1:])])).save(file, "png")
    return _image(tag, file.getvalue())
