"""A sequence that goes on from those of earlier runs."""

import copy
from dataclasses import replace

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.config.experiment import EarlierRun, ExperimentConfig
from clrl.envs.spaces.formats import common_actions, common_format
from clrl.tasks.sequence import Sequence, Task

# What the agent is told decides how it numbers its tasks.
_FIXED = ("hide_identity", "hide_boundaries", "joint")
# These say how a task is trained, not what it is.
_TRAINING_ONLY = {"name", "steps", "repeat", "eval_only", "evaluate_as", "reward_scale", "clip_rewards"}


def padded_like(sequence: Sequence, task: Task, one_action_space: bool) -> Task:
    """`task`, in the format that a network which was built for `sequence` reads and acts in."""
    first, own = sequence.tasks[0], task.trial.reader
    names = (f"the run's {first.name}", task.name)
    formats = dict(zip(names, (sequence.observations, own.format), strict=True))
    common = common_format(dict(zip(names, (first.trial.reader.space, own.space), strict=True)), formats)
    # Replay that stores each frame of a stack once cannot take observations that are no stack.
    if common != sequence.observations:
        raise ConfigError(
            f"the observations of {task.name!r}, {own.space}, do not fit those that the network was built for, "
            f"{sequence.observations.space()}"
        )
    actions = task.own_actions
    if one_action_space:
        actions = common_actions(dict(zip(names, (first.actions, actions), strict=True)))
        if actions != first.actions:
            raise ConfigError(
                f"the actions of {task.name!r}, {task.own_actions}, do not fit the one head's {first.actions}"
            )
    return replace(task, observations=common, actions=actions)


def whole_sequence(config: ExperimentConfig, one_action_space: bool) -> Sequence:
    """The sequences of the runs that `config` continues, and then its own."""
    runs: list[EarlierRun | ExperimentConfig] = [*config.earlier_runs, config]
    first, *later = runs
    whole = Sequence(first.sequence, first.seed, one_action_space, config.env_timeout)
    for run in later:
        added = Sequence(run.sequence, run.seed, one_action_space, config.env_timeout, known=whole.tasks)
        whole = _continued(whole, added, one_action_space)
    return whole


def _continued(earlier: Sequence, later: Sequence, one_action_space: bool) -> Sequence:
    """The visits of both. Earlier tasks keep their numbers, and a later task of the same name is the same task."""
    for key in _FIXED:
        if getattr(earlier.config, key) != getattr(later.config, key):
            raise ConfigError(f"{key}: must be {str(getattr(earlier.config, key)).lower()}, as in the earlier run")
    tasks = {task.name: task for task in earlier.tasks}
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*tasks, *(t.name for t in later.tasks)]))}
    for task in later.tasks:
        if known := tasks.get(task.name):
            _check_same(known, task)
        if not (known and task.config.eval_only):
            index, identity = numbers[task.name], numbers[later.tasks[task.identity].name]
            padded = padded_like(earlier, task, one_action_space)
            tasks[task.name] = replace(padded, index=index, identity=identity)
    whole = copy.copy(later)
    whole.tasks, whole.observations = list(tasks.values()), earlier.observations
    whole.segments, whole.total_steps = [], 0
    for segment in (*earlier.segments, *later.segments):
        trained = tuple(tasks[task.name] for task in segment.tasks)
        whole.segments.append(replace(segment, index=len(whole.segments), tasks=trained, start=whole.total_steps))
        whole.total_steps += segment.steps
    return whole


def _nature(task: Task) -> State:
    config = task.config_alone() | {"env": task.recipe.env_id}
    return {key: config[key] for key in sorted(config.keys() - _TRAINING_ONLY)}


def _check_same(known: Task, task: Task) -> None:
    then, now = _nature(known), _nature(task)
    for key in then:
        if then[key] != now[key]:
            raise ConfigError(
                f"tasks: {task.name!r} has {key}: {now[key]}, and the earlier run's task of that name has {then[key]}. "
                "Make them agree, or give the new task a name of its own."
            )
