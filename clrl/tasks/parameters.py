"""Values that differ between tasks, or that drift during a visit."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym

from clrl.common.errors import ConfigError, unknown
from clrl.common.seeding import stream
from clrl.common.state import State
from clrl.tasks.config import Draw, Ramp


def draw_values(values: Iterable[tuple[str, object]], seed: int, *place: object) -> dict[str, float]:
    """A number for each range among `values`, from the stream of that `place` in the sequence."""
    drawn = {}
    for name, draw in values:
        if not isinstance(draw, Draw):
            continue
        if draw.low == draw.high:
            drawn[name] = draw.low
        elif draw.log:
            drawn[name] = math.exp(stream(seed, *place, name).uniform(math.log(draw.low), math.log(draw.high)))
        else:
            drawn[name] = stream(seed, *place, name).uniform(draw.low, draw.high)
    return drawn


def value_at(value: float | Ramp, progress: float) -> float:
    if not isinstance(value, Ramp):
        return value
    start, end = value.ends
    if value.log and start != end:
        return start ** (1 - progress) * end**progress
    return (1 - progress) * start + progress * end


class Tuned(gym.Wrapper):
    """Holds an env's attributes, and its physics that ramp, at their values for a point of the visit."""

    def __init__(
        self, env: gym.Env, parameters: Mapping[str, float | Ramp], physics: Mapping[str, Ramp], progress: float
    ) -> None:
        super().__init__(env)
        for name in parameters:
            # A misspelt name would become a new attribute that nothing reads.
            if not env.has_wrapper_attr(name) or callable(env.get_wrapper_attr(name)):
                numbers = [key for key, value in vars(env.unwrapped).items() if type(value) in (int, float)]
                owner = type(env.unwrapped).__name__
                raise ConfigError(f"parameters: {unknown(f'attribute of {owner}', name, numbers)}")
        self._parameters, self._ramps = parameters, physics
        if physics:
            # Imported here because MuJoCo takes a while to load and picks its renderer on import.
            from clrl.envs.suites.mujoco import Physics

            self._physics = Physics(env)
        self.move_to(progress)

    def move_to(self, progress: float) -> None:
        self._progress = progress
        for name, value in self._parameters.items():
            self.env.set_wrapper_attr(name, value_at(value, progress))
        if self._ramps:
            self._physics.change({name: value_at(ramp, progress) for name, ramp in self._ramps.items()})

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        first = self.env.reset(seed=seed, options=options)
        # The env's own reset may have put its default back.
        self.move_to(self._progress)
        return first
