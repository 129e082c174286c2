"""The agents' settings, under stable-baselines3's names wherever it has them."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from clrl.common.errors import ConfigError, unknown
from clrl.common.settings import Count, NonNegative, Positive, Settings, Share, Whole
from clrl.learning.optimizer import OptimizerSettings
from clrl.nets.blueprint import Init, NetworkSettings

Clock = Literal["restart", "per_task", "continue"]
"""What a schedule runs over: each visit, all of a task's visits, or the whole run."""


class Boundary(Settings):
    """What happens when the task changes."""

    optimizer: Literal["keep", "reset"] = "keep"
    learning_rate: Clock = "restart"
    normalizers: Literal["per_task", "shared"] = "per_task"
    """An agent that is not told the task always shares them."""


class DQNBoundary(Boundary):
    epsilon: Clock = "restart"
    replay_buffer: Literal["clear", "keep", "per_task"] = "clear"


class AgentSettings(NetworkSettings, OptimizerSettings):
    algorithm: str
    description: str = ""
    n_envs: Annotated[Count, Field(le=4096)] = 8
    batch_size: Count = 256
    gamma: Share = 0.99
    learning_rate_end_factor: Share = 1.0
    """The rate falls linearly to this share of itself."""
    normalize_rewards: bool = False
    """Divide rewards by the running spread of the discounted return."""
    bootstrap_time_limits: bool = True
    """If false, a time limit counts as the end of the world."""
    boundary: Boundary = Boundary()


def _scope(value: object) -> object:
    return {True: "minibatch", False: "none", None: "none"}[value] if isinstance(value, bool | None) else value


class PPOSettings(AgentSettings):
    algorithm: Literal["ppo"] = "ppo"
    n_steps: Count = 128
    """Steps of each env in a rollout."""
    n_epochs: Count = 4
    gae_lambda: Share = 0.95
    clip_range: Positive = 0.2
    ent_coef: NonNegative = 0.0
    vf_coef: NonNegative = 0.5
    normalize_advantage: Annotated[Literal["minibatch", "rollout", "none"], BeforeValidator(_scope)] = "minibatch"
    clip_actions: bool = True
    """Clip continuous actions to the env's bounds before they are played."""
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive | None = 0.5


class DQNSettings(AgentSettings):
    algorithm: Literal["dqn"] = "dqn"
    init: Init = "torch"
    learning_rate: NonNegative = 1e-4
    buffer_size: Count = 100_000
    learning_starts: Whole = 1000
    """Transitions that a buffer must have taken before updates start."""
    batch_size: Count = 32
    train_freq: Count = 1
    """Steps of each env between rounds of updates."""
    gradient_steps: Count = 1
    """Updates in a round."""
    n_steps: Annotated[Count, Field(le=1000)] = 1
    """The length of the n-step return."""
    double_q: bool = True
    target_update_interval: Count = 1000
    """In env steps."""
    tau: Annotated[Positive, Field(le=1)] = 1.0
    exploration_fraction: Share = 0.1
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    max_grad_norm: Positive | None = 10.0
    boundary: DQNBoundary = DQNBoundary()


_ALGORITHMS: dict[str, type[AgentSettings]] = {"ppo": PPOSettings, "dqn": DQNSettings}


def parse_agent(data: Mapping[str, object]) -> AgentSettings:
    if "algorithm" not in data:
        raise ConfigError("agent: needs a preset, or an algorithm (ppo or dqn)")
    algorithm = str(data["algorithm"]).lower()
    if algorithm not in _ALGORITHMS:
        raise ConfigError(f"agent.algorithm: {unknown('algorithm', algorithm, _ALGORITHMS)}")
    return _ALGORITHMS[algorithm].parse({**data, "algorithm": algorithm}, "agent")
