"""Format 1: evaluation settings, scores and results."""

from collections.abc import Mapping
from typing import Any

from clrl.common.state import State


def upgrade_config(config: State) -> None:
    pass


def upgrade_checkpoint(state: State) -> None:
    nothing_yet = {"counts": (0, 0, 0), "sums": {}, "states": None}
    state["evaluator"] = {"training": state.pop("training_scores", nothing_yet)}


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []


def upgraded_results(results: State) -> State:
    return results
