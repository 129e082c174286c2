"""Reading a run, finished or not. This imports nothing that the run's config names."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from clrl.common.state import State
from clrl.runs.storage.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    path: Path
    config: State
    """The resolved config, as plain data."""
    results: State
    """The contents of results.json."""

    @property
    def status(self) -> str:
        return self.results["status"]

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.results.get("metrics", {})

    @cached_property
    def evaluations(self) -> "pd.DataFrame":
        """A row for each evaluation episode."""
        table = _read_table(RunFolder(self.path).evaluations)
        if len(table):
            # The file guards names against spreadsheets, and pandas would read some as numbers.
            table["task"] = [self.results["tasks"][index] for index in table["task_index"]]
            table = table.astype({"boundary": bool, "capped": bool})
        return table

    @cached_property
    def scalars(self) -> "pd.DataFrame":
        """A row for each point of each TensorBoard curve: step, tag and value."""
        return _read_table(RunFolder(self.path).scalars)


def _read_table(path: Path) -> "pd.DataFrame":
    import pandas as pd

    data = path.read_bytes() if path.is_file() else b""
    # A run in progress may be halfway through its last line.
    whole = data[: data.rfind(b"\n") + 1]
    return pd.read_csv(io.BytesIO(whole)) if whole else pd.DataFrame()


def load_run(path: str | Path) -> Run:
    folder = RunFolder(path)
    folder.check_readable()
    return Run(folder.path, folder.read_config(), folder.read_results())
