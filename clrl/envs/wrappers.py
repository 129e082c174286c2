"""Wrappers that a sequence file can name, and those that it must not."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError, unknown
from clrl.common.imports import import_subclass
from clrl.common.state import State
from clrl.envs.errors import with_place
from clrl.envs.suites.atari import AtariGame


class SelectActions(gym.ActionWrapper):
    """A discrete action space made of the listed actions of the env, discrete or continuous."""

    def __init__(self, env: gym.Env, actions: Sequence[Any]) -> None:
        super().__init__(env)
        self._actions = [np.asarray(action, env.action_space.dtype)[()] for action in actions]
        for given, action in zip(actions, self._actions, strict=True):
            if not env.action_space.contains(action):
                raise ValueError(f"{given} is not in {env.action_space}")
        self.action_space = gym.spaces.Discrete(len(actions))

    def action(self, action: int) -> Any:
        return self._actions[action]

    def select(self, mask: Any) -> np.ndarray:
        """The env's mask of legal actions, for the listed ones."""
        return np.asarray(mask)[np.asarray(self._actions) - self.env.action_space.start]  # type: ignore[attr-defined]


class ArrangeObservation(gym.ObservationWrapper):
    """Picks the entries of a vector in the given `order`, then multiplies each by its `scale`."""

    def __init__(self, env: gym.Env, order: Sequence[int] | None = None, scale: Sequence[float] | None = None) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
            raise ValueError(f"needs a vector observation, not {space}")
        self._order = np.arange(space.shape[0]) if order is None else np.asarray(order)
        self._scale = np.ones(len(self._order)) if scale is None else np.asarray(scale, np.float64)
        if self._scale.shape != self._order.shape:
            raise ValueError(f"scale needs {len(self._order)} entries, not {len(self._scale)}")
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._order.shape, np.float32)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return (observation[..., self._order] * self._scale).astype(np.float32)


_NAMED = {"SelectActions": SelectActions, "ArrangeObservation": ArrangeObservation}
_LIBRARIES = ("gymnasium", "stable_baselines3")
# These belong to learning. In a task they would also act during evaluation.
_FALSIFYING = {
    "ClipReward": "the task's clip_rewards",
    "ClipRewardEnv": "the task's clip_rewards",
    "NormalizeReward": "agent.normalize_rewards",
    "NormalizeObservation": "agent.normalize_observations",
    "VecNormalize": "agent.normalize_observations and agent.normalize_rewards",
    "EpisodicLifeEnv": "the game's kwargs.terminal_on_life_loss",
}
_NOT_FOR_ONE_ENV = {
    "VecFrameStack": "A game already stacks four frames. For another env, use FrameStackObservation.",
    "VecTransposeImage": "clrl puts channels first by itself. The task's observations.layout overrules it.",
}
# What these do, a game's own kwargs do.
_GAME_OPTIONS = {
    "AtariWrapper": "kwargs.terminal_on_life_loss and kwargs.fire_reset",
    "AtariPreprocessing": "kwargs.frameskip and kwargs.screen_size",
    "FireResetEnv": "kwargs.fire_reset",
    "NoopResetEnv": "kwargs.noop_max",
    "StickyActionEnv": "kwargs.repeat_action_probability",
    "WarpFrame": "kwargs.screen_size",
}


def find_wrapper(name: str) -> type[gym.Wrapper]:
    if name in _NAMED:
        return _NAMED[name]
    module, _, last = name.replace(":", ".").rpartition(".")
    if module.partition(".")[0] in ("", *_LIBRARIES):
        _refuse_by_name(last)
        if last in _NOT_FOR_ONE_ENV:
            raise ConfigError(f"{name} wraps a vector of envs. {_NOT_FOR_ONE_ENV[last]}")
    if ":" in name:
        kind = import_subclass(name, gym.Wrapper)
    elif name in gym.wrappers.__all__:
        kind = import_subclass(f"gymnasium.wrappers:{name}", gym.Wrapper)
    elif module and module != "gymnasium.wrappers":
        raise ConfigError(f"unknown wrapper {name!r}. A colon comes before a class: write '{module}:{last}'.")
    else:
        raise ConfigError(unknown("wrapper", last, [*_NAMED, *gym.wrappers.__all__]))
    refuse_falsifying(kind)
    return kind


def refuse_falsifying(kind: type) -> None:
    for parent in kind.__mro__:
        if parent.__module__.startswith(_LIBRARIES):
            _refuse_by_name(parent.__name__)


def _refuse_by_name(name: str) -> None:
    if setting := _FALSIFYING.get(name):
        raise ConfigError(f"{name} would also act during evaluation, and falsify the scores. Set {setting} instead.")


def with_tuples(function: Callable[..., Any], kwargs: State) -> State:
    """YAML has no tuples, so a list becomes one where the function's annotation or its default asks for that."""
    wanted = {
        name
        for name, each in inspect.signature(function).parameters.items()
        if isinstance(each.default, tuple) or "tuple" in str(each.annotation).lower()
        if "list" not in str(each.annotation).lower()
    }
    return {key: tuple(value) if key in wanted and isinstance(value, list) else value for key, value in kwargs.items()}


def wrap(env: gym.Env, kind: type[gym.Wrapper], kwargs: State) -> gym.Env:
    options = _GAME_OPTIONS.get(kind.__name__)
    if options and kind.__module__.startswith(_LIBRARIES) and isinstance(env.unwrapped, AtariGame):
        raise ConfigError(f"wrappers: a game is already preprocessed. In place of {kind.__name__}, set {options}.")
    try:
        return kind(env, **with_tuples(kind.__init__, kwargs))
    except Exception as error:
        advice = ""
        if isinstance(env.observation_space, gym.spaces.Dict) and kind is gym.wrappers.FlattenObservation:
            advice = " Remove it: clrl packs a Dict by itself, and drops the entries that a network cannot read."
        env.close()
        raise ConfigError(f"wrappers: {kind.__name__} does not work here: {with_place(error)}.{advice}") from error
