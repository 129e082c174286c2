"""MuJoCo envs: changed physics, exact state, and a lean step for Ant."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv

from clrl.common.errors import ConfigError
from clrl.common.state import State

_INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION
# Envs read these before they step, and stepping leaves them one substep behind the positions.
_DERIVED = ("xpos", "xipos", "site_xpos", "geom_xpos", "subtree_com")
_DIVERGENCE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


class Physics:
    """Changes an env's model. A mass is a factor on the model as it was when this was made."""

    def __init__(self, env: gym.Env) -> None:
        if not isinstance(env.unwrapped, MujocoEnv):
            raise ConfigError(
                "physics: only a MuJoCo env has friction, gravity and mass to change. For an attribute of another "
                "env, use parameters."
            )
        self._model = model = env.unwrapped.model
        self._mass, self._inertia = model.body_mass.copy(), model.body_inertia.copy()

    @cached_property
    def _scratch(self) -> Any:
        return mujoco.MjData(self._model)

    def change(self, physics: Mapping[str, float]) -> None:
        model = self._model
        if "friction" in physics:
            # A contact takes the larger of its two geoms' frictions, so all of them must change.
            model.geom_friction[:, 0] = physics["friction"]
            model.pair_friction[:, :2] = physics["friction"]
        if "gravity" in physics:
            model.opt.gravity[:] = (0.0, 0.0, -physics["gravity"])
        if "mass" in physics:
            model.body_mass[:] = self._mass * physics["mass"]
            model.body_inertia[:] = self._inertia * physics["mass"]
            mujoco.mj_setConst(model, self._scratch)


def has_diverged(data: Any) -> bool:
    """Whether MuJoCo has met a huge or NaN value since the env's reset. It then silently starts again."""
    return any(data.warning[kind].number for kind in _DIVERGENCE)


def save_simulation(env: MujocoEnv) -> State:
    integration = np.empty(mujoco.mj_stateSize(env.model, _INTEGRATION))
    mujoco.mj_getState(env.model, env.data, integration, _INTEGRATION)
    return {"integration": integration} | {name: getattr(env.data, name).copy() for name in _DERIVED}


def restore_simulation(env: MujocoEnv, state: State) -> None:
    mujoco.mj_setState(env.model, env.data, state["integration"], _INTEGRATION)
    for name in _DERIVED:
        getattr(env.data, name)[:] = state[name]


class LeanAnt(gym.Wrapper):
    """Ant-v5's step, to the bit, without the contact forces and the `info` that nothing reads."""

    @staticmethod
    def fits(env: gym.Env) -> bool:
        return (
            type(env) is AntEnv
            and not env._include_cfrc_ext_in_observation
            and env._contact_cost_weight == 0
            and env.render_mode is None
        )

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._ant, data = env, env.data
        self._ctrl, self._qpos, self._qvel = data.ctrl, data.qpos, data.qvel
        self._torso = data.body(env._main_body).xpos
        self._seen = data.qpos[2:] if env._exclude_current_positions_from_observation else data.qpos
        self._dt = env.dt

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, State]:
        ant = self._ant
        before = self._torso[0]
        self._ctrl[:] = action
        mujoco.mj_step(ant.model, ant.data, ant.frame_skip)
        observation = np.concatenate((self._seen, self._qvel))
        lowest, highest = ant._healthy_z_range
        healthy = bool(lowest <= self._qpos[2] <= highest) and math.isfinite(observation @ observation)
        forward = (self._torso[0] - before) / self._dt * ant._forward_reward_weight
        control = ant._ctrl_cost_weight * np.add.reduce(action * action)
        reward = forward + healthy * ant._healthy_reward - control
        return observation, reward, ant._terminate_when_unhealthy and not healthy, False, {}
