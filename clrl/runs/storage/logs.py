"""A run's growing files: two CSV tables and TensorBoard's events.

All are written unbuffered by this thread. A checkpoint records their lengths, and a resume cuts them back to those,
so no reader ever meets a row from a future that was abandoned.
"""

import csv
import io
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_SCALAR, Summary
from tensorboard.plugins.scalar.metadata import create_summary_metadata
from tensorboard.summary.writer.record_writer import RecordWriter

from clrl.migrations.records import NEWER_COLUMNS
from clrl.runs.storage.folder import RunFolder, sync

EVALUATION_COLUMNS = (
    "step",
    "segment",
    "boundary",
    "task_index",
    "task",
    "episode",
    "return",
    "score",
    "length",
    "capped",
    "success",
)
SCALAR_COLUMNS = ("step", "tag", "value")
_EVENTS = "events.out.tfevents."


def csv_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def slugs(names: Sequence[str]) -> list[str]:
    """Distinct forms of the names that are safe as a part of a tag and as a file's name."""
    taken: dict[str, str] = {}
    for name in names:
        slug = stem = re.sub(r"[^\w.-]+", "_", name)[:60].lstrip(".-") or "task"
        number = 1
        while slug.lower() in taken:
            number += 1
            slug = f"{stem}_{number}"
        taken[slug.lower()] = slug
    return list(taken.values())


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)


def _append_rows(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    _append(path, text.getvalue().encode())


def read_rows(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """The rows below a table's header that have all their cells."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        width = _width(path, columns)
        return [row for row in csv.reader(file) if len(row) == width and row[0].isdecimal()]


def _width(table: Path, columns: Sequence[str]) -> int:
    """A table goes on with the columns that it was begun with."""
    with table.open("rb") as file:
        header = file.readline().decode(errors="replace")
    return sum(name in header or name not in NEWER_COLUMNS for name in columns)


def _last_step(table: Path) -> int:
    step = table.read_bytes().rstrip().rpartition(b"\n")[2].partition(b",")[0]
    return int(step) if step.isdigit() else 0


def _points(folder: RunFolder) -> Iterator[tuple[int, dict[str, float]]]:
    for step, rows in groupby(read_rows(folder.scalars, SCALAR_COLUMNS), key=lambda row: int(row[0])):
        yield step, {tag: float(value) for _, tag, value in rows}


class Logs:
    def __init__(self, folder: RunFolder, lengths: Mapping[str, int], describe: Callable[[str], str | None]) -> None:
        """`lengths` are a checkpoint's, or empty for a new run. A tag with no description stays out of TensorBoard."""
        self._folder, self._describe = folder, describe
        self._is_shown: dict[str, bool] = {}
        stamps = [int(path.name.split(".")[3]) for path in self._event_files()]
        sizes = {path.name: path.stat().st_size for path in self._files()}
        self.has_new_events = not lengths or any(
            name.startswith(_EVENTS) and sizes.get(name, 0) < length for name, length in lengths.items()
        )
        """The events begin anew. Curves that were lost from them are written again from scalars.csv."""
        for path in self._files():
            if path.name not in lengths or (self.has_new_events and path.name.startswith(_EVENTS)):
                path.unlink()
            elif sizes[path.name] > lengths[path.name]:
                os.truncate(path, lengths[path.name])
        for path, columns in ((folder.evaluations, EVALUATION_COLUMNS), (folder.scalars, SCALAR_COLUMNS)):
            if not path.exists():
                _append_rows(path, [columns])
        self._episode_width = _width(folder.evaluations, EVALUATION_COLUMNS)
        # A new file under a later name: a running TensorBoard reads files in order, and never rereads one.
        self._events = folder.path / f"{_EVENTS}{max([int(time.time()), *(stamp + 1 for stamp in stamps)])}.clrl"
        self._event(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # It tells a running TensorBoard to forget what it has read from this step on.
        first = 0 if self.has_new_events else _last_step(folder.scalars) + 1
        self._event(Event(wall_time=time.time(), step=first, session_log=SessionLog(status=SessionLog.START)))
        for step, values in _points(folder) if self.has_new_events else ():
            self._show(step, values)

    def _event_files(self) -> list[Path]:
        return sorted(self._folder.path.glob(f"{_EVENTS}*.clrl"))

    def _files(self) -> list[Path]:
        tables = (self._folder.evaluations, self._folder.scalars)
        return [*(path for path in tables if path.exists()), *self._event_files()]

    def _event(self, event: Event) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        _append(self._events, record.getvalue())

    def summary(self, step: int, summary: Summary) -> None:
        for value in summary.value:
            if value.metadata.plugin_data.plugin_name in ("images", "text"):
                value.metadata.summary_description = self._describe(value.tag) or ""
        self._event(Event(wall_time=time.time(), step=step, summary=summary))

    def _show(self, step: int, values: Mapping[str, float]) -> None:
        summary = Summary()
        for tag, value in values.items():
            # TensorBoard reads a tag's description from its first point.
            if tag not in self._is_shown:
                self._is_shown[tag] = (description := self._describe(tag)) is not None
                if description is not None:
                    metadata = create_summary_metadata(None, description)
                    # Without it, TensorBoard's default loader drops the description.
                    metadata.data_class = DATA_CLASS_SCALAR
                    summary.value.add(tag=tag, simple_value=value, metadata=metadata)
            elif self._is_shown[tag]:
                summary.value.add(tag=tag, simple_value=value)
        self._event(Event(wall_time=time.time(), step=step, summary=summary))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._show(step, values)
        _append_rows(self._folder.scalars, ((step, csv_text(tag), float(value)) for tag, value in values.items()))

    def episodes(self, rows: Iterable[Sequence[Any]]) -> None:
        _append_rows(self._folder.evaluations, (row[: self._episode_width] for row in rows))

    def copy_from(self, other: RunFolder) -> None:
        """Take over another run's episodes and curves, but for its final metrics."""
        self.episodes([*row, ""] for row in read_rows(other.evaluations, EVALUATION_COLUMNS))
        for step, values in _points(other):
            self.scalars(step, {tag: value for tag, value in values.items() if not tag.startswith("metrics/")})

    def lengths(self) -> dict[str, int]:
        files = self._files()
        for path in files:
            sync(path)
        return {path.name: path.stat().st_size for path in files}
