"""Reading a user's gymnasium vector env, under each of the three autoreset modes."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from clrl.common.errors import ConfigError
from clrl.common.state import State

MASK = "action_mask"


class Rows:
    """Takes a vector env's results apart by env, and puts its actions together."""

    def __init__(self, envs: VectorEnv) -> None:
        if "autoreset_mode" not in envs.metadata:
            raise ConfigError(
                "the vector env must say how it resets: set its metadata['autoreset_mode'] to a "
                "gymnasium.vector.AutoresetMode"
            )
        mode, bare = AutoresetMode(envs.metadata["autoreset_mode"]), envs.unwrapped
        self.is_stock = isinstance(bare, SyncVectorEnv | AsyncVectorEnv)
        """Gymnasium's own take a seed for each env."""
        self.resets_at_once = mode is AutoresetMode.SAME_STEP
        self.resets_singly = self.is_stock or mode is AutoresetMode.DISABLED
        """Whether it obeys `reset_mask`."""
        self._envs, self._space = envs, batch_space(envs.single_observation_space, envs.num_envs)
        self._masks = _mask_function(envs)

    def actions(self, actions: list[Any]) -> Any:
        space = self._envs.single_action_space
        batch: Any = create_empty_array(space, len(actions))
        return concatenate(space, actions, batch)

    def observations(self, batch: Any) -> Any:
        return batch if isinstance(batch, np.ndarray) else list(iterate(self._space, batch))

    def with_masks(self, infos: State) -> State:
        return infos if self._masks is None else infos | {MASK: self._masks(), f"_{MASK}": None}

    def last(self, observations: Any, infos: State, row: int) -> tuple[Any, State]:
        """The observation and the info on which an env's episode has just ended."""
        if not self.resets_at_once:
            return observations[row], info_of(infos, row)
        if "final_obs" not in infos:
            raise ValueError("under AutoresetMode.SAME_STEP, info['final_obs'] must hold an episode's last observation")
        final, final_info = infos["final_obs"], infos.get("final_info")
        if final_info is None:
            # The mask there is already that of the next episode.
            final_info = {key: value for key, value in infos.items() if key != MASK}
        info = info_of(final_info, row) if isinstance(final_info, dict) else final_info[row]
        return final[row] if isinstance(final, list) else self.observations(final)[row], info


def _mask_function(envs: Any) -> Any:
    if hasattr(envs, "action_masks"):
        return envs.action_masks
    if isinstance(envs, VectorWrapper):
        return _mask_function(envs.env)
    if isinstance(envs, SyncVectorEnv | AsyncVectorEnv) and all(envs.call("has_wrapper_attr", "action_masks")):
        return lambda: envs.call("action_masks")
    return None


def info_of(infos: State, row: int) -> State:
    """Gymnasium marks under `_key` which envs gave a `key`."""
    info = {}
    for key, value in infos.items():
        given = infos.get(f"_{key}")
        if key.startswith(("_", "final_")) or (given is not None and not given[row]):
            continue
        if isinstance(value, dict):
            info[key] = info_of(value, row)
        else:
            info[key] = value[row] if isinstance(value, list | tuple) or np.ndim(value) else value
    return info


class OneCopy(gym.Env):
    """A vector env that holds one env, as an ordinary env."""

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.rows = env, Rows(env)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self._begun: tuple[Any, State] | None = None
        """The start of an episode that the vector env began by itself."""

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        super().reset(seed=seed)
        begun, self._begun = self._begun, None
        if begun is not None and seed is None and not options:
            return begun
        observations, infos = self.env.reset(seed=seed, options=options)
        return copy.deepcopy(self.rows.observations(observations)[0]), info_of(self.rows.with_masks(infos), 0)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, State]:
        observations, rewards, terminated, truncated, infos = self.env.step(self.rows.actions([action]))
        observations, infos = self.rows.observations(copy.deepcopy(observations)), self.rows.with_masks(infos)
        observation, info = observations[0], info_of(infos, 0)
        if self.rows.resets_at_once and (terminated[0] or truncated[0]):
            self._begun = observation, info
            observation, info = self.rows.last(observations, infos, 0)
        return observation, rewards[0], bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames = self.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.env.close()
