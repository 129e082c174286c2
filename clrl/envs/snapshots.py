"""Saving and restoring an env in the middle of an episode, one wrapper at a time."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from clrl.common.state import State
from clrl.envs.suites.optional import SavesItsEnv
from clrl.envs.user_vectors import OneCopy


@runtime_checkable
class Stateful(Protocol):
    """An env or a wrapper that offers its own state, so that a run resumes exactly."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


# What changes during an episode, for classes that do not offer their state themselves.
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "CartPoleEnv": ("state", "steps_beyond_terminated"),
    "CartPoleVectorEnv": ("state", "steps", "prev_done"),
    "AcrobotEnv": ("state",),
    "PendulumEnv": ("state", "last_u"),
    "MountainCarEnv": ("state",),
    "Continuous_MountainCarEnv": ("state",),
    "FrozenLakeEnv": ("s", "lastaction"),
    "CliffWalkingEnv": ("s", "lastaction"),
    "TaxiEnv": ("s", "lastaction", "fickle_step"),
    "TimeLimit": ("_elapsed_steps",),
    # A step that ends an episode early leaves older frames in the buffer.
    "MaxAndSkipObservation": ("_obs_buffer",),
    # Its figures only reach `info`, where clrl does not read them.
    "RecordEpisodeStatistics": (),
    "TimeAwareObservation": ("timesteps",),
    "FrameStackObservation": ("obs_queue", "padding_value"),
    "StickyAction": ("last_action", "is_sticky_actions", "num_repeats", "repeats_taken"),
} | dict.fromkeys(
    (
        *("SelectActions", "ArrangeObservation", "LeanAnt", "Tuned", "OrderEnforcing"),
        *("ClipAction", "RescaleAction", "ClipReward", "DtypeObservation", "FilterObservation"),
        *("FlattenObservation", "GrayscaleObservation", "RescaleObservation", "ReshapeObservation"),
        *("ResizeObservation", "DiscretizeAction", "DiscretizeObservation"),
        *("OneCopy", "SyncVectorEnv", "PassiveEnvChecker"),
    ),
    (),
)
_STATELESS_IN_MINIGRID = (
    *("ImgObsWrapper", "FlatObsWrapper", "FullyObsWrapper", "OneHotPartialObsWrapper", "RGBImgObsWrapper"),
    *("RGBImgPartialObsWrapper", "SymbolicObsWrapper", "ViewSizeWrapper"),
)
# Reacher and Pusher keep their goal in the simulation, so the same recipe serves every stock MuJoCo env.
_MUJOCO = "gymnasium.envs.mujoco."


def layers(env: Any) -> Iterator[Any]:
    """An env or a vector env, and then all that lies within it."""
    yield env
    if isinstance(env, gym.Wrapper | VectorWrapper | OneCopy) and not isinstance(env, SavesItsEnv):
        yield from layers(env.env)
    for each in env.envs if isinstance(env, SyncVectorEnv) else ():
        yield from layers(each)


def innermost(env: Any) -> Any:
    """Unlike `unwrapped`, this looks into a vector env of one."""
    return list(layers(env))[-1].unwrapped


def _attributes(layer: gym.Env) -> tuple[str, ...] | None:
    # A subclass may hold more state than its parent, so only the exact class counts.
    kind = type(layer)
    if kind.__module__.startswith(_MUJOCO):
        return ()
    if kind.__module__ == "minigrid.wrappers" and kind.__name__ in _STATELESS_IN_MINIGRID:
        return ()
    return _ATTRIBUTES.get(kind.__name__) if kind.__module__.startswith(("gymnasium.", "clrl.")) else None


def unsaveable_part(env: Any) -> str | None:
    """The name of the first env or wrapper class whose state cannot be saved."""
    for layer in layers(env):
        if not isinstance(layer, Stateful) and _attributes(layer) is None:
            return type(layer).__name__
    return None


def save_env(env: Any) -> list[State]:
    return [copy.deepcopy(_save_layer(layer)) for layer in layers(env)]


def restore_env(env: Any, states: list[State]) -> None:
    """Restore into an env that was built the same way and has been reset."""
    for layer, state in zip(layers(env), copy.deepcopy(states), strict=True):
        if "rng" in state:
            layer.np_random.bit_generator.state = state["rng"]
        if isinstance(layer, Stateful):
            layer.load_state_dict(state["own"])
            continue
        if "simulation" in state:
            from clrl.envs.suites.mujoco import restore_simulation

            restore_simulation(layer, state["simulation"])
        for name, value in state["own"].items():
            now = getattr(layer, name, None)
            setattr(layer, name, deque(value, now.maxlen) if isinstance(now, deque) else value)


def _save_layer(layer: Any) -> State:
    borrows_rng = isinstance(layer, gym.Wrapper | VectorWrapper | SyncVectorEnv)
    state: State = {} if borrows_rng else {"rng": layer.np_random.bit_generator.state}
    if isinstance(layer, Stateful):
        return state | {"own": layer.state_dict()}
    if type(layer).__module__.startswith(_MUJOCO):
        from clrl.envs.suites.mujoco import save_simulation

        state["simulation"] = save_simulation(layer)
    values = {name: getattr(layer, name) for name in _attributes(layer) or ()}
    return state | {"own": {name: list(v) if isinstance(v, deque) else v for name, v in values.items()}}
