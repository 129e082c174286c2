"""The envs of a batch that one process steps, and the arrays that all processes share."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from clrl.common.state import State
from clrl.envs.atari import LIFE_LOST
from clrl.envs.sequence import Task
from clrl.envs.snapshots import restore_env, save_env


class Board:
    """A row for each env, laid out in one block of memory that can be shared between processes."""

    observations: np.ndarray
    """What to act on next. After an episode's end, the first observation of the next."""
    reached: np.ndarray
    """What the last step led to. Only filled in rows whose episode ended."""
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray
    """The return ends here for learning, whether or not the episode goes on."""

    def __init__(self, task: Task, size: int, memory: Any) -> None:
        offset = 0
        for name, (shape, dtype) in _columns(task).items():
            setattr(self, name, np.ndarray((size, *shape), dtype, memory, offset))
            offset += _aligned(size, shape, dtype)

    @staticmethod
    def nbytes(task: Task, size: int) -> int:
        return sum(_aligned(size, shape, dtype) for shape, dtype in _columns(task).values())


def _columns(task: Task) -> dict[str, tuple[tuple[int, ...], str]]:
    observation = (task.observations.shape, task.observations.dtype)
    return {
        "observations": observation,
        "reached": observation,
        "actions": ((), "int64") if isinstance(task.actions, Discrete) else (task.actions.shape, "float32"),
        "rewards": ((), "float64"),
        "terminated": ((), "bool"),
        "truncated": ((), "bool"),
        "life_lost": ((), "bool"),
    }


def _aligned(size: int, shape: tuple[int, ...], dtype: str) -> int:
    return -(-size * math.prod(shape) * np.dtype(dtype).itemsize // 64) * 64


class Shard:
    """Each method takes rows of the whole batch, and acts on those that are its own."""

    def __init__(self, task: Task, rows: range, board: Board) -> None:
        self.envs = {row: task.make_env() for row in rows}
        self.board = board

    def reset(self, seeds: Mapping[int, int]) -> None:
        for row in seeds.keys() & self.envs.keys():
            self.board.observations[row] = self.envs[row].reset(seed=seeds[row])[0]

    def step(self, rows: list[int] | None) -> None:
        board = self.board
        observations, rewards = board.observations, board.rewards
        terminated, truncated, life_lost = board.terminated, board.truncated, board.life_lost
        # A copy, since an env may keep or change the action that it is given.
        actions = board.actions.tolist() if board.actions.ndim == 1 else board.actions.copy()
        for row, env in self.envs.items():
            if rows is None or row in rows:
                observation, rewards[row], over, cut, info = env.step(actions[row])
                terminated[row], truncated[row], life_lost[row] = over, cut, LIFE_LOST in info
                if over or cut:
                    board.reached[row] = observation
                    observation = env.reset()[0]
                observations[row] = observation

    def save(self, _: None) -> dict[int, list[State]]:
        return {row: save_env(env) for row, env in self.envs.items()}

    def restore(self, states: Mapping[int, list[State]]) -> None:
        for row, env in self.envs.items():
            restore_env(env, states[row])

    def close(self, _: None = None) -> None:
        for env in self.envs.values():
            env.close()
