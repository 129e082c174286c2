"""The CLEVA-Compass (Mundt et al. 2022) of a variant, from what its methods declare and what the report measures."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Wedge

from clrl.analysis.comparison import Row
from clrl.common.errors import ConfigError
from clrl.common.registry import plugins
from clrl.common.state import State
from clrl.methods.registry import METHODS, find_method
from clrl.reports.escaping import latex
from clrl.reports.style import COLOURS, GREY, Picture, ShownFigure, Style, picture, short

INNER = (
    *("multiple_models", "federated", "online", "open_world", "multiple_modalities", "active_data_query"),
    *("task_order_discovery", "task_agnostic", "episodic_memory", "generative", "uncertainty"),
)
# Each measure, with the metric that reports it. The report always has those with `final_score`, and never the rest.
OUTER = {
    "parameters": "parameters",
    "compute_time": "train_seconds",
    "mac_operations": "operations",
    "communication": None,
    "forgetting": "forgetting",
    "forward_transfer": "forward_transfer",
    "backward_transfer": "backward_transfer",
    "openness": None,
    "data_per_task": "final_score",
    "task_order": "final_score",
    "per_task_metric": "final_score",
    "optimization_steps": "updates",
    "generated_data": None,
    "stored_data": "stored_bytes",
    "memory": "memory_bytes",
}
_ABSENT, _SUPERVISED, _UNSUPERVISED = 0, 1, 2
_TOOL_COLOURS = dict(zip(COLOURS, ("blue", "brown", "green", "magenta", "orange", "cyan"), strict=True))


def loaded_methods(config: State) -> dict[str, Any]:
    """A config's methods, with None for each that could only be known by importing someone's code."""
    safe = METHODS.summaries().keys() - plugins("clrl.methods").names
    return {name: find_method(name) if name in safe else None for name in config.get("methods") or ()}


def _needs(method: Any, settings: State) -> frozenset[str]:
    try:
        return method.needs_under(method.settings_type.parse(settings))
    except ConfigError:
        # Settings from another version of clrl.
        return method.needs


def inner_level(config: State, methods: dict[str, Any]) -> dict[str, int]:
    sequence, agent = config.get("sequence") or {}, config.get("agent") or {}
    needs = {need for name, method in methods.items() for need in _needs(method, config["methods"][name])}
    levels = dict.fromkeys(INNER, _ABSENT)
    for name, method in methods.items():
        # Noise is the control for a generator, and models nothing.
        is_noise = (config["methods"][name] or {}).get("generator") == "noise"
        levels |= dict.fromkeys(method.traits - ({"generative"} if is_noise else set()), _UNSUPERVISED)
    if levels["multiple_models"] and "identity" in needs:
        levels["multiple_models"] = _SUPERVISED
    if (agent.get("boundary") or {}).get("replay_buffer", "clear") != "clear":
        levels["episodic_memory"] = _UNSUPERVISED
    if "identity" not in needs and (sequence.get("hide_identity") or agent.get("task_identity") == "none"):
        levels["task_agnostic"] = _SUPERVISED if "boundaries" in needs else _UNSUPERVISED
    return levels


def compass_entry(row: Row, config: State, methods: dict[str, Any], look: Style) -> State:
    """As the authors' generator reads it."""
    return {
        "color": _TOOL_COLOURS.get(look.colour, "brown"),
        "label": latex(row.name),
        "inner_level": inner_level(config, methods),
        "outer_level": {name: metric is not None and bool(row.values(metric)) for name, metric in OUTER.items()},
    }


def _around(count: int, offset: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Angles in degrees, clockwise from the top, and the unit vectors along them."""
    angles = 90 - 360 * (np.arange(count) + offset) / count
    return angles, np.stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))], axis=1)


def draw_compass(name: str, title: str, entry: State, look: Style) -> Picture:
    figure = ShownFigure(figsize=(4.2, 4.45), dpi=130)
    axes = figure.add_axes((0, 0, 1, 4.2 / 4.45), xlim=(-5, 5), ylim=(-5, 5), aspect="equal")
    axes.set_axis_off()
    figure.suptitle(short(title, 50), y=0.985, fontsize=10)
    _, spokes = _around(len(INNER))
    rings = [radius * np.vstack([spokes, spokes[:1]]) for radius in (1.1, 2.2)]
    axes.add_collection(LineCollection([*rings, *([(0, 0), 2.2 * each] for each in spokes)], colors="#cccccc", lw=0.7))
    levels = np.array([entry["inner_level"][key] for key in INNER])
    corners = 1.1 * levels[:, None] * spokes
    axes.fill(*corners.T, facecolor=(look.colour, 0.25), edgecolor=look.colour, linewidth=2)
    axes.plot(*corners[levels > 0].T, "o", color=look.colour, markersize=6)
    centred: State = {"ha": "center", "va": "center", "fontsize": 6.5, "linespacing": 1}
    for key, level, spoke in zip(INNER, levels, spokes, strict=True):
        text = "\n".join(key.replace("_", " ").rsplit(" ", 1))
        axes.text(3 * spoke[0], 3 * spoke[1], text, **centred, color="black" if level else GREY)
    angles, directions = _around(len(OUTER), 0.5)
    half, reported = 180 / len(OUTER), [entry["outer_level"][key] for key in OUTER]
    wedges = [Wedge((0, 0), 4.85, angle - half, angle + half, width=0.9) for angle in angles]
    fills = [(look.colour, 0.25 if each else 0) for each in reported]
    axes.add_collection(PatchCollection(wedges, facecolors=fills, edgecolors="#aaaaaa", linewidths=0.6))
    for key, angle, direction, is_reported in zip(OUTER, angles, directions, reported, strict=True):
        text = "\n".join(key.replace("mac", "MAC").replace("_", " ").rsplit(" ", 1))
        upright = angle - 90 if direction[1] >= 0 else angle + 90
        x, y = 4.4 * direction
        axes.text(x, y, text, **centred, rotation=upright, color="black" if is_reported else GREY)
    return picture(name, title, figure)
