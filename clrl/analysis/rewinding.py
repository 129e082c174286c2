"""A finished run, rebuilt so that its networks can be examined. This imports what the run's config names."""

from pathlib import Path

from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.seeding import stream
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.episodes import StateSample, play_episodes
from clrl.runs.start.restoring import restore, rewind
from clrl.runs.storage.folder import RunFolder
from clrl.tasks.sequence import Task

_STATES = 2000
_EPISODES = 4


class StoredRun:
    """Its network can be put back to any boundary."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.experiment = restore(path)[0]
        self.model = self.experiment.learner.deployed_model()

    def require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ConfigError(f"{self.folder.path}: this measure needs {what}")

    def rewind(self, visits: int) -> None:
        rewind(self.experiment, self.folder, visits)

    def play(self, task: Task) -> Tensor:
        """A sample of the states that the network meets, as it now is."""
        config = self.experiment.config
        sample = StateSample(_STATES, task, stream(config.seed, "drift"))
        with EnvPool() as pool:
            cap = config.evaluation.max_episode_steps
            play_episodes(task, self.experiment.policy(task), _EPISODES, config.seed, cap, pool, sample)
        return self.model.tensor(sample.states)
