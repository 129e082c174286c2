"""Training the `shared_visits` of several runs once, and leaving each of them a checkpoint to resume from."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from clrl.common.state import State
from clrl.config.experiment import parse_config
from clrl.envs.vector.vector_env import EnvPool
from clrl.methods.registry import find_method
from clrl.runs.api import prepare
from clrl.runs.compatibility import attach_methods, decides_network, identity_under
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
    methods = {name: find_method(name) for name in config["methods"]}
    agent = config["agent"]
    if not config["sequence"]["hide_identity"]:
        agent = agent | {"task_identity": identity_under(parse_config(config), methods)}
    acting = {name: config["methods"][name] for name, method in methods.items() if decides_network(method)}
    return config | {"agent": agent, "methods": acting}


def train_beginning(config: State, path: Path, branches: Mapping[Path, State]) -> None:
    """Train or resume `config` in `path`, watched by every branch's methods. Then write the branches, and delete it."""
    folder = RunFolder(path)
    with folder.locked(), claim_machine():
        checkpoints = Checkpoints(folder.checkpoints)
        state = resume_point(folder, checkpoints)
        checkpoints.tidy()
        if state is not None:
            close_gaps(folder, checkpoints, state)
        experiment = prepare(parse_config(config), fresh=state is None)
        learner, learners = experiment.learner, experiment.agent.learners
        for branch in branches.values():
            for name, settings in parse_config(branch).methods.items():
                if name not in config["methods"] and (alias := _alias(name, branch)) not in learner.methods:
                    attach_methods(learners, {name: settings}, config["seed"])
                    for each in (each for each in learners if name in each.methods):
                        each.attach(alias, each.methods.pop(name))
        if not folder.holds_run():
            folder.create(config, provenance(learner.device))
        with experiment.env_pool() as pool, suppress(_Branched):
            _SharedTrainer(experiment, folder, pool, branches).run(state)
    shutil.rmtree(path)


def _alias(name: str, config: State) -> str:
    """Branches with the same settings of a method share its one instance."""
    return f"{name} {json.dumps(config['methods'][name], sort_keys=True)}"


class _Branched(Exception):
    """The shared visits are over."""


class _SharedTrainer(Trainer):
    """Stops after the last shared step, so that each branch makes its own consolidation."""

    def __init__(
        self, experiment: Experiment, folder: RunFolder, pool: EnvPool, branches: Mapping[Path, State]
    ) -> None:
        super().__init__(experiment, folder, pool, lambda *_: None)
        self._branches = branches

    def _end_segment(self) -> None:
        if self.session.position.segment + 1 < self.config.shared_visits:
            super()._end_segment()
            return
        self.session.check_weights()
        self.session.position.due = None
        for target, config in self._branches.items():
            # A run that has made a start of its own gets to the same place.
            if not any(target.glob("*")):
                self._write_branch(config, target)
        raise _Branched

    def _write_branch(self, config: State, target: Path) -> None:
        """It is written aside and then moved, so that a kill leaves no half of a run."""
        session, folder = self.session, RunFolder(self.folder.path / "branch")
        shutil.rmtree(folder.path, ignore_errors=True)
        folder.path.mkdir()
        folder.create(config, provenance(self.learner.device) | project_record(RunFolder(target)))
        shutil.copytree(self.folder.weights, folder.weights)
        sequence, scoreboard = self.experiment.sequence, session.evaluator.scoreboard
        recorder = Recorder(folder, sequence, scoreboard, config["seed"], session.evaluator.plan.is_sparse)
        recorder.open(config)
        recorder.logs.copy_from(self.folder)
        state: State = self.state_dict() | {"config": folder.read_config()}
        state["recorder"]["logs"] = recorder.logs.lengths()
        for learner in state["learners"]:
            held = learner["methods"]
            aliases = {name: name if name in held else _alias(name, config) for name in config["methods"]}
            learner["methods"] = {name: held[alias] for name, alias in aliases.items() if alias in held}
        Checkpoints(folder.checkpoints).save(state, session.position.step, config["checkpoint"]["keep"])
        folder.path.rename(target)
