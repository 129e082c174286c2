"""What TensorBoard shows beside the curves: the config, a layout, the matrix and generated samples."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import summary as summaries

from clrl.common.state import State
from clrl.common.yaml_files import dump_yaml
from clrl.envs.spaces.formats import ObservationFormat
from clrl.evaluation.blocks import Block, blocks_of, condensed
from clrl.evaluation.metrics import RETENTION_METRICS
from clrl.runs.storage.results import Results
from clrl.tasks.sequence import Segment

SAMPLES = 16
_MOST_LABELS = 24
_OVERLAYS = {
    "Retention": {"score": r"^eval/[^/]+/score$", "return": r"^eval/[^/]+/return$"},
    "Training": {"return": r"^train/[^/]+/return$"},
    "Plasticity": {name: f"^plasticity/{name}/" for name in ("dormant", "stable_rank", "weight_magnitude")},
}
_LONG_OVERLAYS = {
    "Retention": {"score": r"^average/[^/]+/score$", "return": r"^average/[^/]+/return$"},
    "Training": {"return": r"^train/return$"},
}


def opening_summaries(config: State, is_long: bool) -> list[Summary]:
    layout = {
        group: {name: ["Multiline", [pattern]] for name, pattern in charts.items()}
        for group, charts in (_OVERLAYS | _LONG_OVERLAYS if is_long else _OVERLAYS).items()
    }
    flat = dict(_flattened({key: config[key] for key in ("agent", "methods", "seed") if key in config}))
    flat["methods"] = "+".join(config.get("methods", ())) or "none"
    experiment, start, _ = summaries.hparams(flat, {f"metrics/{metric.__name__}": 0 for metric in RETENTION_METRICS})
    # Indented, the config is a block of code, so none of it is read as Markdown.
    text = summaries.text("config", textwrap.indent(dump_yaml(config), "    "))
    return [text, summaries.custom_scalars(layout), experiment, start]


def _flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif key != "description":
            yield f"{prefix}{key}", value if isinstance(value, bool | int | float) else str(value)


def _image(tag: str, png: bytes) -> Summary:
    width, height = Image.open(io.BytesIO(png)).size
    image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
    return Summary(value=[Summary.Value(tag=tag, image=image)])


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes, and stands in full on the task's curves.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(file, format="png", dpi=80)
    return file.getvalue()


def averages(
    by_task: Mapping[int, Mapping[str, float]], blocks: Sequence[Block], segments: Sequence[Segment], number: int
) -> dict[str, float]:
    """A long sequence's curves, in or after the segment of that number. Only a group that was played whole has one."""
    groups = {block.name.replace(" ", "_").replace("–", "-"): block.tasks for block in blocks if len(block.tasks) > 1}
    if number:
        groups["current_task"] = [task.index for task in segments[number - 1].tasks]
    if len(by_task) > 1:
        groups["all_tasks"] = list({task.index for segment in segments for task in segment.tasks})
    return {
        f"average/{group}/{name}": float(np.mean([by_task[task][name] for task in tasks]))
        for group, tasks in groups.items()
        for name in ("return", "score")
        if all(name in by_task.get(task, ()) for task in tasks)
    }


def matrix_summary(results: Results) -> Summary:
    scores, blocks = results.scores(), blocks_of(results.tasks, results.order)
    names = [block.name[:24] for block in blocks]
    if len(blocks) < len(results.tasks):
        rows, scores = condensed(scores, blocks)
        after = [f"{row:,} visits" for row in rows[1:]]
    else:
        after = [names[tasks[0]] if len(tasks) == 1 else "all" for tasks in results.order[: len(scores) - 1]]
    figure = Figure(figsize=(6.4, 4.8), layout="constrained")
    axes = figure.subplots()
    raw = bool(results.unscaled)
    limits = {} if raw else {"vmin": min(0, np.nanmin(scores)), "vmax": max(1, np.nanmax(scores))}
    image = axes.imshow(scores, cmap="viridis", aspect="auto", **limits)
    figure.colorbar(image, label="return" if raw else "score")
    axes.set(xlabel="evaluated on", ylabel="after training on")
    if max(scores.shape) <= _MOST_LABELS:
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right", parse_math=False)
        axes.set_yticks(range(len(scores)), ["nothing", *after], parse_math=False)
    if max(scores.shape) <= _MOST_LABELS // 2:
        for (row, column), score in np.ndenumerate(scores):
            colour = "black" if np.asarray(image.norm(score)) > 0.6 else "white"
            text = "" if np.isnan(score) else f"{score:.0f}" if abs(score) >= 100 else f"{score:.2f}"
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
        figure = Figure(figsize=(4.8, 3.2), layout="constrained")
        axes = figure.subplots()
        axes.plot(states.T, "o-", alpha=0.5, markersize=3, linewidth=0.5)
        axes.set(xlabel="entry of the observation", ylabel="generated value")
        return _image(tag, _png(figure))
    zoom = max(1, 80 // max(layout.shape[1:]))
    tiles = as_pictures(states, layout).repeat(zoom, 1).repeat(zoom, 2)
    tiles = np.pad(tiles, ((0, -len(tiles) % 4), (1, 1), (1, 1), (0, 0)), constant_values=255)
    file = io.BytesIO()
    Image.fromarray(np.vstack([np.hstack(row) for row in tiles.reshape(-1, 4, *tiles.shape[1:])])).save(file, "png")
    return _image(tag, file.getvalue())
