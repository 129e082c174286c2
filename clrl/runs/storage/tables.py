"""Reading a run's two CSV tables, as the run wrote them or as an archive packed them."""

import io
import logging
import lzma
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clrl.common.errors import ConfigError
from clrl.evaluation.metrics import normalized
from clrl.migrations.records import NEWER_COLUMNS
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.results import Results

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger("clrl")


def packed(path: Path) -> Path:
    """Where an archive keeps a table."""
    return path.with_name(f"{path.name}.xz")


def read_episodes(folder: RunFolder, results: Results) -> "pd.DataFrame":
    table = read_table(folder.evaluations, ("step", "boundary", "task_index", "return", "capped"))
    if has_lost_rows(table, results):
        _log.warning("%s has lost rows, so the run has no learning curves and no areas.", folder.evaluations)
    # A run in progress writes its first episodes before its first results.
    if table.empty or not results.tasks:
        return table.iloc[:0]
    if not table["task_index"].between(0, len(results.tasks) - 1).all():
        raise ConfigError(f"{folder.evaluations}: is damaged: it names a task that {folder.results.name} lacks")
    table = table.assign(**{name: np.nan for name in NEWER_COLUMNS if name not in table})
    # The file guards names against spreadsheets, and pandas would read some as numbers.
    table["task"] = [results.tasks[index] for index in table["task_index"]]
    if "score" not in table:
        table.insert(list(table).index("return") + 1, "score", scores_of(table, results))
    return table.astype({"boundary": bool, "capped": bool})


def has_lost_rows(episodes: "pd.DataFrame", results: Results) -> bool:
    """Only a finished run can tell. One that did not count its rows still knows what its boundaries played."""
    if results.status != "complete" or episodes.empty:
        return results.status == "complete" and bool(results.episode_rows)
    played = episodes[episodes["boundary"] == 1].groupby(["step", "task_index"]).ngroups
    return len(episodes) < (results.episode_rows or 0) or played < np.isfinite(results.matrix()).sum()


def measured(episodes: "pd.DataFrame", results: Results) -> "pd.Series":
    """What each episode counts for, by its task's measure."""
    by_success = [task for task, measure in enumerate(results.measures) if measure == "success"]
    if not by_success:
        return episodes["return"]
    evaluation = [episodes[name] for name in ("step", "boundary", "task_index")]
    is_known = (episodes["success"].notna() | ~episodes["capped"].astype(bool)).groupby(evaluation).transform("any")
    success = episodes["success"].fillna(0).where(is_known)
    return success.where(episodes["task_index"].isin(by_success), episodes["return"])


def scores_of(episodes: "pd.DataFrame", results: Results) -> np.ndarray:
    """An archive leaves out the scores where they are these."""
    tasks = episodes["task_index"].to_numpy()
    low, high = (np.array(ends, float)[tasks] for ends in (results.low, results.high))
    return normalized(measured(episodes, results), low, high)


def read_scalars(folder: RunFolder) -> "pd.DataFrame":
    return read_table(folder.scalars, ("step", "value"))


def read_table(path: Path, numbers: tuple[str, ...] = (), **options: Any) -> "pd.DataFrame":
    """Empty if there is no file yet. `numbers` are columns that it must have, with nothing but numbers."""
    import pandas as pd

    try:
        if path.is_file():
            data = path.read_bytes()
        else:
            data = lzma.decompress(packed(path).read_bytes()) if packed(path).is_file() else b""
        # A run in progress may be halfway through its last line.
        if not (whole := data[: data.rfind(b"\n") + 1]):
            return pd.DataFrame()
        table = pd.read_csv(io.BytesIO(whole), low_memory=False, **options)
    except (OSError, ValueError, lzma.LZMAError) as error:
        raise ConfigError(f"{path}: cannot be read: {error}") from None
    for name in numbers:
        if name not in table or (len(table) and not pd.api.types.is_numeric_dtype(table[name])):
            raise ConfigError(f"{path}: is damaged: its column {name!r} is missing, or holds more than numbers")
    return table
