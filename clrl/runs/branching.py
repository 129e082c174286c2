"""Training the `shared_visits` of several runs once, and leaving each of them a checkpoint to resume from."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from clrl.common.state import State
from clrl.config.experiment import parse_config
from clrl.runs.api import prepare
from clrl.runs.compatibility import DECIDING, agent_settings_under, build_methods, identity_under, needs_by_name
from clrl.runs.experiment import Experiment
from clrl.runs.machine import claim_machine, provenance
from clrl.runs.project import project_record
from clrl.runs.records.recorder import Recorder
from clrl.runs.storage.checkpoints import Checkpoints
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.recovery import close_gaps, resume_point
from clrl.runs.trainer import Trainer


def beginning_of(config: State) -> State:
    """The config without the methods that wait. Runs that agree in it train their first visits alike."""
    parsed, agent = parse_config(config), config["agent"]
    needs = needs_by_name(parsed.methods)
    # A method that waits may still bring heads or LayerNorm.
    agent = agent | {"layer_norm": agent_settings_under(parsed, needs).layer_norm}
    if not parsed.sequence.hide_identity:
        agent["task_identity"] = identity_under(parsed, needs)
    acting = {name: settings for name, settings in config["methods"].items() if needs[name] & DECIDING}
    return config | {"agent": agent, "methods": acting}


def train_beginning(config: State, path: Path, branches: Mapping[Path, State]) -> None:
    """Train or resume `config` in `path`, watched by every branch's methods. Then write the branches, and delete it.

    A branch whose method did not watch the steps so far is not written, and trains its first visits itself.
    """
    folder = RunFolder(path)
    with folder.locked(), claim_machine():
        checkpoints = Checkpoints(folder.checkpoints)
        state = resume_point(folder, checkpoints)
        checkpoints.tidy()
        if state is not None:
            close_gaps(folder, checkpoints, state)
            watching = state["learners"][0]["methods"].keys()
            branches = {path: each for path, each in branches.items() if watching >= {*_aliases(each, config).values()}}
        experiment = prepare(parse_config(config), state)
        for branch in branches.values():
            _attach_watchers(experiment, branch, _aliases(branch, config))
        if not folder.holds_run():
            folder.create(config, provenance(experiment.learner.device))
        with experiment.env_pool() as pool:
            trainer = Trainer(experiment, folder, pool)
            trainer.run(state, until=config["shared_visits"])
        for target, branch in branches.items():
            # A run that has made a start of its own gets to the same place.
            if not any(target.glob("*")):
                _write_branch(trainer, branch, _aliases(branch, config), target)
    shutil.rmtree(path)


def _aliases(branch: State, beginning: State) -> dict[str, str]:
    """The name of each of a branch's methods in the beginning, where those with the same settings share an instance."""
    return {
        name: name if name in beginning["methods"] else f"{name} {json.dumps(settings, sort_keys=True)}"
        for name, settings in branch["methods"].items()
    }


def _attach_watchers(experiment: Experiment, branch: State, aliases: Mapping[str, str]) -> None:
    learners = experiment.agent.learners
    for name, settings in parse_config(branch).methods.items():
        if aliases[name] not in experiment.learner.methods:
            build_methods(learners, {name: settings}, branch["seed"])
            for learner in (each for each in learners if name in each.methods):
                learner.attach(aliases[name], learner.methods.pop(name))


def _write_branch(trainer: Trainer, config: State, aliases: Mapping[str, str], target: Path) -> None:
    """It is written aside and then moved, so that a kill leaves no half of a run."""
    session, shared, folder = trainer.session, trainer.folder, RunFolder(trainer.folder.path / "branch")
    shutil.rmtree(folder.path, ignore_errors=True)
    folder.path.mkdir()
    folder.create(config, provenance(trainer.learner.device) | project_record(RunFolder(target), config))
    shutil.copytree(shared.weights, folder.weights)
    evaluator = session.evaluator
    recorder = Recorder(
        folder, trainer.experiment.sequence, evaluator.scoreboard, config["seed"], evaluator.plan.is_sparse
    )
    recorder.open(config)
    recorder.logs.copy_from(shared)
    state = Checkpoints(shared.checkpoints).newest()
    assert state is not None
    state["config"], state["recorder"]["logs"] = folder.read_config(), recorder.logs.lengths()
    # The branch chooses anew, since that depends on its own methods.
    state["compiles"] = config["compile"]
    for learner in state["learners"]:
        held = learner["methods"]
        learner["methods"] = {name: held[alias] for name, alias in aliases.items() if alias in held}
    Checkpoints(folder.checkpoints).save(state, session.position.step, config["checkpoint"]["keep"])
    folder.path.rename(target)
