"""The configs of a run's references. They keep its agent and seed, and drop its methods."""

import json
from functools import lru_cache

from clrl.common.state import State
from clrl.config.experiment import parse_config
from clrl.studies.identity import without
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence


def _reference(config: State, sequence: State, **changes: object) -> State:
    plain: State = {"description": "", "methods": {}, "init_from": None, "shared_visits": 0}
    return parse_config(config | plain | {"sequence": config["sequence"] | sequence} | changes).to_dict()


def joint_config(config: State) -> State:
    order = [visit | {"until": None, "agent": {}} for visit in config["sequence"]["order"]]
    return _reference(config, {"joint": True, "shuffle": False, "hide_boundaries": False, "order": order})


def scratch_configs(config: State) -> dict[str, State]:
    """For each trained task, a run on it alone that has the same physics, evaluation episodes and budget."""
    sequential = config["sequence"] | {"joint": False, "shuffle": False, "hide_boundaries": False}
    sequence = _built(json.dumps(sequential), config["seed"])
    evaluation = config["evaluation"]
    if evaluation["every"] == "auto":
        # `auto` depends on the whole sequence, so a lone task would be evaluated at other steps.
        evaluation = evaluation | {"every": -(-sequence.total_steps // (2 * len(sequence.segments)))}
    configs = {}
    for task in sequence.tasks:
        # A fresh agent plays each whole budget, so that its curve covers however long a visit turns out to be.
        order = [visit | {"until": None} for visit in sequential["order"] if visit["task"] == task.name]
        if not task.config.eval_only:
            alone = {
                "order": order,
                "tasks": [task.config_alone()],
                "steps_per_task": task.config.steps or sequential["steps_per_task"],
            }
            configs[task.name] = _reference(config, sequential | alone, evaluation=evaluation)
    return configs


def random_config(config: State) -> State:
    """Only what a random policy's returns depend on, so that all agents share it."""
    sequence = {"tasks": config["sequence"]["tasks"]}
    evaluation = {key: config["evaluation"][key] for key in ("episodes", "max_episode_steps")}
    return without(config, ["agent", "methods", "init_from", "shared_visits", "log_every"]) | {
        "sequence": sequence,
        "evaluation": evaluation,
    }


@lru_cache(maxsize=256)
def _built(sequence: str, seed: int) -> Sequence:
    return Sequence(SequenceConfig.parse(json.loads(sequence), "sequence"), seed)
