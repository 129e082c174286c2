"""Recognising what is wrong with an env, and saying so in its author's terms."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError
from clrl.envs.snapshots import innermost
from clrl.envs.spaces.observations import ObservationReader, Part, Path
from clrl.envs.suites.atari import AtariGame
from clrl.envs.suites.optional import is_minigrid

_API = (
    "That is the old gym API. In gymnasium, reset(self, *, seed=None, options=None) returns (observation, info), "
    "and step(self, action) returns (observation, reward, terminated, truncated, info)."
)
# Photographs and renderings pass this somewhere. Codes for the objects of a grid seldom do.
_DIMMEST_PICTURE = 16
_BRIGHTEST_PICTURE = 2**16
_LARGEST_MINIGRID_CODE = 10.0


def old_api_in(env: gym.Env) -> str | None:
    """What its `reset` or `step` takes or returns as gym's did, if anything."""
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        return f"its reset does not take seed and options. {_API}"
    first = env.reset(seed=0)
    if not (isinstance(first, tuple | list) and len(first) == 2):
        return f"its reset returns no info beside the observation. {_API}"
    return f"its step returns four values. {_API}" if len(env.step(env.action_space.sample())) == 4 else None


class Checked(gym.Wrapper):
    """Refuses whatever `reset` and `step` return that training would misread, and keeps each part's largest value."""

    def __init__(self, env: gym.Env, reader: ObservationReader) -> None:
        super().__init__(env)
        self._reader = reader
        self._largest = dict.fromkeys((part.path for part in reader.parts), 0.0)
        self.unread: dict[Path, set[str]] = {path: set() for path in reader.dropped}
        """The values of each entry that a network cannot read."""
        self._sizes: list[np.ndarray] = []
        self._rewards: list[float] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        first = self.env.reset(seed=seed, options=options)
        if not (isinstance(first, tuple | list) and len(first) == 2):
            raise TypeError("reset must return (observation, info)")
        self._check_observation(first[0], "reset")
        return first

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._check_observation(observation, "step")
        for name, value in (("reward", reward), ("terminated", terminated), ("truncated", truncated)):
            try:
                is_number = not isinstance(value, str) and np.isfinite(float(value))
            except (TypeError, ValueError):
                is_number = value is None and name != "reward"
            if not is_number:
                wanted = "one finite number" if name == "reward" else "True or False"
                raise ConfigError(f"its step returns {value!r:.80} as {name}, which must be {wanted}")
        if info and not isinstance(info, dict):
            raise ConfigError(f"its step returns {info!r:.80} as info, which must be a dict")
        self._rewards += [abs(float(reward))] if reward else []
        return observation, reward, terminated, truncated, info

    def _check_observation(self, observation: Any, call: str) -> None:
        for part in self._reader.parts:
            try:
                part.read(observation)
                value = part.value_in(observation).astype(np.float64)
            except (TypeError, ValueError) as error:
                raise ConfigError(f"after its {call}, {error}") from None
            if not (np.abs(value) <= np.finfo(np.float32).max).all():
                raise ConfigError(f"after its {call}, {part.name} holds NaN, or a number too large for float32")
            if part.is_bytes and (value != value.clip(0, 255).round()).any():
                raise ConfigError(f"after its {call}, {part.name} holds values that are not {part.space.dtype}")
            self._largest[part.path] = max(self._largest[part.path], float(np.abs(value).max(initial=0)))
        if not any(part.is_image for part in self._reader.parts):
            self._sizes.append(np.abs(self._reader.read(observation)))
        for path, values in self.unread.items():
            with suppress(LookupError):
                values.add(repr(reduce(getitem, path, observation)))

    def extreme_input(self) -> float | None:
        """The size of a vector's entries, if it lies too far from 1 for a network to learn from them."""
        if not self._sizes:
            return None
        least, largest = np.min(self._sizes, 0), np.max(self._sizes)
        return float(largest) if least.max() > 255 or least.min() > 50 or 0 < largest < 0.005 else None

    def typical_reward(self) -> float | None:
        """The median size of those that were not 0."""
        return float(np.median(self._rewards)) if self._rewards else None

    def image_divisors(self) -> dict[Path, float]:
        """For the images that the usual rule would scale wrongly, where the right scale is known."""
        divisors = {}
        for part in self._images():
            largest, bound = self._largest[part.path], float(part.space.high.max())
            if _is_dim(part, largest) and is_minigrid(innermost(self)):
                divisors[part.path] = _LARGEST_MINIGRID_CODE if largest > 1 else 1.0
            elif not part.is_bytes and _DIMMEST_PICTURE < bound <= _BRIGHTEST_PICTURE and not 0 < largest <= 1:
                divisors[part.path] = bound
        return divisors

    def check_images(self, divisors: Mapping[Path, float]) -> None:
        """Refuses an image whose scale can only be guessed, since a network may not learn from a wrong one."""
        for part in (part for part in self._images() if part.path not in divisors):
            largest = self._largest[part.path]
            if _is_dim(part, largest):
                raise ConfigError(
                    f"{part.name} is declared as bytes up to 255, and reached only {largest:.0f} in a trial. Set the "
                    "task's observations.divide_by to the largest code if they are codes, or to 255 for a dark picture."
                )
            if part.divisor == 1 and largest > _DIMMEST_PICTURE:
                raise ConfigError(
                    f"{part.name} is an image of {part.space.dtype} that reached {largest:.0f} in a trial, and has no "
                    "bound to scale it by. Set the task's observations.divide_by, to 255 for example, or to 1."
                )

    def _images(self) -> list[Part]:
        return [part for part in self._reader.parts if part.is_image and self._reader.config.divide_by is None]


def _is_dim(part: Part, largest: float) -> bool:
    return part.is_bytes and part.divisor == 255 and 0 < largest <= _DIMMEST_PICTURE


def check_episode(unwrapped: Any, terminated: bool) -> None:
    """Refuses what went wrong in the present episode without raising an error."""
    if isinstance(unwrapped, AtariGame):
        if terminated and not unwrapped.ale.game_over():
            raise ConfigError(
                "a wrapper ends episodes before the game is over, so a part of a game would be scored as a whole one. "
                "To end the return at a lost life for learning only, set kwargs.terminal_on_life_loss instead."
            )
    elif "mujoco" in sys.modules:
        from clrl.envs.suites.mujoco import has_diverged

        if has_diverged(unwrapped):
            raise ConfigError(
                "the simulation was unstable, and MuJoCo silently put it back to its starting state, so its returns "
                "mean nothing. Use a smaller timestep, softer actuators or milder physics."
            )
