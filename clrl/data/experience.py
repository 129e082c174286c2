"""What an agent saw and did."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Experience:
    """Transitions on one task, in time order: entry i came from env i % n_envs.

    At the end of a budget, the last time step may cover only the first few envs.
    """

    task: int
    n_envs: int
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    """As used for learning: clipped, scaled and normalised."""
    following: np.ndarray
    """What the actions led to: in every row, or only in those of `cuts`, so that no frame is held twice."""
    terminated: np.ndarray
    """The return ends, so there is no value to bootstrap from. After a lost life the episode may go on."""
    ended: np.ndarray
    """The episode stopped here, for any reason."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What the agent noted as it acted, with a row for each transition."""
    source: int = 0
    """Tells the env batches of a joint run apart, and a buffer's task where the agent is not told it."""
    uploaded: Tensor | None = None
    """The observations on the learner's device, where the agent acted on them."""

    @property
    def cuts(self) -> np.ndarray:
        """The rows whose next observation is no later row's."""
        return self.ended | (np.arange(len(self)) >= len(self) - self.n_envs)

    @cached_property
    def next_observations(self) -> np.ndarray:
        """What each action led to, even where the episode then ended."""
        if len(self.following) == len(self):
            return self.following
        whole = np.roll(self.observations, -self.n_envs, 0)
        whole[self.cuts] = self.following
        return whole

    @property
    def after_cuts(self) -> np.ndarray:
        """`next_observations[cuts]`, without putting the others together."""
        return self.following[self.cuts] if len(self.following) == len(self) else self.following

    @staticmethod
    def joined(parts: Sequence["Experience"]) -> "Experience":
        """Successive stretches from the same envs as one, without their notes."""
        columns = ("observations", "actions", "rewards", "next_observations", "terminated", "ended")
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
        return replace(parts[0], following=arrays.pop("next_observations"), notes={}, uploaded=None, **arrays)

    def __len__(self) -> int:
        return len(self.rewards)

    def time_steps(self) -> list[slice]:
        return [slice(start, min(start + self.n_envs, len(self))) for start in range(0, len(self), self.n_envs)]
