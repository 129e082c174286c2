"""What the optional suites need to be seeded and saved like any other env: MinAtar, MiniGrid and Meta-World."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from clrl.common.errors import missing_extra
from clrl.common.state import State

META_WORLD = "Meta-World"


def register_suite(env_id: str) -> None:
    """Make the ids of the suite that `env_id` belongs to known to gymnasium."""
    if env_id in gym.registry:
        return
    if env_id.startswith("clrl/"):
        importlib.import_module("clrl.envs.suites.memory")
    elif env_id.startswith(("MiniGrid-", "BabyAI-")):
        _extra("minigrid", "MiniGrid", "minigrid")
    elif env_id.startswith("MinAtar/") and "MinAtar/Breakout-v0" not in gym.registry:
        _extra("minatar.gym", "MinAtar", "minatar").register_envs()
    elif env_id.startswith(f"{META_WORLD}/") and f"{META_WORLD}/push-v3" not in gym.registry:
        for name in _extra("metaworld", META_WORLD, "continual-world").ALL_V3_ENVIRONMENTS:
            gym.register(f"{META_WORLD}/{name}", f"{__name__}:MetaWorldTask", kwargs={"name": name})


def _extra(module: str, suite: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra(suite, extra) from None


@contextmanager
def quiet_loading() -> Iterator[None]:
    """MuJoCo prints the same remarks on a model's file for every copy that loads it, and logs them to a file."""
    if (mujoco := sys.modules.get("mujoco")) is None:
        yield
        return
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


def is_minigrid(env: gym.Env) -> bool:
    return any(kind.__module__.startswith("minigrid.") for kind in type(env).__mro__)


def adapted(env: gym.Env, spec: EnvSpec, drifts: bool) -> gym.Env:
    if spec.namespace == "MinAtar":
        return MinAtarGame(env)
    replayable = isinstance(env, MetaWorldTask) or type(env).__module__.startswith("minigrid.envs.")
    # A replay would run the whole episode under a ramp's latest value.
    return Replayed(env) if replayable and not drifts else env


class SavesItsEnv(gym.Wrapper):
    """A wrapper whose state includes that of everything inside it."""


class MinAtarGame(SavesItsEnv):
    """Makes a MinAtar episode depend on its seed alone, and offers the game's state."""

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        self._console.last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        # MinAtar draws one float pixel a cell.
        cells = np.asarray(self.env.render())
        return (cells * 255).astype(np.uint8).repeat(16, axis=0).repeat(16, axis=1)

    @property
    def _console(self) -> Any:
        return self.env.unwrapped.game  # type: ignore[attr-defined]

    def state_dict(self) -> State:
        console = self._console
        game = {name: value for name, value in vars(console.env).items() if name != "random"}
        return {"game": game, "last_action": console.last_action, "rng": console.random.get_state()}

    def load_state_dict(self, state: State) -> None:
        console = self._console
        vars(console.env).update(state["game"])
        console.last_action = state["last_action"]
        console.random.set_state(state["rng"])


class Replayed(SavesItsEnv):
    """Saves a short episode as its random state at the reset and its actions, and restores it by playing it again."""

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        self._seed, self._options, self._rng = seed, options, self.np_random.bit_generator.state
        self._actions: list[Any] = []
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, State]:
        self._actions.append(action)
        return self.env.step(action)

    def state_dict(self) -> State:
        return {"seed": self._seed, "rng": self._rng, "actions": np.array(self._actions)}

    def load_state_dict(self, state: State) -> None:
        self.np_random.bit_generator.state = state["rng"]
        self.reset(seed=state["seed"], options=self._options)
        for action in state["actions"]:
            self.step(action)


class MetaWorldTask(gym.Wrapper):
    """One task with its goal in view, and new places for the goal and the objects in each episode.

    Meta-World's own ids keep one goal for good, and its `reset` ignores the seed.
    """

    def __init__(self, name: str, render_mode: str | None = None) -> None:
        import metaworld

        env = metaworld.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-goal-observable"](0, render_mode)
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        super().__init__(env)
        # The declared bounds are those of a hidden goal.
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        return self.env.reset()
