"""From a task's config to a gymnasium env."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from clrl.common.errors import ConfigError, located, unknown
from clrl.common.imports import import_module
from clrl.envs import wrappers
from clrl.envs.datasets import tasks as datasets
from clrl.envs.suites import atari, optional
from clrl.tasks.config import Ramp, TaskConfig
from clrl.tasks.parameters import Tuned, value_at


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build one task's env, here or in a worker process."""

    source: EnvSpec | str
    """A gymnasium spec, or the name of an Atari ROM."""
    kwargs: dict[str, Any]
    wrappers: tuple[tuple[type[gym.Wrapper], dict[str, Any]], ...]
    physics: dict[str, float]
    max_episode_steps: int | None
    parameters: dict[str, float] = field(default_factory=dict)
    physics_ramps: dict[str, Ramp] = field(default_factory=dict)
    parameter_ramps: dict[str, Ramp] = field(default_factory=dict)
    progress: float = 0.0
    """How far along its ramps the env is built."""

    @property
    def ramps(self) -> dict[str, Ramp]:
        return self.physics_ramps | self.parameter_ramps

    def values(self) -> dict[str, float]:
        """The physics and the parameters, with each ramp at its present value."""
        ramped = {name: value_at(ramp, self.progress) for name, ramp in self.ramps.items()}
        return self.physics | self.parameters | ramped

    @property
    def time_limit(self) -> int | None:
        return self.max_episode_steps or (None if isinstance(self.source, str) else self.source.max_episode_steps)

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
        return datasets.Classification(self.dataset_name, **self.kwargs)

    @property
    def env_id(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.id

    @property
    def frame_stack(self) -> int:
        untouched = all(issubclass(kind, gym.ActionWrapper | gym.RewardWrapper) for kind, _ in self.wrappers)
        return atari.FRAME_STACK if self.game and untouched else 1

    @property
    def is_simulator(self) -> bool:
        """Whether a step is slow enough to be worth a worker process."""
        return isinstance(self.source, str) or self._is_stock_mujoco or self.source.namespace == optional.META_WORLD

    @property
    def _is_stock_mujoco(self) -> bool:
        return not isinstance(self.source, str) and "gymnasium.envs.mujoco" in str(self.source.entry_point)

    def build(self, render_mode: str | None = None) -> gym.Env:
        env = self.build_bare(render_mode)
        if self.physics or self._is_stock_mujoco:
            # Imported here because MuJoCo takes a while to load and picks its renderer on import.
            from clrl.envs.suites.mujoco import LeanAnt, Physics

            if self.physics:
                Physics(env).change(self.physics)
            # A user's wrapper may read the `info` that the lean step leaves out, and a parameter may undo its fit.
            if LeanAnt.fits(env) and not (self.wrappers or self.parameters or self.parameter_ramps):
                env = LeanAnt(env)
        if not isinstance(self.source, str):
            env = optional.adapted(env, self.source, bool(self.ramps))
        if self.time_limit is not None:
            env = gym.wrappers.TimeLimit(env, self.time_limit)
        for kind, kwargs in self.wrappers:
            env = wrappers.wrap(env, kind, kwargs)
        if self.parameters or self.ramps:
            env = Tuned(env, self.parameters | self.parameter_ramps, self.physics_ramps, self.progress)
        return env

    def build_bare(self, render_mode: str | None = None) -> gym.Env:
        """The env as its author wrote it."""
        if isinstance(self.source, str):
            return atari.AtariGame(self.source, atari.AtariOptions.parse(self.kwargs, "kwargs"), render_mode)
        kwargs = self.kwargs if render_mode is None else self.kwargs | {"render_mode": render_mode}
        bare = replace(self.source, order_enforce=False, max_episode_steps=None)
        return gym.make(bare, disable_env_checker=True, **kwargs)


def make_recipe(
    config: TaskConfig, physics: Mapping[str, float], parameters: Mapping[str, float] | None = None
) -> Recipe:
    """`physics` and `parameters` are the values that were drawn for this task."""
    with located("env"):
        source = _find_source(config.env.strip())
    if "max_episode_steps" in config.kwargs:
        raise ConfigError("kwargs.max_episode_steps: set max_episode_steps on the task itself")
    with located("wrappers"):
        layers = tuple((wrappers.find_wrapper(wrapper.name), dict(wrapper.kwargs)) for wrapper in config.wrappers)
    physics_ramps, parameter_ramps = (
        {name: value for name, value in values if isinstance(value, Ramp)}
        for values in (config.physics, config.parameters.items())
    )
    kwargs, limit, parameters = dict(config.kwargs), config.max_episode_steps, dict(parameters or {})
    return Recipe(source, kwargs, layers, dict(physics), limit, parameters, physics_ramps, parameter_ramps)


def _find_source(name: str) -> EnvSpec | str:
    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    optional.register_suite(env_id)
    spec = _find_spec(env_id)
    if spec is not None and "ale_py" not in str(spec.entry_point):
        return spec
    if game := atari.find_game(env_id):
        return game
    if (stem := env_id.partition("-ram")[0]) != env_id and (game := atari.find_game(stem)):
        raise ConfigError(f"for {name!r}, write {game!r} with kwargs: {{obs_type: ram}}")
    if spec is None and (dataset := datasets.find_dataset(name)):
        return dataset
    if spec is not None:
        game = spec.kwargs["game"]
        raise ConfigError(f"{name!r} implies other preprocessing than clrl's. Write {game!r}, with any kwargs.")
    ids = [key for key, each in gym.registry.items() if "ale_py" not in str(each.entry_point) or "ALE/" in key]
    raise ConfigError(unknown("env or game", env_id, [*ids, *atari.games().values(), "mnist"]))


def _find_spec(env_id: str) -> EnvSpec | None:
    try:
        namespace, name, version = parse_env_id(env_id)
    except gym.error.Error:
        return None
    if version is None and (latest := find_highest_version(namespace, name)) is not None:
        env_id = f"{env_id}-v{latest}"
    return gym.registry.get(env_id)
