"""Small sequences and models, so that a whole run takes a fraction of a second."""

import itertools
import logging

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import ConvertCallback
from tensorboard.compat.proto.summary_pb2 import Summary

import clrl
from clrl.sb3 import ContinualCallback, SequenceVecEnv


class Noise(gym.Env):
    """Random observations of any shape, and a reward of 1 for each of an episode's 5 steps."""

    def __init__(
        self,
        shape=(3,),
        dtype="float32",
        peak=255,
        actions=2,
        states=None,
        bounds=(-2, 1),
        masked=False,
        unbounded=False,
    ):
        high = peak if dtype == "uint8" else 5
        self.observation_space = gym.spaces.Box(0, np.inf if unbounded else high, tuple(shape), np.dtype(dtype))
        if states:
            self.observation_space = gym.spaces.Discrete(states)
        self.action_space = gym.spaces.Discrete(actions) if actions > 0 else gym.spaces.Box(*bounds, (-actions,))
        self.info = {"action_mask": np.arange(actions) == 0} if masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.time = 0
        return self.observation_space.sample(), dict(self.info)

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 1.0, self.time == 5, False, dict(self.info)


gym.register("Sb3Noise-v0", Noise)
_SETTINGS = {
    PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 2, "learning_rate": 3e-3},
    DQN: {"learning_starts": 16, "batch_size": 8, "buffer_size": 1000, "target_update_interval": 20},
    SAC: {"learning_starts": 32, "batch_size": 8, "buffer_size": 1000, "train_freq": 4},
}


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def _plain_logger(monkeypatch):
    """The command line takes clrl's logger over, which would hide warnings from `caplog`."""
    for name, value in (("handlers", []), ("propagate", True), ("level", logging.NOTSET)):
        monkeypatch.setattr(logging.getLogger("clrl"), name, value)


@pytest.fixture
def make_env():
    opened = []

    def make(tasks=("CartPole-v1", "Acrobot-v1"), steps=64, n_envs=2, sequence=None, **options):
        config = {"tasks": list(tasks), "steps_per_task": steps, "task_defaults": {"max_episode_steps": 20, "low": -99}}
        opened.append(SequenceVecEnv(config | (sequence or {}), n_envs, **options))
        return opened[-1]

    yield make
    for env in opened:
        env.close()


@pytest.fixture
def make_model():
    def make(algorithm, env, policy="MlpPolicy", **settings):
        small = next(values for stock, values in _SETTINGS.items() if issubclass(algorithm, stock))
        return algorithm(policy, env, **{"seed": 0, "policy_kwargs": {"net_arch": [8, 8]}} | small | settings)

    return make


@pytest.fixture
def learn(tmp_path):
    """Trains a model through its sequence, and returns the run."""
    numbers = itertools.count()

    def run(model, *others, evaluation=None, **options):
        out = tmp_path / f"run{next(numbers)}"
        evaluation = {"episodes": 2, "every": 0, "probe_states": 20} | (evaluation or {})
        callback = ContinualCallback(out, evaluation=evaluation, **options)
        model.learn(model.get_env().unwrapped.total_steps, callback=[callback, *others])
        return clrl.load_run(out)

    return run


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    """Drawing TensorBoard's images takes longer than these runs do."""
    for name in ("matrix_summary", "samples_summary"):
        monkeypatch.setattr(f"clrl.runs.records.dashboard.{name}", lambda *_: Summary())


@pytest.fixture
def register(monkeypatch):
    """Registers a method for one test."""
    monkeypatch.setattr("clrl.methods.registry.METHODS.registered", {})
    return clrl.register_method


@pytest.fixture
def watch():
    """Makes a callback that calls a function after each step."""
    return lambda function: ConvertCallback(lambda *_: function() is not False)
