"""The four workloads, each set up the same way in clrl and in stable-baselines3."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

ANT = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}


@dataclass(frozen=True)
class Workload:
    title: str
    env: str
    n_envs: int
    algorithm: str
    shared: dict[str, Any]
    """Settings that both libraries know by the same name."""
    network: dict[str, Any]
    warm_up: int
    steps: int
    """Timed after the warm-up. Both are whole rollouts."""

    @property
    def is_atari(self) -> bool:
        return self.env.startswith("ALE/")

    @property
    def kwargs(self) -> dict[str, Any]:
        return ANT if self.env == "Ant-v5" else {}


WORKLOADS = {
    "cartpole": Workload(
        *("PPO, CartPole, 64×64, 16 envs", "CartPole-v1", 16, "ppo"),
        {"n_steps": 128, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4},
        {"net_arch": [64, 64], "activation_fn": "tanh"},
        *(2048, 8192),
    ),
    "ant": Workload(
        *("PPO, Ant, 256×256, 16 envs", "Ant-v5", 16, "ppo"),
        {"n_steps": 128, "batch_size": 128, "n_epochs": 10, "learning_rate": 1e-4, "vf_coef": 1.0},
        {"net_arch": [256, 256], "activation_fn": "relu"},
        *(2048, 4096),
    ),
    "atari-ppo": Workload(
        *("PPO, Pong, Nature CNN, 8 envs", "ALE/Pong-v5", 8, "ppo"),
        {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4, "ent_coef": 0.01},
        {},
        *(512, 512),
    ),
    "atari-dqn": Workload(
        *("DQN, Pong, Nature CNN, 4 envs", "ALE/Pong-v5", 4, "dqn"),
        {
            **{"batch_size": 32, "train_freq": 1, "learning_starts": 100, "buffer_size": 10_000},
            **{"target_update_interval": 1000, "learning_rate": 1e-4, "exploration_initial_eps": 0.05},
        },
        {},
        *(140, 360),
    ),
}


def clrl_config(workload: Workload, cores: int) -> dict[str, Any]:
    agent = {"algorithm": workload.algorithm, "n_envs": workload.n_envs, **workload.shared, **workload.network}
    if workload.algorithm == "dqn":
        agent["double_q"] = False
    task = {"env": workload.env, "kwargs": workload.kwargs, "low": -1000}
    return {
        "sequence": {"tasks": [task], "steps_per_task": workload.warm_up + workload.steps + 1},
        "agent": agent,
        "evaluation": {"episodes": 1, "every": 0, "max_episode_steps": 1, "probe_states": 0},
        "threads": cores,
        "device": "cpu",
    }


def time_clrl(workload: Workload, cores: int, overrides: dict[str, Any] | None = None) -> float:
    """Steps a second, through the whole trainer, logging included."""
    import tempfile

    import clrl

    reached: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        clrl.train(
            clrl_config(workload, cores),
            folder,
            overrides=overrides or {},
            on_progress=lambda step, *_: reached.setdefault(step, time.perf_counter()),
        )
    return workload.steps / (reached[workload.warm_up + workload.steps] - reached[workload.warm_up])


def _plain_env(workload: Workload) -> Any:
    import ale_py
    import gymnasium as gym

    if not workload.is_atari:
        return gym.make(workload.env, **workload.kwargs)
    gym.register_envs(ale_py)
    # A grey screen spares SB3 the colour frames that the preprocessing would throw away.
    env = gym.make(workload.env, frameskip=1, full_action_space=True, obs_type="grayscale")
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)


def time_sb3(workload: Workload, threads: int, subprocesses: bool) -> float:
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    torch.set_num_threads(threads)
    makers = [partial(_plain_env, workload)] * workload.n_envs
    envs = SubprocVecEnv(makers, start_method="fork") if subprocesses else DummyVecEnv(makers)
    network = dict(workload.network)
    if network:
        network["activation_fn"] = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[network["activation_fn"]]
    model = getattr(sb3, workload.algorithm.upper())(
        "CnnPolicy" if workload.is_atari else "MlpPolicy",
        envs,
        policy_kwargs=network,
        device="cpu",
        seed=0,
        **workload.shared,
    )
    model.learn(workload.warm_up)
    started = time.perf_counter()
    model.learn(workload.steps, reset_num_timesteps=False)
    rate = workload.steps / (time.perf_counter() - started)
    envs.close()
    return rate
