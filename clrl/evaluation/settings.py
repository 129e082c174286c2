"""How and when an agent is evaluated."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from clrl.common.settings import Count, Settings, Share, Whole, parse_integer


def _interval(value: object) -> object:
    if value is None or value == "auto":
        return value or 0
    if (steps := parse_integer(value)) < 0:
        raise ValueError(f"must not be negative, not {value!r}")
    return steps


class EvaluationSettings(Settings):
    episodes: Annotated[Count, Field(le=100_000)] = 10
    """Episodes of each task."""
    every: Annotated[int | Literal["auto"], BeforeValidator(_interval)] = "auto"
    """Steps between evaluations, beside those at the boundaries. `auto` is half a visit; 0 is never."""
    tasks: Literal["all", "seen", "current"] = "all"
    """`seen` plays the tasks trained so far, and `current` the one in training."""
    full_every: Whole = 0
    """Boundaries between evaluations that [play every task anyway](long-sequences.md). 0 is never."""
    max_episode_steps: Count = 27_000
    """A longer episode is stopped, and marked as `capped`."""
    greedy: bool = False
    """Always take the best action. Otherwise PPO samples."""
    epsilon: Share = 0.01
    """The share of random actions under DQN and PQN."""
    probe_states: Whole = 1000
    """States for the plasticity probes. 0 turns them off."""
    probes: list[str] = Field(default_factory=list)
    """[Your own probes](extending.md#an-encoder-and-a-probe), by name or as `module:function`."""
