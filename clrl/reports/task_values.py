"""The physics and the parameters that each visit was played under."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from clrl.common.state import State
from clrl.envs.config import Ramp
from clrl.reports import style
from clrl.runs.storage.results import Results

_MOST_LABELS = 24
_RAMP_POINTS = 25


class Stretch(NamedTuple):
    """One value over one visit."""

    start: int
    end: int
    value: float | Ramp

    def at(self, share: float) -> float:
        return self.value.at(share) if isinstance(self.value, Ramp) else self.value

    def points(self) -> np.ndarray:
        shares = np.linspace(0, 1, _RAMP_POINTS if isinstance(self.value, Ramp) else 2)
        return np.array([(self.start + share * (self.end - self.start), self.at(share)) for share in shares])

    def label(self) -> str:
        return " to ".join(f"{end:.2g}" for end in (self.value.ends if isinstance(self.value, Ramp) else [self.value]))


def values_by_seed(by_seed: dict[int, Results]) -> dict[str, list[list[Stretch]]]:
    """For each value that a sequence sets, each seed's stretches. A joint run has none."""
    found: dict[str, dict[int, list[Stretch]]] = {}
    for seed, results in sorted(by_seed.items()):
        for tasks, start, end in zip(results.order, [0, *results.boundaries], results.boundaries, strict=False):
            for of_tasks in filter(None, (results.physics, results.parameters, results.ramps)):
                for name, value in of_tasks[tasks[0]].items() if len(tasks) == 1 else ():
                    found.setdefault(name, {}).setdefault(seed, []).append(Stretch(start, end, value))
    return {name: list(seeds.values()) for name, seeds in found.items()}


def draw_values(axes: Axes, name: str, seeds: list[list[Stretch]]) -> None:
    first, others = [each.points() for each in seeds[0]], [each.points() for seed in seeds[1:] for each in seed]
    values = np.concatenate([*first, *others])[:, 1]
    is_linear = any(isinstance(each.value, Ramp) and not each.value.log for each in seeds[0])
    if 0 < 10 * values.min() <= values.max() and not is_linear:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=5))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.add_collection(LineCollection(others, colors="#bbbbbb", linewidths=1))
    axes.add_collection(LineCollection(first, colors="#222222", linewidths=2))
    axes.set(ylabel=style.wrapped(name, 14), ymargin=0.2)
    axes.autoscale_view()
    has_room = len(first) <= _MOST_LABELS * style.width() / style.WIDTH
    for each in seeds[0] if has_room else ():
        where: State = {"xytext": (0, 3), "textcoords": "offset points", "ha": "center", "fontsize": 7}
        axes.annotate(each.label(), ((each.start + each.end) / 2, each.at(0.5)), **where)
