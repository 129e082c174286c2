"""Wrappers that a sequence file can name, beside those of gymnasium."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.state import State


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
        return (observation[self._order] * self._scale).astype(np.float32)


class MinAtarGame(gym.Wrapper):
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


NAMED = {"SelectActions": SelectActions, "ArrangeObservation": ArrangeObservation}
