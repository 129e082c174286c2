"""Setting an env's attributes, so that what its constructor derives from them follows."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from numbers import Integral, Real
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError, unknown
from clrl.common.state import State
from clrl.envs.config import Ramp

KNOTS = 101
"""A derived value is found at this many points of a ramp, and moves in a straight line between them."""


def _typed_like(old: object, value: float) -> float:
    """A config's numbers are floats, and an env may count with one."""
    return int(value) if isinstance(old, Integral) and float(value).is_integer() else value


def as_arguments(constructor: Callable[..., Any], values: Mapping[str, float]) -> dict[str, float]:
    """The values that the constructor takes by the same name. A whole one is an int, unless it asks for a float."""
    taken = inspect.signature(constructor).parameters
    examples = {
        name: 0.0 if "float" in f"{each.annotation} {type(each.default)}" else 0 for name, each in taken.items()
    }
    return {name: _typed_like(examples[name], value) for name, value in values.items() if name in taken}


@contextmanager
def pinned(values: Mapping[str, float]) -> Iterator[None]:
    """Inside, an env or a wrapper that reads one of these numbers of its own gets the value that is given here.

    A constructor such as CartPole's assigns its constants and derives others in one go, and a factory function hides
    the class. So the base class is the only place to step in.
    """

    def read(env: gym.Env, name: str) -> Any:
        own = object.__getattribute__(env, name)
        return _typed_like(own, values[name]) if name in values and isinstance(own, Real) else own

    if not values:
        yield
        return
    gym.Env.__getattribute__ = read  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        del gym.Env.__getattribute__


def derived_values(build_at: Callable[[float], gym.Env], given: Mapping[str, object]) -> dict[str, np.ndarray]:
    """The floats that a constructor derives from ramped attributes, at each knot."""

    def floats(progress: float) -> State:
        with closing(build_at(progress)) as env:
            numeric = (each for each in vars(env.unwrapped).items() if isinstance(each[1], Real | np.ndarray))
            return {name: np.copy(value) for name, value in numeric if np.asarray(value).dtype.kind == "f"}

    first, again, last = floats(0.0), floats(0.0), floats(1.0)
    names = [
        name
        for name in first.keys() & last.keys() - given.keys()
        if np.array_equal(first[name], again[name]) and first[name].shape == last[name].shape
        if not np.array_equal(first[name], last[name])
    ]
    knots = [floats(progress) for progress in np.linspace(0, 1, KNOTS).tolist()] if names else []
    return {name: np.array([knot[name] for knot in knots]) for name in names}


class Tuned(gym.Wrapper):
    """Holds an env's attributes, and its physics that ramp, at their values for a point of the visit."""

    def __init__(
        self,
        env: gym.Env,
        parameters: Mapping[str, float | Ramp],
        derived: Mapping[str, np.ndarray],
        move_physics: Callable[[float], None] | None,
        progress: float,
    ) -> None:
        super().__init__(env)
        for name in parameters:
            # A misspelt name would become a new attribute that nothing reads.
            if not env.has_wrapper_attr(name) or callable(env.get_wrapper_attr(name)):
                numbers = [key for key, value in vars(env.unwrapped).items() if type(value) in (int, float)]
                owner = type(env.unwrapped).__name__
                raise ConfigError(f"parameters: {unknown(f'attribute of {owner}', name, numbers)}")
        self._parameters, self._derived, self._move_physics = parameters, derived, move_physics
        self._defaults = {name: env.get_wrapper_attr(name) for name in parameters}
        self._last_derived = {name: np.copy(getattr(env.unwrapped, name)) for name in derived}
        self.move_to(progress)

    def move_to(self, progress: float) -> None:
        self._progress = progress
        for name, value in self._parameters.items():
            now = value.at(progress) if isinstance(value, Ramp) else _typed_like(self._defaults[name], value)
            self.env.set_wrapper_attr(name, now)
        knot = min(int(progress * (KNOTS - 1)), KNOTS - 2)
        share = progress * (KNOTS - 1) - knot
        for name, knots in self._derived.items():
            # One that the env has changed since is its state, and only started from the parameter.
            if np.array_equal(getattr(self.unwrapped, name), self._last_derived[name]):
                self._last_derived[name] = (1 - share) * knots[knot] + share * knots[knot + 1]
                setattr(self.unwrapped, name, self._last_derived[name].copy())
        if self._move_physics is not None:
            self._move_physics(progress)

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        first = self.env.reset(seed=seed, options=options)
        # The env's own reset may have put its default back.
        self.move_to(self._progress)
        return first
