"""What a run has stored, finished or not. Reading it imports nothing that its config names."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from clrl.common.state import State
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.results import Results, parse_results
from clrl.runs.storage.tables import read_episodes, read_scalars

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunContents:
    path: Path
    config: State
    """The resolved config, as plain data."""
    results: State
    """The contents of results.json."""
    record: Results = field(init=False, repr=False, compare=False)
    """The same, checked and typed, for clrl's own use."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "record", parse_results(self.results, RunFolder(self.path).results))

    @property
    def status(self) -> str:
        return self.record.status

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.record.metrics

    @cached_property
    def evaluations(self) -> "pd.DataFrame":
        """A row for each evaluation episode."""
        return read_episodes(RunFolder(self.path), self.record)

    @cached_property
    def scalars(self) -> "pd.DataFrame":
        """A row for each point of each TensorBoard curve: step, tag and value."""
        return read_scalars(RunFolder(self.path))
