"""Whether physics and parameters act. Tasks that differ only in an idle value are one task, and show no forgetting."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from types import CodeType

import numpy as np

from clrl.common.errors import ConfigError
from clrl.envs.checks.player import RandomPlayer, are_alike
from clrl.envs.checks.watchdog import Watchdog
from clrl.envs.config import SCALE
from clrl.envs.recipes import Recipe
from clrl.envs.snapshots import layers

# Most values act at once, and a friction only when things have come to touch.
_STEPS = (16, 1000)
_ESCAPE = "If it does matter later in an episode, give the task without: [checks]."


def check_effects(recipe: Recipe, first: RandomPlayer, watchdog: Watchdog) -> None:
    """`first` has played the env as it is."""

    def trace(changed: Recipe, steps: int) -> list[np.ndarray]:
        # A value that nobody asked for may make the simulation unstable, which is an effect.
        unchecked = changed.config.model_copy(update={"without": [*changed.config.without, "checks"]})
        with RandomPlayer(replace(changed, config=unchecked), watchdog) as player:
            return player.restart().play(steps).trace

    for name in recipe.config.parameters:
        if len(owners := [type(layer).__name__ for layer in layers(first.raw) if name in vars(layer)]) > 1:
            raise ConfigError(f"parameters.{name} could mean that of {' or of '.join(owners)}. Rename one of them.")
    for key, one, other in _contrasts(recipe, first):
        if all(are_alike(trace(one, steps), trace(other, steps)) for steps in _STEPS):
            raise ConfigError(
                f"{key} has no effect: with two different values, {_STEPS[-1]:,} random steps gave the same "
                f"observations and rewards. {_ESCAPE}"
            )
    if names := sorted(recipe.ramps.keys() & recipe.config.parameters.keys()):
        with RandomPlayer(recipe.with_derived_values(), watchdog) as moved:
            moved.raw.get_wrapper_attr("move_to")(1.0)
            moved.restart().play(_STEPS[0])
        built, again = (trace(replace(recipe, progress=1.0), _STEPS[0]) for _ in range(2))
        if are_alike(built, again) and not are_alike(moved.trace, built):
            raise ConfigError(
                f"parameters: {', '.join(names)} cannot ramp, since the constructor builds something from it that does "
                "not follow. Make it a property that keeps the rest in step. To leave the rest as the env's default "
                "makes it, give the task without: [derived_values]."
            )


def _contrasts(recipe: Recipe, first: RandomPlayer) -> Iterator[tuple[str, Recipe, Recipe]]:
    """For each value, two recipes that differ only in it."""
    for name, value in recipe.config.physics.by_name().items():
        low, high = value.ends
        if low == high:
            low, high = (1.0, 2.0 if low == 1 else low) if name.startswith(SCALE) else (low / 4, low * 4)
        one, other = (replace(recipe, physics=recipe.physics | {name: end}) for end in (low, high))
        yield f"physics.{name}", one, other
    # Random play seldom reaches a goal or a threshold, so a parameter that the env's code reads is taken to act.
    read = {name for layer in layers(first.raw) for name in _names_in_play(type(layer))}
    for name, value in recipe.config.parameters.items():
        if name in read:
            continue
        one, other = (replace(recipe, parameters=recipe.parameters | {name: end}, derived={}) for end in value.ends)
        if value.ends[0] == value.ends[1]:
            # A user's env may refuse any value but the user's and its own.
            other = _at_default(one, name)
            with other.build() as env:
                if np.array_equal(env.get_wrapper_attr(name), value.ends[0]):
                    continue
        yield f"parameters.{name}", one, other


def _at_default(recipe: Recipe, name: str) -> Recipe:
    asked = {key: value for key, value in recipe.config.parameters.items() if key != name}
    drawn = {key: value for key, value in recipe.parameters.items() if key != name}
    return replace(recipe, config=recipe.config.model_copy(update={"parameters": asked}), parameters=drawn)


def _names_in_play(kind: type) -> Iterator[str]:
    """The attributes that a class's methods name, apart from those that build or draw it."""
    methods = inspect.getmembers(kind, inspect.isfunction)
    codes = [method.__code__ for name, method in methods if name != "__init__" and "render" not in name]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield from code.co_names
