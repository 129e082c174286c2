"""Format 1: the other methods."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clrl.common.state import State
from clrl.migrations.sections import fill, sections


def upgrade_config(config: State) -> None:
    for sb3 in sections(config, "sb3"):
        wrapper = sb3.get("vec_normalize")
        drifted = isinstance(wrapper, dict) and wrapper.get("norm_obs")
        fill(config, "agent.boundary", {"normalizers": "shared" if drifted else "per_task"})
    fill(config, "methods.c_chain", {"cross_entropy_scale": None})
    fill(config, "methods.progress_compress", {"normalize": False})
    fill(
        config,
        "methods.vcl",
        {"covers": "weights", "divide_by_steps": True, "first_task_kl": True, "acts_with": "mean"},
    )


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
        state["rounds"] = 0
    if name == "vcl" and state.keys() >= {"mean", "log_std"}:
        state |= {"prior_mean": state.pop("mean"), "prior_log_std": state.pop("log_std")}
        state = {"has_prior": 0 * state["prior_mean"] + 1, "task": 0, "frozen": False} | state
    state = {key: _as_store(value) for key, value in state.items()}
    if state.keys() >= {"memory", "candidates"}:
        state["exemplars"] = {key: state.pop(key) for key in ("memory", "candidates")}
    elif state.keys() >= {"finished", "visit", "played"}:
        state["task"], state["steps"], _ = state.pop("visit") or (None, 0, False)
        if "fitness" in state:
            state["fitness"] = dict(zip(("reward", "terminations", "steps"), state["fitness"], strict=True))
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
