"""A user's vector env that holds all the copies of a task, stepped as one batch."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv

from clrl.common.state import State
from clrl.envs.checks.faults import check_episode
from clrl.envs.config import unpacked
from clrl.envs.global_rngs import Generators
from clrl.envs.protocol import EnvBuffers
from clrl.envs.snapshots import restore_env, save_env
from clrl.envs.spaces.masks import given_mask, padded_mask
from clrl.envs.user_vectors import Rows, info_of
from clrl.envs.vector.shard import Backend, close_all, success_after
from clrl.tasks.task import Task


class UserBatch(Backend):
    """Its envs cannot wait for each other. So all are reset together, and only a visit's last step may skip any."""

    def __init__(self, task: Task, rows: range, buffers: EnvBuffers) -> None:
        self._task, self._all, self.buffers = task, rows, buffers
        self._generators = Generators(task.recipe.seed)
        self._envs = task.recipe.build_vector(len(rows), self._generators)
        self._rows, self._encoder, self._decoder = Rows(self._envs), task.encoder(), task.decoder()
        bare = self._envs.unwrapped
        self._checked = bare.envs if isinstance(bare, SyncVectorEnv) and task.config.wants("checks") else []
        self._lengths = np.zeros(len(rows), np.int64)
        self._limit = (self._rows.resets_singly and task.config.max_episode_steps) or np.inf
        self._encodes_whole = isinstance(task.trial.reader.space, Box) and not task.trial.has_mask

    def reset(self, seeds: Mapping[int, int]) -> None:
        listed = [seeds[row] for row in self._all]
        self._generators.seed(listed[0])
        self._lengths[:] = 0
        self._reset(self._all, listed if self._rows.is_stock else listed[0], {})

    def _reset(self, rows: Iterable[int], seed: Any, options: State) -> None:
        with self._generators:
            observations, infos = self._envs.reset(
                seed=seed, options=unpacked(self._task.config.reset_options) | options or None
            )
        self._show(list(rows), self._rows.observations(observations), self._rows.with_masks(infos))

    def step(self, rows: list[int] | None) -> None:
        buffers, idle = self.buffers, [] if rows is None else sorted({*self._all} - {*rows})
        for row in idle:
            buffers.actions[row] = self._task.random_action(buffers.observations[row], np.random.default_rng(0))
        actions = buffers.actions.copy()
        if not self._decoder.changes_nothing:
            actions = self._rows.actions([self._decoder.decode(action) for action in actions])
        with self._generators:
            batch, buffers.rewards[:], buffers.terminated[:], buffers.truncated[:], infos = self._envs.step(actions)
        observations, infos = self._rows.observations(batch), self._rows.with_masks(infos)
        self._lengths += 1
        over = buffers.terminated | buffers.truncated
        buffers.truncated |= self._lengths >= self._limit
        ended = over | buffers.truncated
        for row in self._all if infos.keys() & {"success", "is_success"} else ended.nonzero()[0]:
            last, info = self._rows.last(observations, infos, row) if over[row] else (observations[row], None)
            info = info_of(infos, row) if info is None else info
            buffers.success[row] = success_after(buffers.success[row], info)
            if ended[row]:
                if self._checked:
                    check_episode(self._checked[row].unwrapped, False)
                buffers.final_observations[row] = self._encode(last, info, is_last=True)
        # An episode that the env began by itself was not given the task's options.
        is_begun = over & self._rows.resets_at_once & (not self._task.config.reset_options)
        waiting = ended & ~is_begun
        self._show((~waiting).nonzero()[0].tolist(), observations, infos)
        if waiting.any():
            self._reset(waiting.nonzero()[0].tolist(), None, {"reset_mask": waiting})
        self._lengths[ended] = buffers.rewards[idle] = buffers.terminated[idle] = buffers.truncated[idle] = 0

    def _show(self, rows: list[int], observations: Any, infos: State) -> None:
        if self._encodes_whole:
            self.buffers.observations[rows] = self._encoder.encode_all(np.asarray(observations))[rows]
            return
        for row in rows:
            self.buffers.observations[row] = self._encode(observations[row], info_of(infos, row), is_last=False)

    def _encode(self, observation: Any, info: State, is_last: bool) -> np.ndarray:
        mask = given_mask(observation, info) if self._task.trial.has_mask else None
        return self._encoder.encode(observation, padded_mask(mask, self._decoder.own, self._decoder.padded, is_last))

    def save(self, _: None) -> dict[int, State]:
        generators = self._generators.state_dict()
        return {0: {"layers": save_env(self._envs), "lengths": self._lengths.copy(), "generators": generators}}

    def restore(self, states: Mapping[int, State]) -> None:
        restore_env(self._envs, states[0]["layers"])
        self._lengths[:] = states[0]["lengths"]
        self._generators.load_state_dict(states[0]["generators"])

    def close(self, timeout: float) -> str | None:
        return close_all([self._envs], timeout)
