"""From a task's config to a gymnasium env."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from clrl.common.errors import ConfigError, located, missing_extra, unknown
from clrl.common.imports import import_module, import_subclass
from clrl.envs import atari, wrappers
from clrl.envs.config import TaskConfig

_LEARNING_WRAPPERS = {
    "ClipReward": "the task's clip_rewards",
    "NormalizeReward": "agent.normalize_rewards",
    "NormalizeObservation": "agent.normalize_observations",
}


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build one task's env, here or in a worker process."""

    source: EnvSpec | str
    """A gymnasium spec, or the name of an Atari ROM."""
    kwargs: dict[str, Any]
    wrappers: tuple[tuple[type[gym.Wrapper], dict[str, Any]], ...]
    physics: dict[str, float]
    max_episode_steps: int | None

    @property
    def game(self) -> str | None:
        return self.source if isinstance(self.source, str) else None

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
        return isinstance(self.source, str) or "gymnasium.envs.mujoco" in str(self.source.entry_point)

    def build(self, render_mode: str | None = None) -> gym.Env:
        env: gym.Env
        limit = self.max_episode_steps
        if isinstance(self.source, str):
            env = atari.AtariGame(self.source, atari.AtariOptions.parse(self.kwargs, "kwargs"), render_mode)
        else:
            env = self._make(self.source, render_mode)
            limit = limit or self.source.max_episode_steps
        if limit is not None:
            env = gym.wrappers.TimeLimit(env, limit)
        for kind, kwargs in self.wrappers:
            env = kind(env, **kwargs)
        return env

    def _make(self, spec: EnvSpec, render_mode: str | None) -> gym.Env:
        kwargs = self.kwargs if render_mode is None else self.kwargs | {"render_mode": render_mode}
        bare = replace(spec, order_enforce=False, max_episode_steps=None)
        env = gym.make(bare, disable_env_checker=True, **kwargs)
        if spec.namespace == "MinAtar":
            env = wrappers.MinAtarGame(env)
        if self.physics or self.is_simulator:
            # Imported here because MuJoCo takes a while to load and picks its renderer on import.
            from clrl.envs.physics import LeanAnt, change_physics

            if self.physics:
                change_physics(env, self.physics)
            # A user's wrapper may read the `info` that the lean step leaves out.
            if LeanAnt.fits(env) and not self.wrappers:
                env = LeanAnt(env)
        return env


def make_recipe(config: TaskConfig, physics: Mapping[str, float]) -> Recipe:
    with located("env"):
        source = _find_source(config.env.strip())
    if physics and isinstance(source, str):
        raise ConfigError("physics: only a MuJoCo env has friction, gravity and mass to change")
    if "max_episode_steps" in config.kwargs:
        raise ConfigError("kwargs.max_episode_steps: set max_episode_steps on the task itself")
    with located("wrappers"):
        layers = tuple((_find_wrapper(wrapper.name), dict(wrapper.kwargs)) for wrapper in config.wrappers)
    return Recipe(source, dict(config.kwargs), layers, dict(physics), config.max_episode_steps)


def _find_source(name: str) -> EnvSpec | str:
    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    if env_id.startswith("MinAtar/"):
        _register_minatar()
    spec = _find_spec(env_id)
    if spec is not None and "ale_py" not in str(spec.entry_point):
        return spec
    if game := atari.find_game(env_id):
        return game
    if spec is not None:
        game = spec.kwargs["game"]
        raise ConfigError(f"{name!r} implies other preprocessing than clrl's. Write {game!r}, with any kwargs.")
    ids = [key for key, each in gym.registry.items() if "ale_py" not in str(each.entry_point) or "ALE/" in key]
    raise ConfigError(unknown("env or game", env_id, [*ids, *atari.games().values()]))


def _find_spec(env_id: str) -> EnvSpec | None:
    try:
        namespace, name, version = parse_env_id(env_id)
    except gym.error.Error:
        return None
    if version is None and (latest := find_highest_version(namespace, name)) is not None:
        env_id = f"{env_id}-v{latest}"
    return gym.registry.get(env_id)


def _register_minatar() -> None:
    try:
        import minatar.gym
    except ImportError:
        raise missing_extra("MinAtar", "minatar") from None
    if "MinAtar/Breakout-v0" not in gym.registry:
        minatar.gym.register_envs()


def _find_wrapper(name: str) -> type[gym.Wrapper]:
    if setting := _LEARNING_WRAPPERS.get(name.rpartition(":")[2]):
        raise ConfigError(f"{name} would also act during evaluation, and falsify the scores. Set {setting} instead.")
    if name in wrappers.NAMED:
        return wrappers.NAMED[name]
    if ":" not in name and name not in gym.wrappers.__all__:
        name_choices = [*wrappers.NAMED, *gym.wrappers.__all__]
        raise ConfigError(unknown("wrapper", name.removeprefix("gymnasium.wrappers."), name_choices))
    return import_subclass(name if ":" in name else f"gymnasium.wrappers:{name}", gym.Wrapper)
