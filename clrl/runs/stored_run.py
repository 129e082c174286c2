"""Reading a run, finished or not. Only `env`, `policy` and `network` import what the run's config names."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from clrl.common.state import State
from clrl.runs.storage.archives import unpacked
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.results import Results, parse_results
from clrl.runs.storage.tables import read_episodes, read_scalars

if TYPE_CHECKING:
    import gymnasium as gym
    import pandas as pd

    from clrl.nets.network import Network
    from clrl.runs.player import EpisodePolicy, Player


@dataclass(frozen=True)
class Run:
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

    def env(
        self, task: str | None = None, boundary: int = -1, *, episode: int = 0, render_mode: str | None = None
    ) -> "gym.Env":
        """A task as the agent sees it. Resets without a seed play its evaluation's episodes, from `episode` on."""
        return self._player(boundary).env(task, episode, render_mode)

    def policy(self, task: str | None = None, boundary: int = -1, *, episode: int = 0) -> "EpisodePolicy":
        """From an observation of `env` to an action, as after that many visits. Call its `reset` for each episode."""
        return self._player(boundary).policy(task, episode)

    def network(self, boundary: int = -1) -> "Network":
        """The torch module that was evaluated after that many visits."""
        return self._player(boundary).network()

    def _player(self, boundary: int | None) -> "Player":
        from clrl.runs.player import LAST, Player

        return Player(self.path, LAST if boundary is None else boundary, {"device": "cpu"})


def load_run(path: str | Path) -> Run:
    folder = RunFolder(unpacked(path))
    folder.check_readable()
    return Run(folder.path, folder.read_config(), folder.read_results())
