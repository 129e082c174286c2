"""Starting a new run from weights that were stored before."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from clrl.common.errors import ConfigError, located
from clrl.common.seeding import stream
from clrl.envs.vector.vector_env import EnvPool
from clrl.learning.growth import Parts, carried
from clrl.nets.sb3.zips import import_zip
from clrl.runs.experiment import Experiment
from clrl.runs.session import Session
from clrl.runs.start.restoring import last_checkpoint
from clrl.runs.storage.checkpoints import is_checkpoint, read_checkpoint
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.weights import read_weights

# They change what the weights compute, and no shape shows it.
_UNSEEN_SETTINGS = ("activation_fn", "identity_scale")


class WarmStart:
    """`init_from`: only the network is taken over, with its observation statistics."""

    def __init__(self, experiment: Experiment, source: Path) -> None:
        network, self._warnings = experiment.learner.network, list[str]()
        is_zip = source.is_file() and (source.suffix.lower() == ".zip" or zipfile.is_zipfile(source))
        stored = _read_zip(source, experiment) if is_zip else _read(source)
        tasks: list[tuple[Parts, Parts]] = []
        left: Parts = []
        if not is_zip and (run := _run_of(source)):
            self._check_alike(run, experiment)
            tasks, left = _paired_by_name(_stored_names(run), experiment)
        network.load_state_dict(carried(stored, network.state_dict(), tasks, left))

    def _check_alike(self, run: RunFolder, experiment: Experiment) -> None:
        config = run.read_config()
        for key in _UNSEEN_SETTINGS:
            if (then := config["agent"][key]) != getattr(experiment.config.agent, key):
                raise ConfigError(f"agent.{key} must be {then}, as in the stored network")
        if config["methods"]:
            self._warnings.append(
                f"init_from takes the weights alone: what {', '.join(config['methods'])} remembered of the earlier "
                "tasks is dropped, and so is the optimizer's state. continue_from keeps both."
            )

    def begin(self, session: Session, pool: EnvPool, report: Callable[[str], None]) -> None:
        session.evaluator.untrained.draw(session.learner)
        session.recorder.warn_once(*self._warnings)


def _run_of(source: Path) -> RunFolder | None:
    """The run that `source` is, or whose checkpoint or file of weights it is."""
    return next((run for run in map(RunFolder, (source, source.parent.parent)) if run.holds_run()), None)


def _stored_names(run: RunFolder) -> list[str]:
    """The name behind each of its task numbers. An inferred task has that of the true task which it stood for."""
    results = run.read_results()
    names = results.get("tasks", [])
    if not (inference := run.read_config().get("task_inference")):
        return names
    found = dict(enumerate((results.get("inference") or {}).get("true_task_of", [])))
    return ["" if found.get(task) is None else names[found[task]] for task in range(inference["max_tasks"])]


def _paired_by_name(names: list[str], experiment: Experiment) -> tuple[list[tuple[Parts, Parts]], Parts]:
    """Each task's parts beside those of the stored task that it starts from, and the stored parts that are left.

    Inferred tasks have no names yet, so they take the stored ones' parts in order.
    """
    network, blueprint = experiment.learner.network, experiment.learner.blueprint
    origins = _origins(names, [task.name for task in experiment.sequence.tasks])
    if blueprint.identity == "none" or experiment.config.task_inference or origins == [*range(len(names))]:
        return [], []
    # Where parts follow the order of first visits, another order would change what they compute.
    if hasattr(network, "ranks") or (blueprint.settings.network and not network.task_parts(0)):
        raise ConfigError(
            f"this network's parts cannot be matched to tasks by name, so list the tasks as the stored run does: "
            f"{', '.join(names):.1000}. continue_from can add to them."
        )
    heirs = {origin: task for task, origin in enumerate(origins)}
    actions = tuple(blueprint.actions[heirs.get(origin, 0)] for origin in range(len(names)))
    like_stored = experiment.network(replace(blueprint, actions=actions, visits=(*range(len(names)),)), stream(0))
    tasks: list[tuple[Parts, Parts]] = [
        ([] if origin is None else like_stored.task_parts(origin), network.task_parts(task))
        for task, origin in enumerate(origins)
    ]
    return tasks, [
        part for origin in range(len(names)) if origin not in heirs for part in like_stored.task_parts(origin)
    ]


def _origins(stored: list[str], wanted: list[str]) -> list[int | None]:
    """The stored task that each wanted one starts from. If no name agrees, the two networks are taken to be alike.

    A task with a new name takes its position's, unless that belongs to another task by name.
    """
    if not set(stored) & set(wanted):
        return [*range(len(stored))]
    free = [place for place, name in enumerate(stored) if name not in wanted]
    return [
        stored.index(name) if name in stored else place if place in free else None for place, name in enumerate(wanted)
    ]


def _read_zip(source: Path, experiment: Experiment) -> Mapping[str, Tensor]:
    """A stable-baselines3 model knows one task, which is taken to be the first that the sequence lists and trains."""
    model, sequence = experiment.learner, experiment.sequence
    task = next(task for task in sequence.tasks if not task.config.eval_only)
    own_shape = task.trial.reader.format.shape
    with located(f"read as a model of {task.name!r}"):
        for feature, is_on in (
            ("action_scaling", task.trial.rescales_actions),
            ("action_mask", task.observations.mask),
        ):
            if is_on:
                raise ConfigError(f"it was trained without clrl's {feature}. Give the task without: [{feature}].")
        return import_zip(source, model.network, 0 if model.blueprint.identity == "none" else task.identity, own_shape)


def _read(source: Path) -> Mapping[str, Tensor]:
    if not source.exists():
        raise ConfigError(f"{source} does not exist")
    if source.is_file():
        return read_weights(source)
    if is_checkpoint(source):
        state = read_checkpoint(source)
    else:
        folder = RunFolder(source)
        folder.check_readable()
        if "sb3" in folder.read_config():
            raise ConfigError(
                f"{source} was trained by stable-baselines3, so it holds no weights. Name the model's zip."
            )
        state = last_checkpoint(folder)
    return state["deployed"] or state["learners"][0]["network"]
