"""Resuming a run whose tables have lost rows, as after a copy that was cut short."""

import csv
import logging
from pathlib import Path

from clrl.common.state import State
from clrl.runs.storage.checkpoints import Checkpoints
from clrl.runs.storage.folder import RunFolder, replacing
from clrl.runs.storage.logs import EVALUATION_COLUMNS, SCALAR_COLUMNS, read_rows

_log = logging.getLogger("clrl")


def resume_point(folder: RunFolder, checkpoints: Checkpoints) -> State | None:
    """The newest checkpoint, or an earlier one from which training will write the lost rows again."""
    state = checkpoints.newest()
    if state is None or not (damaged := _damaged_tables(folder, state)):
        return state
    if (earlier := checkpoints.newest(lambda each: not _damaged_tables(folder, each))) is None:
        return state
    _log.warning("%s has lost rows. Going back to an earlier checkpoint, to write them again.", damaged[0])
    return earlier


def close_gaps(folder: RunFolder, checkpoints: Checkpoints, state: State) -> None:
    """Keep what is whole of each table that is still damaged, and have the results say what is missing."""
    damaged, step = _damaged_tables(folder, state), state["position"]["step"]
    for path in damaged:
        first = _cut_to_whole_steps(path, EVALUATION_COLUMNS if path == folder.evaluations else SCALAR_COLUMNS, step)
        state["recorder"]["logs"][path.name] = path.stat().st_size
        warn_in_results(
            state,
            f"{path.name} was damaged, and lacks its rows from step {first:,} to {step:,}. "
            "The weights and the retention matrix are not affected.",
        )
    if damaged:
        # The others hold lengths that would now cut a row in two.
        checkpoints.save(state, step, keep=1)


def warn_in_results(state: State, message: str) -> None:
    """Warn now, and in the results of the run that continues from this checkpoint."""
    _log.warning("%s", message)
    state["recorder"]["warnings"].append(message)


def _damaged_tables(folder: RunFolder, state: State) -> list[Path]:
    lengths = state["recorder"]["logs"]
    return [path for path in (folder.evaluations, folder.scalars) if not _has_row_end(path, lengths[path.name])]


def _has_row_end(path: Path, length: int) -> bool:
    return path.exists() and path.read_bytes()[length - 2 : length] == b"\r\n"


def _cut_to_whole_steps(path: Path, columns: tuple[str, ...], limit: int) -> int:
    """Returns the first step that is dropped. A part of an evaluation would pass for the whole of it."""
    rows = [[*row, ""][: len(columns)] for row in read_rows(path, columns)]
    first = min(int(rows[-1][0]), limit) if rows else 0
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *(row for row in rows if int(row[0]) < first)])
    return first
