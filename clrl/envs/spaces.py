"""One observation format for all tasks, and the action space that the agent sees on each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from clrl.common.errors import ConfigError
from clrl.common.state import State

ActionSpace = Box | Discrete


@dataclass(frozen=True)
class ObservationFormat:
    """A vector, or a channels-first image."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    peak: float = 1.0
    """The value of a full pixel. Networks divide images by it."""
    frame_stack: int = 1
    """How many of an image's channels are successive frames, which replay then stores only once."""

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def space(self) -> Box:
        if self.dtype == "uint8":
            return Box(0, int(self.peak), self.shape, np.uint8)
        return Box(-np.inf, np.inf, self.shape, np.float32)


def _channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and not shape[0] < min(shape[1:])


def observation_format(space: gym.Space, frame_stack: int = 1) -> ObservationFormat:
    if isinstance(space, Discrete):
        return ObservationFormat((int(space.n),))
    if not isinstance(space, Box):
        raise ConfigError(f"observations must be Box or Discrete, not {space}; FlattenObservation may help")
    shape, pixels = space.shape, space.dtype in (np.uint8, np.bool_)
    if len(shape) == 2 and pixels:
        shape = (1, *shape)
    elif _channels_last(shape):
        shape = (shape[2], *shape[:2])
    if len(shape) != 3:
        return ObservationFormat((math.prod(shape),))
    if pixels:
        return ObservationFormat(shape, "uint8", float(max(space.high.max(), 1)), frame_stack)
    return ObservationFormat(shape)


def common_format(spaces: Mapping[str, gym.Space], formats: Mapping[str, ObservationFormat]) -> ObservationFormat:
    """The format that holds every task's observations: vectors and channels are padded with zeros."""
    (first_name, first), *others = formats.items()
    for name, other in others:
        if (other.shape[1:], other.dtype, other.peak) != (first.shape[1:], first.dtype, first.peak):
            raise ConfigError(
                f"the observations of {first_name!r}, {spaces[first_name]}, and of {name!r}, {spaces[name]}, "
                "cannot share a network. Only vectors, or images of one size and type, can be padded."
            )
    shape = (max(each.shape[0] for each in formats.values()), *first.shape[1:])
    frame_stack = first.frame_stack if len(set(formats.values())) == 1 else 1
    return ObservationFormat(shape, first.dtype, first.peak, frame_stack)


def flat_actions(space: gym.Space) -> ActionSpace:
    """The space as the agent sees it: counted from zero, or a flat float32 vector."""
    if isinstance(space, Discrete):
        return Discrete(int(space.n))
    if isinstance(space, Box) and np.issubdtype(space.dtype, np.floating):
        return Box(space.low.ravel().astype(np.float32), space.high.ravel().astype(np.float32))
    raise ConfigError(f"actions must be Discrete or a Box of floats, not {space}")


def common_actions(spaces: Mapping[str, ActionSpace]) -> ActionSpace:
    """One action space for all tasks, padded to the largest."""
    (first_name, first), *others = spaces.items()
    for name, other in others:
        if type(other) is not type(first):
            raise ConfigError(
                f"the actions of {first_name!r}, {first}, and of {name!r}, {other}, cannot share one head. "
                "Tell the agent the task (task_identity: head), or use the SelectActions wrapper."
            )
    if isinstance(first, Discrete):
        return Discrete(max(action_size(space) for space in spaces.values()))
    boxes = [space for space in spaces.values() if isinstance(space, Box)]
    low, high = np.zeros((2, max(box.shape[0] for box in boxes)), np.float32)
    low[:], high[:] = np.inf, -np.inf
    for box in boxes:
        size = box.shape[0]
        low[:size], high[:size] = np.minimum(low[:size], box.low), np.maximum(high[:size], box.high)
    return Box(low, high)


def action_size(space: ActionSpace) -> int:
    return int(space.n) if isinstance(space, Discrete) else space.shape[0]


class Standardized(gym.Wrapper):
    """Shows an env in the sequence's format. Surplus actions act as action 0; surplus dimensions are dropped."""

    def __init__(self, env: gym.Env, observations: ObservationFormat, actions: ActionSpace) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = observations.space(), actions
        self._format = observations
        own, self._own_actions = env.observation_space, env.action_space
        self._first_state = int(own.start) if isinstance(own, Discrete) else None
        self._own_shape = observation_format(own).shape
        self._transposed = _channels_last(own.shape or ())
        self._same_shape = own.shape == observations.shape and not self._transposed
        self._same_actions = actions == self._own_actions and actions.dtype == self._own_actions.dtype

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._encode(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, State]:
        observation, reward, terminated, truncated, info = self.env.step(
            action if self._same_actions else self._decode(action)
        )
        return self._encode(observation), reward, terminated, truncated, info

    def _encode(self, observation: Any) -> np.ndarray:
        if self._same_shape:
            return np.asarray(observation, self._format.dtype)
        padded = np.zeros(self._format.shape, self._format.dtype)
        if self._first_state is not None:
            padded[int(observation) - self._first_state] = 1
        elif self._transposed:
            padded[: self._own_shape[0]] = np.transpose(observation, (2, 0, 1))
        else:
            padded[: self._own_shape[0]] = np.reshape(observation, self._own_shape)
        return padded

    def _decode(self, action: Any) -> Any:
        own: Any = self._own_actions
        if isinstance(own, Discrete):
            return int(own.start) + (int(action) if action < own.n else 0)
        action = np.asarray(action[: own.low.size], own.dtype).reshape(own.shape)
        # The agent only knows the common bounds, which may be wider than this env's.
        return action if flat_actions(own) == self.action_space else np.clip(action, own.low, own.high)
