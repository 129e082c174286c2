"""What makes two configs the same experiment, and two experiments comparable."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from clrl.common.state import State
from clrl.config.defaults import with_defaults
from clrl.config.experiment import MACHINE_KEYS

# These change how an agent learns the tasks, but neither the tasks nor what a return on them means.
_LEARNING_ONLY = ("description", "joint", "hide_identity", "hide_boundaries", "reward_scale", "clip_rewards")


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]


def without(section: Any, keys: Iterable[str]) -> Any:
    dropped = set(keys)
    return {k: v for k, v in section.items() if k not in dropped} if isinstance(section, Mapping) else section


def essence(config: State) -> State:
    """A resolved config, less everything that has no bearing on its results."""
    kept = without(config, MACHINE_KEYS)
    return kept | {key: without(kept[key], ["description"]) for key in ("sequence", "agent") if key in kept}


def experiment_of(config: State) -> State:
    """What all the seeds of a variant share, whichever version of clrl ran them."""
    shared = without(essence(with_defaults(config)), ["seed", "continue_from", "compile"])
    earlier = [_auto_as_float32(without(run, ["seed", "folder"])) for run in _earlier(shared)]
    return _auto_as_float32(shared) | {"earlier_runs": earlier}


def _auto_as_float32(config: State) -> State:
    """`auto` counts as a processor's way of rounding. Only a run's results say which it became."""
    agent = config.get("agent")
    is_auto = isinstance(agent, Mapping) and agent.get("precision") == "auto"
    return config | {"agent": {**config["agent"], "precision": "float32"}} if is_auto else config


def placeless(config: State) -> State:
    """For a study's own runs, whose names vouch for the weights that they start from, wherever those are now."""
    experiment = without(experiment_of(config), ["init_from"])
    return experiment | {"earlier_runs": [without(run, ["init_from"]) for run in experiment["earlier_runs"]]}


def _earlier(config: State) -> list[State]:
    runs = config.get("earlier_runs")
    return [run for run in runs if isinstance(run, dict)] if isinstance(runs, list) else []


def problem_of(config: State) -> State:
    """The tasks, budgets and score ranges. Only runs that share these stand in one table."""
    config = with_defaults(config)
    cap = (config.get("evaluation") or {}).get("max_episode_steps")
    earlier = {str(n): _tasks_of(run) for n, run in enumerate(_earlier(config))}
    return {"sequence": _tasks_of(config), "earlier_runs": earlier, "evaluation": {"max_episode_steps": cap}}


def _tasks_of(config: State) -> Any:
    sequence = without(config.get("sequence"), _LEARNING_ONLY)
    if isinstance(sequence, dict) and "tasks" in sequence:
        sequence["tasks"] = {str(n): without(task, _LEARNING_ONLY) for n, task in enumerate(sequence["tasks"])}
        sequence["order"] = [without(visit, ["agent"]) for visit in sequence["order"]]
    return sequence
