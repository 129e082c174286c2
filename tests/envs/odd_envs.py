"""Envs as people really write them, mistakes included."""

import random

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence


def register(kind, max_episode_steps=None, **kwargs):
    """Gives a new id, since spaces and functions cannot stand in a config's kwargs."""
    env_id = f"Odd{len(gym.registry)}-v0"
    gym.register(env_id, lambda **more: kind(**kwargs, **more), max_episode_steps=max_episode_steps)
    return env_id


def sequence_of(*tasks, seed=0, one_action_space=False, **keys):
    return Sequence(SequenceConfig.parse({"tasks": list(tasks), **keys}), seed, one_action_space)


class Echo(gym.Env):
    """Shows samples of any space, and keeps what it showed and what it was given. `spoil` changes a step's result."""

    def __init__(self, observations=None, actions=None, spoil=lambda *result: result):
        self.observation_space = Box(0, 1, (3,)) if observations is None else observations
        self.action_space = Discrete(2) if actions is None else actions
        self.spoil = spoil

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        self.given = action
        return self.spoil(self._show(), 1.0, False, False, {})

    def _show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.shown = self.observation_space.sample()
        return self.shown


class GlobalDraws(gym.Env):
    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Discrete(2)

    def __init__(self):
        self.bias = np.random.rand()

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return np.float32([np.random.randn(), random.random(), self.bias]), float(action), False, False, {}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class EndsWithALife(gym.Wrapper):
    def step(self, action):
        lives = self.unwrapped.ale.lives()
        observation, reward, over, cut, info = self.env.step(action)
        return observation, reward, over or self.unwrapped.ale.lives() < lives, cut, info


class Rig(gym.Env):
    """A simulator that a process has only one of. An episode pays 1 for each of exactly 20 steps."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(2)
    ticks = users = 0

    def __init__(self, exclusive=True):
        if exclusive and Rig.users:
            raise RuntimeError("already connected")
        Rig.users += 1

    def reset(self, *, seed=None, options=None):
        Rig.ticks = 0
        return np.float32([0]), {}

    def step(self, action):
        Rig.ticks += 1
        return np.float32([Rig.ticks]), 1.0, Rig.ticks >= 20, False, {}

    def close(self):
        Rig.users -= 1


class Tide(gym.Env):
    """The action that pays moves from 0 to 1 over this env's first 200 steps, whatever its resets."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)
    age = 0

    def reset(self, *, seed=None, options=None):
        return np.float32([1, 0]), {}

    def step(self, action):
        self.age += 1
        share = min(1, self.age / 200)
        return np.float32([1, 0]), share if action else 1 - share, False, False, {}

    def state_dict(self):
        return {"age": self.age}

    def load_state_dict(self, state):
        self.age = state["age"]


class Goal(gym.Env):
    """A walk to a goal on a 5×5 grid, with a choice of three moves along each axis. The goal may be on a map."""

    action_space = MultiDiscrete([3, 3])

    def __init__(self, mirrored=False, with_map=False):
        self.sign, self.with_map = -1 if mirrored else 1, with_map
        goal = Box(0, 1, (1, 5, 5), np.uint8) if with_map else Box(-1, 1, (2,))
        self.observation_space = Dict(position=MultiDiscrete([5, 5]), goal=goal, hint=gym.spaces.Text(9))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(25, 2, replace=False)
        self.position, self.goal = np.transpose(np.divmod(cells, 5))
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        before = np.abs(self.position - self.goal).sum()
        self.position = np.clip(self.position + self.sign * (action - 1), 0, 4)
        left = np.abs(self.position - self.goal).sum()
        return self._observe(), 0.1 * (before - left) + (left == 0), left == 0, False, {"is_success": left == 0}

    def _observe(self):
        goal = np.float32(self.goal / 2 - 1)
        if self.with_map:
            goal = np.zeros((1, 5, 5), np.uint8)
            goal[0, *self.goal] = 1
        return {"position": self.position.copy(), "goal": goal, "hint": "walk"}

    def state_dict(self):
        return {"position": self.position, "goal": self.goal}

    def load_state_dict(self, state):
        self.position, self.goal = state["position"], state["goal"]


class Jobs(gym.Env):
    """Each job is done once, and doing one again raises. The first that is left pays. `source` gives the mask."""

    COUNT = 4
    action_space = Discrete(COUNT)

    def __init__(self, source="info"):
        self.source, left = source, Box(0, 1, (self.COUNT,))
        self.observation_space = Dict(left=left, action_mask=left) if source == "entry" else left
        if source == "method":
            self.action_masks = lambda: self.left > 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = np.ones(self.COUNT, np.float32)
        return self._observe()

    def step(self, action):
        if not self.left[action]:
            raise ValueError(f"job {action} is done")
        reward = float(action == self.left.argmax())
        self.left[action] = 0
        observation, info = self._observe()
        return observation, reward, not self.left.any(), False, info

    def _observe(self):
        left = self.left.copy()
        observation = {"left": left, "action_mask": left} if self.source == "entry" else left
        return observation, {"action_mask": left.astype(np.int8)} if self.source == "info" else {}

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]


for name, limit in {"Jobs": None, "GlobalDraws": 7, "Rig": None, "Tide": None, "Goal": 6}.items():
    if f"{name}-v0" not in gym.registry:
        gym.register(f"{name}-v0", f"{__name__}:{name}", max_episode_steps=limit)
