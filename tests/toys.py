"""Tiny envs whose every step is known, and which fail on request."""

import os
import signal
import time

import gymnasium as gym
import numpy as np


class Drift(gym.Env):
    """Random observations, of which the first entry says which action pays."""

    def __init__(self, size=4, actions=3, image=None, continuous=False, length=12, offset=0.0, pay=1.0):
        self.length, self.offset, self.pay = length, offset, pay
        self.observation_space = (
            gym.spaces.Box(0, 255, tuple(image), np.uint8) if image else gym.spaces.Box(-np.inf, np.inf, (size,))
        )
        self.action_space = gym.spaces.Box(-1, 1, (actions,)) if continuous else gym.spaces.Discrete(actions)

    def _observe(self):
        space = self.observation_space
        if space.dtype == np.uint8:
            self.now = self.np_random.integers(256, size=space.shape, dtype=np.uint8)
            self.cue = self.now.flat[0] > 127
        else:
            self.now = (self.offset + self.np_random.normal(size=space.shape)).astype(np.float32)
            self.cue = self.now[0] > self.offset
        return self.now

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay * float((np.ravel(action)[0] > 0) == self.cue)
        self.time += 1
        return self._observe(), reward, bool(self.np_random.random() < 0.05), self.time >= self.length, {}


class SavedDrift(Drift):
    def state_dict(self):
        return {"time": self.time, "cue": self.cue}

    def load_state_dict(self, state):
        self.time, self.cue = state["time"], state["cue"]


class Counter(gym.Env):
    """Shows its label and the steps since its reset, pays 1 a step, and never ends by itself."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, label=0.0, fault=None, after=0, unless_pid=None):
        self.label, self.fault, self.after, self.unless_pid, self.lifetime = label, fault, after, unless_pid, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.array([self.label, 0], np.float32), {}

    def step(self, action):
        self.time += 1
        self.lifetime += 1
        fault = self.fault if self.lifetime > self.after and os.getpid() != self.unless_pid else None
        if fault == "raise":
            raise ZeroDivisionError("the toy broke")
        if fault == "hang":
            time.sleep(60)
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        shown = np.nan if fault == "observation" else self.time
        reward = {"reward": np.inf, "huge": 1e30}.get(fault, 1.0)
        return np.array([self.label, shown], np.float32), reward, False, False, {}

    def state_dict(self):
        return {"time": self.time, "lifetime": self.lifetime}

    def load_state_dict(self, state):
        self.time, self.lifetime = state["time"], state["lifetime"]


for name, kind in {"Drift-v0": SavedDrift, "Unsaved-v0": Drift, "Counter-v0": Counter}.items():
    if name not in gym.registry:
        gym.register(name, entry_point=f"tests.toys:{kind.__name__}")
