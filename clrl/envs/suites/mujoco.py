"""MuJoCo envs: changed physics, exact state, and a lean step for Ant."""

import difflib
import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.envs.config import SCALE, Ramp

_INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION
# Envs read these before they step, and stepping leaves them one substep behind the positions.
_DERIVED = ("xpos", "xipos", "site_xpos", "geom_xpos", "subtree_com")
_DIVERGENCE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


class Physics:
    """Changes an env's model. A factor acts on the model as it was when this was made."""

    def __init__(
        self, env: gym.Env, names: Collection[str], held: Mapping[str, float], ramps: Mapping[str, Ramp]
    ) -> None:
        self._held, self._ramps = held, {name: ramps[name] for name in names if name in ramps}
        self._model = model = find_simulation(env.unwrapped, "model", mujoco.MjModel)
        if model is None:
            raise ConfigError(
                "physics: only an env that has a MuJoCo model as its `model` has physics to change. For an attribute "
                "of another env, use parameters."
            )
        self._factors = {name: _arrays_of(name, model) for name in names if name not in ("friction", "gravity")}
        self._originals = {array: getattr(model, array).copy() for each in self._factors.values() for array in each}
        if self._originals.keys() & {"geom_size", "geom_pos"}:
            # This broad search for contacts keeps boxes of its own around the geoms.
            model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
        self.move_to(0.0)

    @cached_property
    def _scratch(self) -> Any:
        return mujoco.MjData(self._model)

    def move_to(self, progress: float) -> None:
        model, physics = self._model, {**self._held, **{name: ramp.at(progress) for name, ramp in self._ramps.items()}}
        for array, original in self._originals.items():
            factors = (physics[name] for name, arrays in self._factors.items() if array in arrays)
            getattr(model, array)[:] = original * math.prod(factors)
        if "friction" in physics:
            # A contact takes the larger of its two geoms' frictions, so all of them must change.
            model.geom_friction[:, 0] = physics["friction"]
            model.pair_friction[:, :2] = physics["friction"]
        if "gravity" in physics:
            model.opt.gravity[:] = (0.0, 0.0, -physics["gravity"])
        if self._originals:
            mujoco.mj_setConst(model, self._scratch)


def _arrays_of(name: str, model: Any) -> tuple[str, ...]:
    """The arrays that a factor multiplies, with those that MuJoCo's compiler derived from them."""
    if name == "mass":
        return "body_mass", "body_inertia"
    array = name.removeprefix(SCALE)
    arrays = [
        key for key in dir(model) if isinstance(value := getattr(model, key), np.ndarray) and value.dtype.kind == "f"
    ]
    if array not in arrays:
        nearest = ", ".join(difflib.get_close_matches(array, arrays, n=4, cutoff=0.3))
        raise ConfigError(f"physics.scale: the model has no array of floats named {array!r}. The nearest: {nearest}.")
    if not getattr(model, array).any():
        raise ConfigError(f"physics.scale: this model's {array} holds nothing but zeros, so a factor changes nothing")
    return (array, "geom_rbound", "geom_aabb") if array == "geom_size" else (array,)


def find_simulation(env: Any, name: str, kind: type) -> Any:
    """An env's `model` or `data`, or that of a MuJoCo env which it is built around."""
    owners = (env, *(each.unwrapped for each in vars(env).values() if isinstance(each, gym.Env)))
    return next((found for owner in owners if isinstance(found := getattr(owner, name, None), kind)), None)


def has_diverged(env: gym.Env) -> bool:
    """Whether MuJoCo has met a huge or NaN value since the env's reset. It then silently starts again."""
    data = find_simulation(env, "data", mujoco.MjData)
    return data is not None and any(data.warning[kind].number for kind in _DIVERGENCE)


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
