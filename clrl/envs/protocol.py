"""What training and evaluation need of many copies of one task."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from clrl.common.state import State
from clrl.envs.vector.shard import EnvBuffers
from clrl.envs.vector.vector_env import RolloutMetrics
from clrl.tasks.task import Task


class Envs(Protocol):
    """An episode that ends is reset within the same step, so no transition spans two episodes."""

    task: Task
    size: int
    steps: int
    """Steps begun so far, summed over the copies."""
    buffers: EnvBuffers
    """The latest observations, rewards and flags, which the next step overwrites."""

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Start a new episode in each listed row, from its seed."""

    def send(self, actions: np.ndarray, rows: list[int] | None = None) -> None:
        """Begin a step of `rows`, or of all, with an action each."""

    def receive(self) -> np.ndarray:
        """Finish that step, and return the rows whose episode ended."""

    def success(self, row: int) -> float | None:
        """What the episode that took the row's last step has reported, if anything."""

    def take_metrics(self) -> RolloutMetrics:
        """Of the steps since the last call."""

    def state_dict(self) -> State | None:
        """None if these envs cannot be saved."""

    def load_state_dict(self, state: State) -> None:
        """Continue the saved episodes."""

    def close(self) -> None: ...
