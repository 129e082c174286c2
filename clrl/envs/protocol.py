"""What training and evaluation need of many copies of one task."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.spaces import Box

from clrl.common.state import State
from clrl.tasks.task import Task


class Envs(Protocol):
    """An episode that ends is reset within the same step, so no transition spans two episodes."""

    task: Task
    size: int
    steps: int
    """Steps begun so far, summed over the copies, so that an error can name its step."""
    buffers: "EnvBuffers"
    """The latest observations, rewards and flags, which the next step overwrites."""

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Start a new episode in each listed row, from its seed."""

    def send(self, actions: np.ndarray, rows: list[int] | None = None) -> None:
        """Begin a step of `rows`, or of all, with an action each."""

    def receive(self) -> np.ndarray:
        """Finish that step, and return the rows whose episode ended."""

    def step(self, actions: np.ndarray, rows: list[int] | None = None) -> np.ndarray:
        self.send(actions, rows)
        return self.receive()

    def success(self, row: int) -> float | None:
        """What the episode that took the row's last step has reported, if anything."""

    def take_metrics(self) -> "RolloutMetrics":
        """Of the steps since the last call."""

    def state_dict(self) -> State | None:
        """None if these envs cannot be saved."""

    def load_state_dict(self, state: State) -> None:
        """Continue the saved episodes, in envs that have been reset."""

    def close(self) -> None: ...


class Finished(NamedTuple):
    total: float
    """The raw return."""
    length: int
    success: float | None
    row: int
    """Which of the envs played it."""


class RolloutMetrics(NamedTuple):
    """A stretch of training on one task."""

    task: Task
    steps: int
    reward: float
    """The sum of the raw rewards."""
    episodes: list[Finished]
    n_envs: int


class EnvBuffers:
    """A row for each env, laid out in one block of memory that can be shared between processes."""

    observations: np.ndarray
    """What to act on next. After an episode's end, the first observation of the next."""
    final_observations: np.ndarray
    """What the last step led to. Only filled in rows whose episode ended."""
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray
    """The return ends here for learning, whether or not the episode goes on."""
    success: np.ndarray
    """What the episode that took the last step has reported so far: 1, 0, or NaN for nothing."""
    progress: np.ndarray
    """How far along its ramps each env is to take its next step."""

    def __init__(self, task: Task, size: int, memory: Any) -> None:
        record = np.ndarray((), self.layout(task, size), memory)
        vars(self).update({name: record[name] for name in record.dtype.names or ()})

    @staticmethod
    def layout(task: Task, size: int) -> np.dtype:
        observation = (task.observations.dtype, (size, *task.observations.shape))
        action = ("float32" if isinstance(task.actions, Box) else "int64", (size, *(task.actions.shape or ())))
        columns = [("observations", *observation), ("final_observations", *observation), ("actions", *action)]
        columns += [(name, "float64", (size,)) for name in ("rewards", "success", "progress")]
        columns += [(name, "bool", (size,)) for name in ("terminated", "truncated", "life_lost")]
        return np.dtype(columns, align=True)
