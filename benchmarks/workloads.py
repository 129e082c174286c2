"""The workloads, set up the same way in clrl and in stable-baselines3."""

from dataclasses import dataclass, field, replace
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
    kwargs: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    compile: bool = False

    @property
    def is_atari(self) -> bool:
        return self.env.startswith("ALE/")


WORKLOADS = {
    "cartpole": Workload(
        *("PPO, CartPole, 64×64, 16 envs", "CartPole-v1", 16, "ppo"),
        {"n_steps": 128, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4},
        {"net_arch": [64, 64], "activation_fn": "tanh"},
        *(2048, 4096),
    ),
    "cartpole-lstm": Workload(
        *("Recurrent PPO, CartPole, 64 and an LSTM of 64, 16 envs", "CartPole-v1", 16, "ppo"),
        {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-4},
        {"net_arch": [64], "activation_fn": "tanh", "recurrent": "lstm"},
        *(2048, 6144),
    ),
    "ant": Workload(
        *("PPO, Ant, 256×256, 16 envs", "Ant-v5", 16, "ppo"),
        {"n_steps": 128, "batch_size": 128, "n_epochs": 10, "learning_rate": 1e-4, "vf_coef": 1.0},
        {"net_arch": [256, 256], "activation_fn": "relu"},
        *(2048, 6144, ANT),
    ),
    "atari-ppo": Workload(
        *("PPO, Pong, Nature CNN, 8 envs", "ALE/Pong-v5", 8, "ppo"),
        {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4, "ent_coef": 0.01},
        {},
        *(512, 1024),
    ),
    "atari-dqn": Workload(
        *("DQN, Pong, Nature CNN, 4 envs", "ALE/Pong-v5", 4, "dqn"),
        {
            **{"batch_size": 32, "train_freq": 1, "learning_starts": 100, "buffer_size": 10_000},
            **{"target_update_interval": 1000, "learning_rate": 1e-4, "exploration_initial_eps": 0.05},
        },
        {},
        *(140, 400),
    ),
}
WORKLOADS["cartpole-compiled"] = replace(WORKLOADS["cartpole"], title="The same, compiled", steps=8192, compile=True)
WORKLOADS["ant-compiled"] = replace(WORKLOADS["ant"], title="The same, compiled", compile=True)
FAST_ATARI = Workload(
    *("`ppo-atari-fast`, Pong", "ALE/Pong-v5", 16, "ppo"),
    {"n_epochs": 3},
    {"preset": "ppo-atari-fast"},
    *(1024, 4096, {"screen_size": 42, "full_action_space": False, "terminal_on_life_loss": True}),
)
"""stable-baselines3 has no such network, so this one is only set against the floor."""
WORKLOADS["atari-fast"] = FAST_ATARI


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
        "device": workload.device,
    } | ({"compile": True} if workload.compile else {})
