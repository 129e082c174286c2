"""The env's edge, where its observations and actions take the sequence's format."""

import math
from contextlib import nullcontext
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from clrl.common.state import State
from clrl.envs.config import unpacked
from clrl.envs.global_rngs import Generators
from clrl.envs.spaces.formats import ActionSpace, ObservationFormat, flat_actions
from clrl.envs.spaces.masks import MaskSource, padded_mask
from clrl.envs.spaces.observations import ObservationReader
from clrl.envs.spaces.views import View


class ObservationEncoder:
    """Reads an env's observations, applies the task's view, pads them, and adds the mask of legal actions."""

    def __init__(self, reader: ObservationReader, view: View | None, layout: ObservationFormat) -> None:
        self.reader, self._view, self.format = reader, view, layout

    def encode(self, observation: Any, mask: np.ndarray | None = None) -> np.ndarray:
        own = self.reader.read(observation)
        if self._view is not None:
            own = self._view(own)
        if own.shape == self.format.shape:
            return own
        padded = self._padded(own[None])[0]
        if mask is not None:
            padded[-self.format.mask :][: len(mask)] = mask
        return padded

    def encode_all(self, observations: np.ndarray) -> np.ndarray:
        """For an env whose observation is one box, and which has no mask."""
        own = self.reader.read_all(observations)
        own = own if self._view is None else self._view(own)
        return own if own.shape[1:] == self.format.shape else self._padded(own)

    def _padded(self, own: np.ndarray) -> np.ndarray:
        source, target = self.reader.format, self.format
        padded = np.zeros((len(own), *target.shape), target.dtype)
        if target.packed_image:
            own = own.reshape(len(own), -1) / np.float32(source.peak)
            pixels, start = math.prod(source.packed_image or source.shape), math.prod(target.packed_image)
            padded[:, :pixels], padded[:, start : start + own.shape[1] - pixels] = own[:, :pixels], own[:, pixels:]
        else:
            padded[:, : own.shape[1]] = own
        if target.mask:
            padded[:, -target.mask :] = 1
        return padded


class ActionDecoder:
    """Gives an action the type, the shape and the units of the env's own samples.

    A surplus action acts as action 0, and surplus dimensions are dropped.
    """

    def __init__(self, space: gym.Space, own: ActionSpace, padded: ActionSpace) -> None:
        """`own` is `space` as the agent would see it if this were its only task."""
        self._space: Any = space
        self.own: Any = own
        self.padded, self._flat = padded, flat_actions(space)
        self._is_scaled, self._is_padded = own != self._flat, own != padded
        self.changes_nothing = padded == space and padded.dtype == space.dtype and not self._is_scaled

    def decode(self, action: Any) -> Any:
        space, own = self._space, self.own
        if isinstance(space, Discrete):
            return space.dtype.type(space.start + (action if action < space.n else 0))
        action = np.asarray(action)[: own.shape[0]]
        if not isinstance(space, Box):
            choices = np.where(action < own.nvec, action, 0).reshape(space.shape)
            return (choices + getattr(space, "start", 0)).astype(space.dtype)
        # An agent may be set not to clip. Otherwise only the common bounds, or float32's rounding, take it outside.
        is_clipped = self._is_padded | self._is_scaled | ((own.low <= action) & (action <= own.high))
        low, high = space.low.ravel(), space.high.ravel()
        if self._is_scaled:
            bounded = own.bounded_below & own.bounded_above
            start, end = np.where(bounded, low, 0), np.where(bounded, high, 0)
            action = np.where(bounded, start + (action + 1) / 2 * (end - start), action)
        action = action.astype(space.dtype)
        return np.where(is_clipped, action.clip(low, high), action).reshape(space.shape)


class Standardized(gym.Wrapper):
    """Shows an env in the sequence's format, and gives each reset the task's options."""

    def __init__(
        self,
        env: gym.Env,
        encoder: ObservationEncoder,
        decoder: ActionDecoder,
        is_masked: bool,
        reset_options: State,
        generators: Generators,
        draws_globally: bool,
    ) -> None:
        """`generators` have built the env. Standing in for the global ones takes time, so not every env gets that."""
        super().__init__(env)
        self.observation_space, self.action_space = encoder.format.space(), decoder.padded
        self._encoder, self._decoder, self._reset_options = encoder, decoder, reset_options
        self.masks = MaskSource(env) if is_masked else None
        self._generators, self._globals = generators, generators if draws_globally else None

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        if seed is not None:
            self._generators.seed(seed)
        if self._reset_options:
            options = unpacked(self._reset_options) | (options or {})
        with self._globals or nullcontext():
            observation, info = self.env.reset(seed=seed, options=options)
        return self._encode(observation, info, is_first=True), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, State]:
        action = action if self._decoder.changes_nothing else self._decoder.decode(action)
        with self._globals or nullcontext():
            observation, reward, terminated, truncated, info = self.env.step(action)
        return self._encode(observation, info, is_last=terminated or truncated), reward, terminated, truncated, info

    def _encode(self, observation: Any, info: State, is_first: bool = False, is_last: bool = False) -> np.ndarray:
        if self.masks is None:
            return self._encoder.encode(observation)
        mask = self.masks.find(observation, info, may_lack=is_first or is_last)
        return self._encoder.encode(observation, padded_mask(mask, self._decoder.own, self._decoder.padded, is_last))

    def state_dict(self) -> State:
        return self._globals.state_dict() if self._globals else {}

    def load_state_dict(self, state: State) -> None:
        if self._globals and state:
            self._globals.load_state_dict(state)
