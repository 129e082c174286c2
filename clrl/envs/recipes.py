"""From what was asked for to a gymnasium env."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator, parse_env_id

from clrl.common.errors import ConfigError, located, unknown
from clrl.common.imports import import_module
from clrl.envs import wrappers
from clrl.envs.config import EnvConfig, Ramp, unpacked
from clrl.envs.datasets import tasks as datasets
from clrl.envs.global_rngs import Built, Generators
from clrl.envs.parameters import Tuned, as_arguments, derived_values, pinned
from clrl.envs.snapshots import layers
from clrl.envs.suites import atari, optional
from clrl.envs.user_vectors import OneCopy


@dataclass(frozen=True)
class Recipe:
    """A config with its names looked up and its values drawn: all that builds an env, here or in a worker process."""

    config: EnvConfig
    source: EnvSpec | str
    """A gymnasium spec, or the name of an Atari ROM."""
    wrappers: tuple[type[gym.Wrapper], ...]
    kwargs: dict[str, Any]
    """With the classes that were dealt, or the options that a game's id stands for."""
    physics: dict[str, float] = field(default_factory=dict)
    parameters: dict[str, float] = field(default_factory=dict)
    seed: int = 0
    """Decides the task's view, and whatever the constructor draws, such as a layout."""
    progress: float = 0.0
    """How far along its ramps the env is built."""
    derived: dict[str, np.ndarray] = field(default_factory=dict)
    """What the constructor derives from ramped parameters, along the ramp."""

    @cached_property
    def ramps(self) -> dict[str, Ramp]:
        asked, held = self.config.physics.by_name() | self.config.parameters, self.physics | self.parameters
        return {name: value for name, value in asked.items() if isinstance(value, Ramp) and name not in held}

    def values(self) -> dict[str, float]:
        """The physics and the parameters, with each ramp at its present value."""
        return self.physics | self.parameters | {name: ramp.at(self.progress) for name, ramp in self.ramps.items()}

    @property
    def time_limit(self) -> int | None:
        own = None if isinstance(self.source, str) else self.source.max_episode_steps
        return self.config.max_episode_steps or own

    @property
    def game(self) -> str | None:
        return self.source if isinstance(self.source, str) else None

    @property
    def dataset_name(self) -> str | None:
        source = self.source
        return (
            None if isinstance(source, str) or source.entry_point != datasets.ENTRY_POINT else source.kwargs["source"]
        )

    def dataset(self) -> datasets.Classification:
        assert self.dataset_name is not None
        return datasets.Classification(self.dataset_name, **unpacked(self.kwargs))

    @property
    def env_id(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.id

    @property
    def frame_stack(self) -> int:
        untouched = all(issubclass(kind, gym.ActionWrapper | gym.RewardWrapper) for kind in self.wrappers)
        return atari.FRAME_STACK if self.game and untouched else 1

    @property
    def is_simulator(self) -> bool:
        """Whether a step is slow enough to be worth a worker process."""
        return isinstance(self.source, str) or self._is_stock_mujoco or self.source.namespace == optional.META_WORLD

    @property
    def _is_stock_mujoco(self) -> bool:
        return not isinstance(self.source, str) and "gymnasium.envs.mujoco" in str(self.source.entry_point)

    def with_derived_values(self) -> Self:
        if not (self.ramps.keys() & self._pins().keys()):
            return self
        return replace(self, derived=derived_values(lambda at: replace(self, progress=at).build_bare(), self._pins()))

    def _pins(self) -> dict[str, float]:
        names = self.config.parameters if self.config.wants("derived_values") else ()
        return {name: value for name, value in self.values().items() if name in names}

    def _constructor(self) -> Any:
        entry = None if isinstance(self.source, str) else self.source.entry_point or self.source.vector_entry_point
        return load_env_creator(entry) if isinstance(entry, str) else entry

    def _constructed(self, make: Callable[[], Built], generators: Generators | None) -> Built:
        # What its module draws on import would otherwise set a process's first copy apart from the rest.
        self._constructor()
        with pinned(self._pins()), optional.quiet_loading():
            return (generators or Generators(self.seed)).build(make)

    def build(self, render_mode: str | None = None, generators: Generators | None = None) -> gym.Env:
        """`generators`, which must come from the recipe's seed, go on to seed the env's episodes."""

        def make() -> tuple[gym.Env, Callable[[float], None] | None]:
            env, move_physics = self._with_physics(self._make(render_mode))
            if not (isinstance(self.source, str) or self.config.vector):
                env = optional.adapted(env, self.source, bool(self.ramps))
            return self._wrapped(env), move_physics

        env, move_physics = self._constructed(make, generators)
        if not (self.parameters or self.ramps):
            return env
        parameters = {name: (self.parameters | self.ramps)[name] for name in self.config.parameters}
        return Tuned(env, parameters, self.derived, move_physics, self.progress)

    def build_bare(self) -> gym.Env:
        """The env as its author wrote it."""
        return self._constructed(lambda: self._make(None), None)

    def build_vector(self, size: int, generators: Generators | None = None) -> gym.vector.VectorEnv:
        envs = self._constructed(lambda: self._make_vector(size, unpacked(self.kwargs)), generators)
        self._lift_limits(list(layers(envs)), self.config.max_episode_steps)
        return envs

    def _make(self, render_mode: str | None) -> gym.Env:
        if isinstance(self.source, str):
            return atari.AtariGame(self.source, atari.AtariOptions.parse(self.kwargs, "kwargs"), render_mode)
        kwargs: dict[str, Any] = unpacked(self.kwargs) | ({} if render_mode is None else {"render_mode": render_mode})
        if self.config.vector:
            return OneCopy(self._make_vector(1, kwargs))
        constructor = self._constructor()
        kwargs = wrappers.with_tuples(constructor, kwargs) | as_arguments(constructor, self._pins())
        bare = replace(self.source, order_enforce=False, max_episode_steps=None)
        return gym.make(bare, disable_env_checker=True, **kwargs)

    def _make_vector(self, size: int, kwargs: dict[str, Any]) -> gym.vector.VectorEnv:
        assert isinstance(self.source, EnvSpec)
        # An id's own limit is an argument of its vector entry point.
        limit = self.source.max_episode_steps and self.time_limit
        envs = gym.make_vec(replace(self.source, max_episode_steps=limit), size, **kwargs)
        if envs.num_envs != size:
            raise ConfigError(f"it was asked for num_envs={size}, and holds {envs.num_envs} envs")
        return envs

    def _with_physics(self, env: gym.Env) -> tuple[gym.Env, Callable[[float], None] | None]:
        """Also gives a function that moves any ramped physics."""
        names = self.config.physics.by_name().keys()
        if not (names or self._is_stock_mujoco):
            return env, None
        # Imported here because MuJoCo takes a while to load and picks its renderer on import.
        from clrl.envs.suites.mujoco import LeanAnt, Physics

        physics = Physics(env, names, self.physics, self.ramps) if names else None
        # A user's wrapper may read the `info` that the lean step leaves out, and a parameter may undo its fit.
        is_lean = LeanAnt.fits(env) and not (self.wrappers or self.config.parameters)
        return LeanAnt(env) if is_lean else env, physics.move_to if physics and names & self.ramps.keys() else None

    def _wrapped(self, env: gym.Env) -> gym.Env:
        self._lift_limits(list(layers(env)), self.config.max_episode_steps)
        if self.time_limit is not None:
            env = gym.wrappers.TimeLimit(env, self.time_limit)
        for kind, config in zip(self.wrappers, self.config.wrappers, strict=True):
            inside = list(layers(env))
            env = wrappers.wrap(env, kind, unpacked(config.kwargs))
            if isinstance(env, gym.wrappers.TimeLimit) and self.config.wants("longer_limits"):
                if env._max_episode_steps > (self.config.max_episode_steps or sys.maxsize):
                    raise ConfigError("wrappers: the task's max_episode_steps ends episodes before this time limit")
                self._lift_limits(inside, None if self.config.max_episode_steps else env._max_episode_steps)
        return env

    def _lift_limits(self, inside: list[Any], limit: int | None) -> None:
        """A time limit that the task gives replaces those within it, which could otherwise only be shortened."""
        if limit is None or not self.config.wants("longer_limits"):
            return
        for layer in inside:
            if isinstance(layer, gym.wrappers.TimeLimit):
                layer._max_episode_steps = sys.maxsize
            elif isinstance(layer, gym.vector.AsyncVectorEnv):
                layer.set_attr("_max_episode_steps", sys.maxsize)
            elif optional.is_minigrid(layer.unwrapped):
                # Its reward falls to 0.1 over its own limit, so that must be the real one.
                layer.unwrapped.max_steps = max(layer.unwrapped.max_steps, limit)


def make_recipe(config: EnvConfig) -> Recipe:
    """Its values are yet to be drawn."""
    with located("env"):
        source, implied = _find_source(config.env.strip(), config.vector)
    with located("wrappers"):
        kinds = tuple(wrappers.find_wrapper(wrapper.name) for wrapper in config.wrappers)
    frames = 4 * (config.max_episode_steps or 0)
    if isinstance(source, str) and frames > atari.MOST_FRAMES and config.wants("longer_limits"):
        implied["max_num_frames_per_episode"] = frames
    recipe = Recipe(config, source, kinds, implied | config.kwargs)
    for key in ("vector", "reset_options") if recipe.game or recipe.dataset_name else ():
        if getattr(config, key):
            raise ConfigError(f"{key}: does not apply to {'an Atari game' if recipe.game else 'a data set'}")
    return recipe


def _find_source(name: str, is_vector: bool) -> tuple[EnvSpec | str, dict[str, Any]]:
    """Also gives the kwargs that the name stands for."""
    module, _, env_id = name.rpartition(":")
    function = getattr(import_module(module), env_id, None) if module else None
    optional.register_suite(env_id)
    spec = _find_spec(env_id)
    if is_vector and spec is None and callable(function):
        if "num_envs" not in inspect.signature(function).parameters:
            raise ConfigError(f"with vector: true, {name!r} must take the argument num_envs")
        return EnvSpec(env_id, vector_entry_point=function), {}
    if spec is not None and "ale_py" not in str(spec.entry_point):
        if spec.entry_point is None and not is_vector:
            raise ConfigError(f"{name!r} is registered as a vector env alone. Add vector: true.")
        return spec, {}
    if game := atari.read_id(env_id):
        return game
    if spec is None and (dataset := datasets.find_dataset(name)):
        return dataset, {}
    ids = [key for key, each in gym.registry.items() if "ale_py" not in str(each.entry_point) or "ALE/" in key]
    advice = " For a function that makes a vector env, add vector: true." if inspect.isfunction(function) else ""
    raise ConfigError(unknown("env or game", env_id, [*ids, *atari.games().values(), "mnist"]) + advice)


def _find_spec(env_id: str) -> EnvSpec | None:
    try:
        namespace, name, version = parse_env_id(env_id)
    except gym.error.Error:
        return None
    if version is None and (latest := find_highest_version(namespace, name)) is not None:
        env_id = f"{env_id}-v{latest}"
    return gym.registry.get(env_id)
