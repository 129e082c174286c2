"""Format 1: agents, networks and learners."""

from collections.abc import Mapping
from typing import Any

from clrl.common.state import State
from clrl.migrations.sections import fill, sections


def upgrade_config(config: State) -> None:
    fill(config, "agent", {"encoder_kwargs": {}, "recurrent": None, "first_fan_in": None, "precision": "float32"})
    for agent in sections(config, "agent"):
        if agent.get("algorithm") in ("ppo", "pqn"):
            agent.setdefault("bptt_steps", 16)


def upgrade_checkpoint(state: State) -> None:
    actor = state.pop("learner")
    state["learners"] = [actor, actor.pop("critic")] if "critic" in actor else [actor]
    for learner in state["learners"]:
        learner["metrics"] = learner.pop("ledger")
        learner["acted"] = list(learner["methods"])
    agent = state["agent"]
    if (algorithm := state["config"]["agent"]["algorithm"]) in ("ppo", "pqn"):
        agent["memories"] = {}
    elif algorithm == "sac":
        agent["log_ent_coefs"] = list(agent["log_ent_coefs"])


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
