"""Format 1: the other methods."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clrl.common.state import State


def upgrade_config(config: State) -> None:
    pass


def upgrade_checkpoint(state: State) -> None:
    for learner in state["learners"]:
        for name, method in learner["methods"].items():
            method["state"] = _upgraded_method(name, method["state"])


def _upgraded_method(name: str, state: Any) -> Any:
    """Going by the keys too, since a user's method may have taken a built-in name."""
    if not isinstance(state, dict):
        return state
    if name == "c_chain" and state.keys() >= {"recent", "seen"}:
        state["recent"]["offered"] = state.pop("seen")
    state = {key: _as_store(value) for key, value in state.items()}
    if state.keys() >= {"memory", "candidates"}:
        state["exemplars"] = {key: state.pop(key) for key in ("memory", "candidates")}
    elif name == "icarl" and "nearest_mean" in state:
        states, labels, state["is_old"] = state["exemplars"]
        state["exemplars"] = _store({"observations": np.asarray(states)}, np.asarray(labels), 0, 0)
    return state


def _as_store(value: Any) -> Any:
    """There were two stores: a visit's sample, and a memory of all tasks."""
    keys = value.keys() if isinstance(value, dict) else ()
    if keys == {"columns", "seen", "skip"}:
        tasks = np.zeros(len(value["columns"].get("observations", ())), np.int64)
        return _store(value["columns"], tasks, value["seen"], value["skip"])
    if keys == {"tasks", "columns", "widths", "offered"}:
        shapes = {
            task: {name: (*value["columns"][name].shape[1:-1], width) for name, width in widths.items()}
            for task, widths in value["widths"].items()
        }
        return _store(value["columns"], value["tasks"], value["offered"], 0) | {"shapes": shapes}
    return value


def _store(columns: Mapping[str, np.ndarray], tasks: np.ndarray, offered: int, skip: int) -> State:
    shapes = {task: {name: column.shape[1:] for name, column in columns.items()} for task in set(tasks.tolist())}
    return {"tasks": tasks, "columns": columns, "shapes": shapes, "offered": offered, "skip": skip}


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
