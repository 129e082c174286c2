"""Agents by name."""

from typing import TYPE_CHECKING

from clrl.common.registry import Registry

if TYPE_CHECKING:
    from clrl.agents.agent import Agent

AGENTS = Registry["type[Agent]"](
    "agent",
    "clrl.Agent",
    {
        "ppo": ("clrl.agents.ppo:PPO", "Proximal policy optimization, for any actions"),
        "dqn": ("clrl.agents.dqn:DQN", "Double Q-learning from a replay buffer, for discrete actions"),
        "pqn": ("clrl.agents.pqn:PQN", "Q(λ) on fresh rollouts, for discrete actions"),
        "sac": ("clrl.agents.sac:SAC", "Soft actor-critic, for continuous actions"),
        "supervised": ("clrl.agents.supervised:Supervised", "Cross-entropy on the labels of a data set"),
    },
)


def register_agent(name: str, agent: "type[Agent]") -> None:
    """Make a subclass of `clrl.Agent` available under `name` as a config's `agent.algorithm`."""
    AGENTS.register(name, agent)
