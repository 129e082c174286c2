"""What agents that learn from fresh rollouts share: epochs of minibatches, and a recurrent network's memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, TypeVar

import numpy as np

from clrl.agents.agent import BatchAgent
from clrl.agents.settings import AgentSettings
from clrl.common.settings import Count
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.learning.learner import Learner


class RolloutSettings(AgentSettings):
    allows_memory: ClassVar[bool] = True
    n_steps: Count = 128
    """Steps of each env in a rollout."""
    n_epochs: Count = 4
    """Passes over a rollout."""
    bptt_steps: Count = 16
    """The most steps that a gradient reaches back through a memory."""


S = TypeVar("S", bound=RolloutSettings)


class OnPolicyAgent(BatchAgent[S]):
    kept = ("_memories",)

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._memories: dict[int, np.ndarray] = {}

    @property
    def updates_per_step(self) -> float:
        return self.settings.n_epochs / self.settings.batch_size

    def rollout(self, experience: Experience) -> Batch:
        """The columns that `loss` reads, with a row for each transition."""
        raise NotImplementedError

    def learn(self, experiences: Sequence[Experience]) -> None:
        self.optimize([self._in_runs(self.rollout(each), each.n_envs) for each in experiences])

    def optimize(self, rollouts: Sequence[Batch]) -> None:
        for batches in self.minibatches(rollouts):
            self.update(batches)

    def minibatches(self, rollouts: Sequence[Batch]) -> Iterator[list[Batch]]:
        """Those of each update: one, or one for each task of a joint run."""
        size = self.settings.batch_size // len(rollouts)
        for _ in range(self.settings.n_epochs):
            epochs = [self.epoch(each, max(1, size // each.length) * each.length) for each in rollouts]
            for parts in itertools.zip_longest(*epochs):
                yield [batch for batch in parts if batch is not None]

    def epoch(self, rollout: Batch, size: int) -> Iterator[Batch]:
        return self.shuffled(rollout).split(size)

    def shuffled(self, rollout: Batch) -> Batch:
        runs = self.rng.permutation(len(rollout) // rollout.length)
        rows = runs[:, None] * rollout.length + np.arange(rollout.length)
        return rollout.rows(self.learner.tensor(rows.ravel()), rollout.length)

    def _in_runs(self, rollout: Batch, n_envs: int) -> Batch:
        """A recurrent network learns from runs of each env's steps. Equal runs may overlap by a few steps."""
        times = len(rollout) // n_envs
        if (length := self.run_length(times)) == 1:
            return rollout
        firsts = np.minimum(np.arange(0, times, length), times - length)
        rows = (firsts[:, None, None] + np.arange(length)) * n_envs + np.arange(n_envs)[:, None]
        return rollout.rows(self.learner.tensor(rows.ravel()), length)

    def run_length(self, times: int) -> int:
        """In a rollout of this many time steps."""
        longest = min(times, self.settings.bptt_steps, self.settings.batch_size) if self.settings.recurrent else 1
        return math.ceil(times / math.ceil(times / longest)) if longest > 1 else 1

    def recurrent_state(self, source: int, n_envs: int) -> np.ndarray | None:
        if not (width := self.learner.blueprint.memory):
            return None
        return self._memories.setdefault(source, np.zeros((n_envs, width), np.float32))

    def cut_episodes(self) -> None:
        self._memories = {}
