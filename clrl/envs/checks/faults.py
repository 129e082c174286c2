"""Recognising what is wrong with an env, and saying so in its author's terms."""

import inspect
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError
from clrl.envs.spaces.observations import Part, Reading
from clrl.envs.suites.atari import AtariGame

_API = (
    "That is the old gym API. In gymnasium, reset(self, *, seed=None, options=None) returns (observation, info), "
    "and step(self, action) returns (observation, reward, terminated, truncated, info)."
)
# Photographs and renderings pass this somewhere. Codes for the objects of a grid seldom do.
_DIMMEST_PICTURE = 16


def with_place(error: BaseException) -> str:
    """An error with the line that raised it, since a message such as `KeyError: 0` says little alone."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    what = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return f"{what} (in {frame.name}, at line {frame.lineno} of {Path(frame.filename).name})"


def check_api(env: gym.Env, action: Any) -> None:
    """Refuses an env whose `reset` or `step` takes or returns what gym's did."""
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        raise ConfigError(f"its reset does not take seed and options. {_API}") from None
    first = env.reset(seed=0)
    if not (isinstance(first, tuple | list) and len(first) == 2):
        raise ConfigError(f"its reset returns no info beside the observation. {_API}")
    if len(env.step(action)) == 4:
        raise ConfigError(f"its step returns four values. {_API}")


class Checked(gym.Wrapper):
    """Refuses whatever `reset` and `step` return that training would misread, and keeps each part's largest value."""

    def __init__(self, env: gym.Env, reading: Reading) -> None:
        super().__init__(env)
        self._reading = reading
        self.largest = dict.fromkeys((part.path for part in reading.parts), 0.0)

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
        return observation, reward, terminated, truncated, info

    def _check_observation(self, observation: Any, call: str) -> None:
        for part in self._reading.parts:
            try:
                part.read(observation)
                value = part.value_in(observation).astype(np.float64)
            except (TypeError, ValueError) as error:
                raise ConfigError(f"after its {call}, {error}") from None
            if not (np.abs(value) <= np.finfo(np.float32).max).all():
                raise ConfigError(f"after its {call}, {part.name} holds NaN, or a number too large for float32")
            if part.is_bytes and (value != value.clip(0, 255).round()).any():
                raise ConfigError(f"after its {call}, {part.name} holds values that are not {part.space.dtype}")
            self.largest[part.path] = max(self.largest[part.path], float(np.abs(value).max(initial=0)))

    def score_warnings(self) -> Iterator[str]:
        """Where the default reading is probably not the one that the env's author meant."""
        for part in self._reading.parts:
            if isinstance(part.space, gym.spaces.Box):
                yield from _doubts(part, self._reading, self.largest[part.path])


def _doubts(part: Part, reading: Reading, largest: float) -> Iterator[str]:
    shape, config = part.space.shape, reading.config
    if config.layout == "auto" and len(shape) > 3:
        layout = "channels_last" if shape[-1] <= shape[-3] else "channels_first"
        yield (
            f"{part.name} has shape {shape}, and is flattened. If it is a stack of images, set the task's "
            f"observations.layout to {layout}, and a CNN reads their channels together."
        )
    if config.divide_by is not None or not part.is_image:
        return
    if part.divisor == 1 and largest > _DIMMEST_PICTURE:
        yield (
            f"{part.name} is an image of {part.space.dtype} with values up to {largest:.0f}, and only bytes are "
            "scaled. A network may not learn from it. Set the task's observations.divide_by, for example to 255."
        )
    if part.divisor == 255 and 0 < largest <= _DIMMEST_PICTURE:
        yield (
            f"{part.name} is divided by its bound of 255, but its values reached only {largest:.0f} in a trial. If "
            "they are codes rather than brightness, set the task's observations.divide_by, for example to "
            f"{largest:.0f}."
        )


def episode_findings(unwrapped: Any, terminated: bool) -> list[str]:
    """What went wrong in the present episode without raising an error."""
    if isinstance(unwrapped, AtariGame) and terminated and not unwrapped.ale.game_over():
        return [
            "a wrapper ends episodes before the game is over, so their returns cannot be compared with whole-game "
            "scores. To end the return at a lost life for learning only, set kwargs.terminal_on_life_loss."
        ]
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and isinstance(data := getattr(unwrapped, "data", None), mujoco.MjData):
        from clrl.envs.suites.mujoco import has_diverged

        if has_diverged(data):
            return [
                "the simulation was unstable, and MuJoCo silently put it back to its starting state. The returns "
                "mean little. Use a smaller timestep, softer actuators or milder physics."
            ]
    return []
