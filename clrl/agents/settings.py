"""The settings that agents share, under stable-baselines3's names wherever it has them."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from clrl.agents.registry import AGENTS
from clrl.agents.sb3_spellings import advice_on
from clrl.common.errors import ConfigError, located
from clrl.common.settings import Count, Settings, Share
from clrl.learning.optimizers.base import OptimizerSettings
from clrl.nets.blueprint import NetworkSettings
from clrl.tasks.schedule import Clock


class Boundary(Settings):
    """What happens when the task changes."""

    optimizer: Literal["keep", "reset", "reset_unless_trac"] = "keep"
    """`reset` drops its history. `reset_unless_trac` spares `trac`, which tunes itself across tasks."""
    learning_rate: Clock = "restart"
    """The schedule runs over each visit, over all of a task's visits (`per_task`) or over the run (`continue`)."""
    normalizers: Literal["per_task", "shared"] = "per_task"
    """Or `shared`, as they always are if the agent is not told the task."""


class AgentSettings(NetworkSettings, OptimizerSettings):
    """Subclass this to give your own agent more settings, or other defaults."""

    allows_memory: ClassVar[bool] = False
    algorithm: str
    """`ppo`, `dqn`, `pqn`, `sac`, `supervised` or [your own](extending.md#an-agent)."""
    description: str = ""
    """A line that `clrl list` shows."""
    n_envs: Annotated[Count, Field(le=4096)] = 8
    """Envs that are stepped together."""
    batch_size: Count = 256
    """States in an update."""
    gamma: Share = 0.99
    """The discount."""
    learning_rate_end_factor: Share = 1.0
    """The rate falls linearly to this share of itself."""
    normalize_rewards: bool = False
    """Divide rewards by the running spread of the discounted return."""
    bootstrap_time_limits: bool = True
    """If false, a time limit counts as terminal."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Or `float32` or `bfloat16`: the [arithmetic](performance.md#precision) of the hidden layers in an update."""
    boundary: Boundary = Boundary()

    @property
    def resets_optimizer(self) -> bool:
        rule = self.boundary.optimizer
        return rule == "reset" or (rule == "reset_unless_trac" and self.optimizer != "trac")

    @model_validator(mode="after")
    def _check_memory(self) -> Self:
        if self.recurrent and not self.allows_memory:
            raise ValueError(f"recurrent needs whole rollouts, so ppo or pqn, not {self.algorithm}")
        if self.recurrent and self.network:
            raise ValueError("recurrent is a part of the standard network, which agent.network replaces")
        return self


class ExplorationBoundary(Boundary):
    epsilon: Clock = "restart"
    """The same choice for the exploration of DQN and PQN."""


class ExplorationSettings(AgentSettings):
    """ε-greedy exploration, which falls linearly."""

    exploration_fraction: Share = 0.1
    """The share of a visit, or of what `boundary.epsilon` names, over which ε falls."""
    exploration_initial_eps: Share = 1.0
    """The first ε."""
    exploration_final_eps: Share = 0.05
    """The last ε."""
    boundary: ExplorationBoundary = ExplorationBoundary()

    def epsilon_at(self, progress: Mapping[Clock, float]) -> float:
        passed, span = progress[self.boundary.epsilon], self.exploration_fraction
        first, last = self.exploration_initial_eps, self.exploration_final_eps
        return last if passed >= span else first + passed / span * (last - first)


def parse_agent(data: Mapping[str, object]) -> AgentSettings:
    if "algorithm" not in data:
        raise ConfigError(f"agent: needs a preset, or an algorithm ({', '.join(AGENTS.built_in)})")
    name = str(data["algorithm"])
    algorithm = name.lower() if name.lower() in AGENTS.built_in and name not in AGENTS.registered else name
    with located("agent.algorithm"):
        settings_type = AGENTS.find(algorithm).settings_type
        if not issubclass(settings_type, AgentSettings):
            raise ConfigError(f"the settings_type of {algorithm!r} must be a subclass of clrl.AgentSettings")
    try:
        return settings_type.parse({**data, "algorithm": algorithm}, "agent")
    except ConfigError as error:
        raise ConfigError("\n".join(advice_on(data, settings_type.model_fields)) or str(error)) from None
