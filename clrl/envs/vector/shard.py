"""The envs of a batch that one process steps, and the arrays that all processes share."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from clrl.common.state import State
from clrl.envs.checks.faults import episode_findings
from clrl.envs.snapshots import restore_env, save_env
from clrl.envs.suites.atari import LIFE_LOST
from clrl.tasks.task import Task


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
        "final_observations": observation,
        "actions": (task.actions.shape or (), "float32" if isinstance(task.actions, Box) else "int64"),
        "rewards": ((), "float64"),
        "terminated": ((), "bool"),
        "truncated": ((), "bool"),
        "life_lost": ((), "bool"),
        "success": ((), "float64"),
        "progress": ((), "float64"),
    }


def _aligned(size: int, shape: tuple[int, ...], dtype: str) -> int:
    return -(-size * math.prod(shape) * np.dtype(dtype).itemsize // 64) * 64


class Shard:
    """Each method takes rows of the whole batch, and acts on those that are its own.

    `step` and `close` return what they found that may make a result misleading.
    """

    def __init__(self, task: Task, rows: range, buffers: EnvBuffers) -> None:
        self.envs = {row: task.make_env() for row in rows}
        self.buffers = buffers
        self._movers = {row: env.get_wrapper_attr("move_to") for row, env in self.envs.items() if task.recipe.ramps}
        self._unwrapped = {row: env.unwrapped for row, env in self.envs.items()}

    def reset(self, seeds: Mapping[int, int]) -> None:
        self._move()
        for row in seeds.keys() & self.envs.keys():
            self.buffers.observations[row] = self.envs[row].reset(seed=seeds[row])[0]

    def step(self, rows: list[int] | None) -> list[str]:
        buffers, findings = self.buffers, []
        observations, rewards = buffers.observations, buffers.rewards
        terminated, truncated, life_lost = buffers.terminated, buffers.truncated, buffers.life_lost
        # A copy, since an env may keep or change the action that it is given.
        actions = buffers.actions.copy()
        self._move()
        for row, env in self.envs.items():
            if rows is None or row in rows:
                observation, rewards[row], over, cut, info = env.step(actions[row])
                terminated[row], truncated[row], life_lost[row] = over, cut, LIFE_LOST in (info or ())
                if info:
                    buffers.success[row] = success_after(buffers.success[row], info)
                if over or cut:
                    findings += episode_findings(self._unwrapped[row], over)
                    buffers.final_observations[row] = observation
                    observation = env.reset()[0]
                observations[row] = observation
        return findings

    def _move(self) -> None:
        for row, move_to in self._movers.items():
            move_to(float(self.buffers.progress[row]))

    def save(self, _: None) -> dict[int, list[State]]:
        return {row: save_env(env) for row, env in self.envs.items()}

    def restore(self, states: Mapping[int, list[State]]) -> None:
        for row, env in self.envs.items():
            restore_env(env, states[row])

    def close(self, _: None = None) -> list[str]:
        findings = [finding for env in self._unwrapped.values() for finding in episode_findings(env, False)]
        for env in self.envs.values():
            env.close()
        return findings


def success_after(before: float, info: Mapping[str, Any]) -> float:
    """`success` counts if it is ever true, as in Meta-World. `is_success` counts as last given, as in SB3."""
    if (reported := info.get("is_success")) is not None:
        return float(bool(reported))
    if (reported := info.get("success")) is not None:
        return float(bool(reported) or before == 1)
    return before
