"""Figures with one point for each variant."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from clrl.analysis.comparison import Comparison, Row
from clrl.analysis.statistics import Estimate
from clrl.common.state import State
from clrl.reports.style import (
    GREY,
    Picture,
    Style,
    Styles,
    add_legend,
    grid_of,
    new_figure,
    picture,
    short,
    width,
    wrapped,
)
from clrl.reports.table import Column
from clrl.reports.tables import FINAL, FORGETTING, GAP, LEARNED, how_estimated

_REFERENCE = Style(GREY, "d", "-")
_MOST_UNNUMBERED = 7
# Where a point's number may go, in points from it, nearest first.
_SPOTS = [
    (reach * np.cos(turn), reach * np.sin(turn)) for reach in (10, 19, 28, 37) for turn in np.arange(1, 16, 2) * 0.4
]


def _bar(estimate: Estimate) -> list[float]:
    return [] if estimate.low is None or estimate.high is None else [estimate.low, estimate.high]


def overview(comparison: Comparison, styles: Styles, chosen: Sequence[Column] = ()) -> Iterator[Picture]:
    rows = [row for row in (*comparison.rows, *comparison.references) if row.metrics]
    columns = [
        column
        for column in chosen or (FINAL, LEARNED, FORGETTING, GAP)
        if any(comparison.estimate(row, column.key).value is not None for row in rows)
    ]
    if not columns:
        return
    names = [short(row.name, min(44, int(7.7 * width()))) for row in rows]
    room = max(1, int((width() - 0.068 * max(map(len, names))) / 1.3))
    lines = -(-len(columns) // room)
    figure = new_figure((0.26 * len(rows) + 0.8) * lines)
    panels = grid_of(figure, len(columns), across := -(-len(columns) // lines))
    for axes, column in zip(panels, columns, strict=True):
        for height, row in enumerate(rows):
            look, found = styles[row.variant] if row.variant else _REFERENCE, comparison.estimate(row, column.key)
            if found.value is not None:
                seeds, bar = row.values(column.key), _bar(found)
                axes.plot(seeds, [height + 0.28] * len(seeds), "|", color=look.colour, alpha=0.6, markersize=3.5)
                axes.plot(bar, [height] * len(bar), color=look.colour, linewidth=1.3)
                axes.plot(found.value, height, marker=look.marker, color=look.colour, markersize=5.5)
        axes.set(title=wrapped(column.title, 18), ylim=(len(rows) - 0.4, -0.6), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if np.abs(axes.get_xlim()).max() >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(axis="x", color="#e6e6e6")
        axes.spines["left"].set_visible(False)
        for height in range(0, len(rows), 2):
            axes.axhspan(height - 0.5, height + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    for axes in panels[::across]:
        axes.set_yticks(range(len(rows)), names)
        axes.tick_params(axis="y", length=0)
    yield picture("summary", f"{how_estimated(comparison)} The small ticks are the seeds.", figure)


def trade_offs(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    yield from _scatter(
        *(comparison, styles, "learned-against-forgetting", ("forgetting", "learned_score")),
        "The top left learns and keeps. The top right forgets; the bottom left keeps only because it does not learn.",
    )
    yield from _scatter(
        *(comparison, styles, "score-against-memory", ("memory_bytes", "final_score")),
        "Memory is the network's weights, and all that is stored beside them at a boundary.",
    )


def _scatter(comparison: Comparison, styles: Styles, name: str, keys: tuple[str, str], text: str) -> Iterator[Picture]:
    points: list[tuple[int, Row, Any, Any]] = [
        (index, row, comparison.estimate(row, keys[0]), comparison.estimate(row, keys[1]))
        for index, row in enumerate(comparison.rows, 1)
        if all(row.values(key) for key in keys)
    ]
    if not points:
        return
    crowded, is_memory = len(points) > _MOST_UNNUMBERED, keys[0] == "memory_bytes"
    figure = new_figure(min(5.2 if crowded else 3.6, 0.8 * width()), 9 if crowded else 6.5)
    axes, entries = figure.subplots(), []
    for index, row, x, y in points:
        look = styles[comparison.variants[index - 1]]
        across, up = [] if is_memory else _bar(x), _bar(y)
        bars: State = {"color": look.colour, "linewidth": 1, "alpha": 0.35 if crowded else 0.7}
        axes.plot(across, [y.value] * len(across), [x.value] * len(up), up, **bars)
        axes.plot(x.value, y.value, marker=look.marker, color=look.colour, markersize=7, mec="white", mew=0.5, zorder=3)
        entries.append((f"{index} {row.name}" if crowded else row.name, look))
    unit = " (raw return)" if comparison.scale.is_raw else ""
    axes.set(xlabel="memory" if is_memory else keys[0] + unit, ylabel=keys[1].replace("_", " ") + unit)
    if is_memory:
        sizes = [x.value for _, _, x, _ in points]
        axes.set(xscale="log", xlim=(min(sizes) / 1.6, max(sizes) * 1.6))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(sizes) < 4 * width() * min(sizes) else (1,)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.grid(color="#eeeeee")
    add_legend(figure, entries, lines=False)
    if crowded:
        figure.draw_without_rendering()
        _number(axes, {str(index): (x.value, y.value) for index, _, x, y in points})
    yield picture(name, f"{text} {how_estimated(comparison)}", figure)


def _number(axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    """Each number takes the nearest spot that is clear of the points and of the numbers before it."""
    places = axes.transData.transform(list(points.values())) * 72 / axes.figure.dpi
    taken = list(places)
    for (text, point), place in zip(points.items(), places, strict=True):
        room = [min(np.linalg.norm(np.array(taken) - (place + spot), axis=1).min(), 9.9) for spot in _SPOTS]
        spot = _SPOTS[int(np.argmax(room))]
        taken.append(place + spot)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 3}
        where: State = {"xytext": spot, "textcoords": "offset points", "ha": "center", "va": "center"}
        axes.annotate(text, point, **where, fontsize=7.5, arrowprops=leader, bbox={"pad": 0, "visible": False})
