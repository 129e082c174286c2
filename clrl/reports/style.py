"""How every figure looks, and which colour each variant keeps throughout a report."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from clrl.analysis.comparison import Comparison
from clrl.analysis.gathering import Variant
from clrl.reports.escaping import one_line

# Okabe and Ito's palette, without the yellow that fades on white. Black is the baseline's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", "-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2.5, 1)))
_MARKERS = "s^DvPX<>ph*"
GREY = "#777777"
SHADING: Any = {"color": "#F0E442", "alpha": 0.25, "linewidth": 0}
WIDTH = 9.0
NARROWEST, WIDEST = 3.0, 20.0
_DPI = 130
_SETTINGS: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    # Publishers refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    dashes: Any

    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes}


Styles = dict[Variant, Style]


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes
    figure: Figure


class ShownFigure(Figure):
    """A notebook shows it, although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def styles_of(comparison: Comparison) -> Styles:
    """Each figure of curves has the baseline and six more, so no colour comes twice in one. Markers tell them apart."""
    styles = {comparison.baseline: Style("#000000", "o", "-")}
    for index, variant in enumerate(each for each in comparison.variants if each is not comparison.baseline):
        page, slot = divmod(index, len(COLOURS))
        styles[variant] = Style(COLOURS[slot], _MARKERS[(page + slot) % len(_MARKERS)], _DASHES[slot])
    return styles


def pages(comparison: Comparison) -> list[list[Variant]]:
    others = [variant for variant in comparison.variants if variant is not comparison.baseline]
    baseline = [variant for variant in comparison.variants if variant is comparison.baseline]
    starts = range(0, max(1, len(others)), len(COLOURS))
    return [[*baseline, *others[start : start + len(COLOURS)]] for start in starts]


def paged(name: str, page: int, count: int) -> str:
    return name if count == 1 else f"{name}-{page + 1}"


@contextmanager
def house_style(inches: float = WIDTH) -> Iterator[None]:
    """matplotlib's defaults rather than the user's, which might hand every name to TeX."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_SETTINGS | {"figure.figsize": (inches, inches)})
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def short(name: str, most: int = 44) -> str:
    """Cut in the middle, since the points of a grid differ at the end."""
    name = one_line(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def wrapped(name: str, width: int) -> str:
    return textwrap.fill(short(name, 60), width)


def width() -> float:
    """Of the page, in inches. Text keeps its size on a narrow one, so fewer panels stand in a row."""
    return mpl.rcParams["figure.figsize"][0]


def columns_for(panels: int, inches_each: float) -> int:
    wanted = panels if panels <= 3 else 2 if panels == 4 else 3 if panels <= 9 else 4
    return max(1, min(wanted, int(width() / inches_each)))


def new_figure(height: float, widest: float = WIDEST) -> Figure:
    return ShownFigure(figsize=(min(widest, width()), height), dpi=_DPI, layout="constrained")


def grid_of(figure: Figure, count: int, columns: int) -> list[Axes]:
    layout = figure.add_gridspec(-(-count // columns), columns)
    return [figure.add_subplot(layout[index]) for index in range(count)]


def step_axis(axes: Axes, total: float, ticks: int = 4) -> None:
    axes.set_xlim(0, total)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], min_n_ticks=3))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def add_legend(figure: Figure, entries: Sequence[tuple[str, Style]], lines: bool = True, shaded: bool = False) -> None:
    """Below the axes. The figure grows by what it takes."""
    handles: list[Any] = [
        Line2D([], [], **style.line()) if lines else Line2D([], [], color=style.colour, marker=style.marker, ls="")
        for _, style in entries
    ]
    labels = [short(label, min(56, int((figure.get_figwidth() - 0.8) / 0.068))) for label, _ in entries]
    if shaded:
        handles.append(Patch(**SHADING))
        labels.append("training")
    inches = np.array([(0.75 if lines else 0.5) + 0.068 * len(label) for label in labels])
    fitting = (
        count
        for count in range(len(labels), 1, -1)
        if sum(column.max() for column in np.array_split(inches, count)) <= figure.get_figwidth()
    )
    columns = next(fitting, 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(labels) // columns) + 0.1)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=2.6 if lines else 1)


def picture(name: str, caption: str, figure: Figure) -> Picture:
    png, pdf, layout = io.BytesIO(), io.BytesIO(), figure.get_layout_engine()
    figure.savefig(png, format="png")
    # The layout is settled, and working it out again would take as long as the drawing.
    figure.set_layout_engine(None)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.set_layout_engine(layout)
    return Picture(name, caption, png.getvalue(), pdf.getvalue(), figure)
