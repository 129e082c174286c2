"""A batch of CartPoles in one step of gymnasium's vector env, which is several times quicker than a step of each."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from clrl.common.state import State
from clrl.envs.config import ObservationsConfig
from clrl.envs.protocol import EnvBuffers
from clrl.envs.snapshots import layers
from clrl.envs.vector.shard import Shard
from clrl.envs.wrappers import ArrangeObservation
from clrl.tasks.task import Task

_STOCK = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
_FEWEST = 6


class CartPoleShard(Shard):
    """The single envs still start and save every episode, so the episodes are the very ones that they would play."""

    @staticmethod
    def fits(task: Task, size: int) -> bool:
        recipe, source = task.recipe, task.recipe.source
        return (
            size >= _FEWEST
            and not isinstance(source, str)
            and (source.entry_point, source.kwargs, source.additional_wrappers) == (_STOCK, {}, ())
            and not (recipe.kwargs or recipe.values() or task.config.vector)
            and recipe.time_limit is not None
            and all(kind is ArrangeObservation for kind in recipe.wrappers)
            and task.config.observations == ObservationsConfig()
        )

    def __init__(self, task: Task, rows: range, buffers: EnvBuffers) -> None:
        super().__init__(task, rows, buffers)
        self._carts: Any = CartPoleVectorEnv(len(rows), task.recipe.time_limit or 0)
        self._carts.reset(seed=0)
        self._limits: list[Any] = [_layers_of(env, gym.wrappers.TimeLimit)[0] for env in self.envs.values()]
        self._shows = [wrapper.observation for wrapper in reversed(_layers_of(self.envs[0], ArrangeObservation))]
        self._shows.append(task.encoder().encode_all)

    def reset(self, seeds: Mapping[int, int]) -> None:
        super().reset(seeds)
        for row in seeds:
            self._take_over(row)

    def step(self, rows: list[int] | None) -> None:
        buffers, carts = self.buffers, self._carts
        state, steps = carts.state, carts.steps.copy()
        # A surplus action acts as action 0.
        observations, rewards, terminated, truncated, _ = carts.step((buffers.actions == 1).astype(np.int64))
        # Or it would spend the next step on a reset.
        carts.prev_done[:] = False
        for show in self._shows:
            observations = show(observations)
        moved = slice(None) if rows is None else rows
        if rows is not None:
            state[:, rows], steps[rows] = carts.state[:, rows], carts.steps[rows]
            carts.state, carts.steps = state, steps
        buffers.observations[moved] = observations[moved]
        buffers.rewards[moved] = rewards[moved]
        buffers.terminated[moved], buffers.truncated[moved] = terminated[moved], truncated[moved]
        for row in np.flatnonzero(buffers.terminated | buffers.truncated).tolist():
            buffers.final_observations[row] = buffers.observations[row]
            buffers.observations[row] = self.envs[row].reset()[0]
            self._take_over(row)

    def save(self, _: None) -> dict[int, list[State]]:
        for row, limit in enumerate(self._limits):
            limit.unwrapped.state, limit._elapsed_steps = self._carts.state[:, row].copy(), int(self._carts.steps[row])
        return super().save(None)

    def restore(self, states: Mapping[int, list[State]]) -> None:
        super().restore(states)
        for row in self.envs:
            self._take_over(row)

    def _take_over(self, row: int) -> None:
        limit = self._limits[row]
        self._carts.state[:, row], self._carts.steps[row] = limit.unwrapped.state, limit._elapsed_steps


def _layers_of(env: gym.Env, kind: type) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, kind)]
