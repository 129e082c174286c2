"""The envs of a batch that one process steps, one at a time."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, Protocol

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.envs.checks.faults import check_episode
from clrl.envs.checks.watchdog import Watchdog
from clrl.envs.errors import FAILURES, with_place
from clrl.envs.protocol import EnvBuffers
from clrl.envs.snapshots import innermost, restore_env, save_env
from clrl.envs.spaces.formats import mask_size
from clrl.envs.spaces.masks import SOMETIMES
from clrl.envs.suites.atari import LIFE_LOST
from clrl.envs.user_vectors import MASK
from clrl.tasks.task import Task


class Backend(Protocol):
    """What fills a `VectorEnv`'s buffers. Each method takes rows of the whole batch, and acts on its own."""

    def reset(self, seeds: Mapping[int, int]) -> None: ...

    def step(self, rows: list[int] | None) -> None: ...

    def save(self, _: None) -> dict[int, Any]: ...

    def restore(self, states: Mapping[int, Any]) -> None: ...

    def close(self, timeout: float) -> str | None:
        """What went wrong, if anything."""


class Shard(Backend):
    def __init__(self, task: Task, rows: range, buffers: EnvBuffers) -> None:
        self.envs = {row: task.make_env() for row in rows}
        self.buffers = buffers
        self._expects_no_mask = task.config.wants("action_mask") and mask_size(task.actions) and not task.trial.has_mask
        self._movers = {row: env.get_wrapper_attr("move_to") for row, env in self.envs.items() if task.recipe.ramps}
        self._unwrapped = {row: innermost(env) for row, env in self.envs.items() if task.config.wants("checks")}

    def reset(self, seeds: Mapping[int, int]) -> None:
        self._move()
        for row in seeds.keys() & self.envs.keys():
            self._check(row, False)
            self.buffers.observations[row] = self.envs[row].reset(seed=seeds[row])[0]

    def step(self, rows: list[int] | None) -> None:
        buffers = self.buffers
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
                    if self._expects_no_mask and info.get(MASK) is not None:
                        raise ConfigError(SOMETIMES)
                    buffers.success[row] = success_after(buffers.success[row], info)
                if over or cut:
                    self._check(row, over)
                    buffers.final_observations[row] = observation
                    observation = env.reset()[0]
                observations[row] = observation

    def _check(self, row: int, terminated: bool) -> None:
        if row in self._unwrapped:
            check_episode(self._unwrapped[row], terminated)

    def _move(self) -> None:
        for row, move_to in self._movers.items():
            move_to(float(self.buffers.progress[row]))

    def save(self, _: None) -> dict[int, list[State]]:
        return {row: save_env(env) for row, env in self.envs.items()}

    def restore(self, states: Mapping[int, list[State]]) -> None:
        for row, env in self.envs.items():
            restore_env(env, states[row])

    def close(self, timeout: float) -> str | None:
        for row in self.envs:
            self._check(row, False)
        return close_all(self.envs.values(), timeout)


def close_all(envs: Iterable[Any], timeout: float) -> str | None:
    """All has been played by now, so a failure is only reported."""
    try:
        with closing(Watchdog(timeout)) as watchdog, watchdog:
            for env in envs:
                env.close()
    except FAILURES as error:
        return with_place(error)
    return None


def success_after(before: float, info: Mapping[str, Any]) -> float:
    """`success` counts if it is ever true, as in Meta-World. `is_success` counts as last given, as in SB3."""
    if (reported := info.get("is_success")) is not None:
        return float(bool(reported))
    if (reported := info.get("success")) is not None:
        return float(bool(reported) or before == 1)
    return before
