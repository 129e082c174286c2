"""A table, and its forms as CSV, Markdown and LaTeX."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass

import pandas as pd

from clrl.analysis.statistics import Estimate
from clrl.common.numbers import rounded
from clrl.evaluation.catalog import quantity
from clrl.reports.escaping import latex, markdown
from clrl.runs.storage.logs import csv_text

MISSING = "–"


def number(value: float, decimals: int = 2) -> str:
    return rounded(value, decimals).replace("-", "−")


def significant(value: float) -> str:
    return number(value, max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0)


def with_prefix(value: float, unit: str = "") -> str:
    prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
    size, prefix = next(((size, prefix) for size, prefix in prefixes if abs(value) >= size), (1, ""))
    return f"{value / size:.{0 if size == 1 else 1}f} {prefix}{unit}".strip()


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    show: Callable[[float], str] = number
    interval: bool = True
    """Whether the interval is printed. The CSV file has it either way."""


@dataclass(frozen=True)
class Shown:
    text: str
    detail: str = ""
    """The interval, and the number of seeds where that is less than the row's."""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


@dataclass(frozen=True)
class Line:
    labels: Sequence[str]
    seeds: int
    estimates: Sequence[Estimate]
    competes: bool = False
    """Whether it can be the best of a column. A reference cannot."""


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    labels: Sequence[str]
    """The titles of the columns of text, which come first."""
    columns: Sequence[Column]
    lines: Sequence[Line]

    @property
    def header(self) -> list[str]:
        return [*self.labels, "seeds", *(column.title for column in self.columns)]

    def shown(self) -> list[list[Shown]]:
        return [
            [*map(Shown, line.labels), Shown(str(line.seeds))]
            + [_show(column, each, line.seeds) for column, each in zip(self.columns, line.estimates, strict=True)]
            for line in self.lines
        ]

    def frame(self) -> pd.DataFrame:
        """Plain numbers at full precision."""
        keys = [column.key + end for column in self.columns for end in ("", "_low", "_high", "_seeds")]
        rows = [
            [*line.labels, line.seeds, *(part for each in line.estimates for part in astuple(each))]
            for line in self.lines
        ]
        table = pd.DataFrame(rows, columns=[*self.labels, "seeds", *keys])
        return table.astype({key: float for key in keys if not key.endswith("_seeds")})

    def csv(self) -> str:
        table = self.frame()
        return table.assign(**{label: table[label].map(csv_text) for label in self.labels}).to_csv(index=False)

    def markdown(self) -> str:
        rule = [":--"] * len(self.labels) + ["--:"] * (1 + len(self.columns))
        rows = [[markdown(title) for title in self.header], rule]
        rows += [[f"{markdown(cell.text)} {cell.detail}".strip() for cell in row] for row in self.shown()]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{markdown(self.caption)}\n"

    def _best(self) -> Iterator[tuple[int, int]]:
        """The row and the column of each best cell. Cells that print alike tie, and a tie of all has no best."""
        for index, column in enumerate(self.columns):
            values = {row: line.estimates[index].value for row, line in enumerate(self.lines) if line.competes}
            known = {row: value for row, value in values.items() if value is not None}
            if (goal := quantity(column.key).goal) and len({*map(column.show, known.values())}) > 1:
                best = column.show(max(known.values()) if goal == "highest" else min(known.values()))
                place = len(self.labels) + 1 + index
                yield from ((row, place) for row, value in known.items() if column.show(value) == best)

    def latex(self) -> str:
        best = set(self._best())

        def cell(shown: Shown, is_best: bool) -> str:
            text = rf"\textbf{{\boldmath {latex(shown.text)}}}" if is_best else latex(shown.text)
            return text + (rf" {{\scriptsize {latex(shown.detail)}}}" if shown.detail else "")

        rows = [
            " & ".join(cell(shown, (row, column) in best) for column, shown in enumerate(cells))
            for row, cells in enumerate(self.shown())
        ]
        bold = " Bold marks the best estimate, whether or not the intervals overlap." if best else ""
        lines = [
            rf"% Needs \usepackage{{booktabs}}. {latex(self.caption)}{bold}",
            rf"\begin{{tabular}}{{{'l' * len(self.labels)}{'r' * (1 + len(self.columns))}}}",
            r"\toprule",
            " & ".join(map(latex, self.header)) + r" \\",
            r"\midrule",
            # The braces keep booktabs from reading a name's opening bracket as its own.
            *("{}" + row + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"


def _show(column: Column, estimate: Estimate, seeds: int) -> Shown:
    if estimate.value is None:
        return Shown(MISSING)
    details = []
    if column.interval and estimate.low is not None and estimate.high is not None:
        details.append(f"[{column.show(estimate.low)}, {column.show(estimate.high)}]")
    if estimate.seeds != seeds:
        details.append(f"(n={estimate.seeds})")
    return Shown(column.show(estimate.value), " ".join(details))
