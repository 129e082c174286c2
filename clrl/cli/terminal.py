"""Writing to the terminal. Users' text is never read as markup or as an escape code."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from clrl.common.errors import Interrupted
from clrl.common.numbers import rounded

_SECONDS_BETWEEN_LINES = 10


def printable(text: str, lines: bool = False) -> str:
    return "".join(c if c.isprintable() or (lines and c == "\n") else repr(c)[1:-1] for c in text)


def short_number(value: float | None) -> str:
    return "-" if value is None else rounded(value)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The streams are looked up each time, because the progress bar replaces them.
        text = printable(record.getMessage(), lines=True)
        if record.levelno >= logging.WARNING:
            print(f"warning: {text}", file=sys.stderr, flush=True)
        else:
            print(text, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(title, justify="left" if position < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def exit_on_signal() -> Iterator[None]:
    try:
        yield
    except Interrupted as error:
        print(printable(str(error), lines=True), file=sys.stderr)
        sys.exit(128 + error.signal_number)


class _Progress:
    """The rate counts from this process's first step, evaluations included, so the ETA is of wall time."""

    def __init__(self, show: Callable[[float, str], None], interval: float, every_activity: bool) -> None:
        self._show, self._interval, self._every_activity = show, interval, every_activity
        self._first: tuple[float, int] | None = None
        self._shown_at, self._activity = -interval, ""

    def __call__(self, step: int, total: int, activity: str) -> None:
        now = time.monotonic()
        self._first = self._first or (now, step)
        if now - self._shown_at < self._interval and not (self._every_activity and activity != self._activity):
            return
        self._shown_at, self._activity = now, activity
        text = f"{step:,}/{total:,} steps"
        if steps := step - self._first[1]:
            rate = steps / (now - self._first[0])
            text += f", {rate:,.0f}/s, ETA {timedelta(seconds=round((total - step) / rate))}"
        self._show(step / total, f"{text}: {printable(activity)}")


@contextmanager
def show_progress() -> Iterator[Callable[[int, int, str], None]]:
    """A bar on a terminal, and a plain line now and then anywhere else."""
    if not sys.stdout.isatty():
        yield _Progress(lambda share, text: print(f"{share:4.0%} {text}", flush=True), _SECONDS_BETWEEN_LINES, False)
        return
    from rich.progress import BarColumn, Progress, TextColumn

    with Progress(
        BarColumn(20), TextColumn("{task.description}", markup=False), transient=True, auto_refresh=False
    ) as bar:
        row = bar.add_task("starting", total=1)
        yield _Progress(
            lambda share, text: bar.update(row, completed=share, description=text, refresh=True), 0.25, True
        )
