"""A run's contents, and its `env`, `policy` and `network`, which import what its config names."""

from pathlib import Path
from typing import TYPE_CHECKING

from clrl.runs.storage.archives import unpacked
from clrl.runs.storage.contents import RunContents
from clrl.runs.storage.folder import RunFolder

if TYPE_CHECKING:
    import gymnasium as gym

    from clrl.nets.network import Network
    from clrl.runs.player import EpisodePolicy, Player


class Run(RunContents):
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
        from clrl.runs.player import Player

        return Player(self.path, -1 if boundary is None else boundary, {"device": "cpu"})


def load_run(path: str | Path) -> Run:
    folder = RunFolder(unpacked(path))
    folder.check_readable()
    return Run(folder.path, folder.read_config(), folder.read_results())
