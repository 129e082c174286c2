"""Format 1: agents, networks and learners."""

from collections.abc import Mapping
from typing import Any

from clrl.common.state import State


def upgrade_config(config: State) -> None:
    pass


def upgrade_checkpoint(state: State) -> None:
    actor = state.pop("learner")
    state["learners"] = [actor, actor.pop("critic")] if "critic" in actor else [actor]
    for learner in state["learners"]:
        learner["metrics"] = learner.pop("ledger")


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
