"""The env's edge, where its observations and actions take the sequence's format."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from clrl.common.state import State
from clrl.envs.global_rngs import Generators
from clrl.envs.spaces.formats import ActionSpace, ObservationFormat, flat_actions
from clrl.envs.spaces.observations import Reading
from clrl.envs.spaces.views import View


class Standardized(gym.Wrapper):
    """Shows an env in the sequence's format. Surplus actions act as action 0; surplus dimensions are dropped."""

    def __init__(
        self, env: gym.Env, reading: Reading, view: View | None, observations: ObservationFormat, actions: ActionSpace
    ) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = observations.space(), actions
        self._reading, self._view, self._format = reading, view, observations
        self._own_actions: Any = env.action_space
        self._flat_actions: Any = flat_actions(env.action_space)
        self._same_actions = actions == self._own_actions and actions.dtype == self._own_actions.dtype
        self._padded_actions = self._flat_actions != actions

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._encode(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, State]:
        observation, reward, terminated, truncated, info = self.env.step(
            action if self._same_actions else self._decode(action)
        )
        return self._encode(observation), reward, terminated, truncated, info

    def _encode(self, observation: Any) -> np.ndarray:
        own = self._reading.read(observation)
        if self._view is not None:
            own = self._view(own)
        if own.shape == self._format.shape:
            return own
        padded = np.zeros(self._format.shape, self._format.dtype)
        if self._format.packed_image:
            pixels, start = (math.prod(layout.packed_image) for layout in (self._reading.format, self._format))
            padded[:pixels], padded[start : start + len(own) - pixels] = own[:pixels], own[pixels:]
        else:
            padded[: len(own)] = own
        return padded

    def _decode(self, action: Any) -> Any:
        """The action with the type and the shape of the env's own samples."""
        own, flat = self._own_actions, self._flat_actions
        if isinstance(own, Discrete):
            return own.dtype.type(own.start + (action if action < own.n else 0))
        action = np.asarray(action)[: flat.shape[0]]
        if isinstance(own, Box):
            action = np.asarray(action, own.dtype).reshape(own.shape)
            # The agent only knows the common bounds, which may be wider than this env's.
            return np.clip(action, own.low, own.high) if self._padded_actions else action
        choices = np.where(action < flat.nvec, action, 0).reshape(own.shape)
        return (choices + getattr(own, "start", 0)).astype(own.dtype)


class Isolated(Standardized):
    """For an env that draws from the global generators. It gets a state of its own, which follows from its seed."""

    def __init__(self, generators: Generators, *standardized: Any) -> None:
        super().__init__(*standardized)
        self.generators = generators

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        if seed is not None:
            self.generators.seed(seed)
        with self.generators:
            return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, State]:
        with self.generators:
            return super().step(action)

    def state_dict(self) -> State:
        return self.generators.state_dict()

    def load_state_dict(self, state: State) -> None:
        # A checkpoint of format 1 may not hold them.
        if state:
            self.generators.load_state_dict(state)
