"""Train and resume. The command line calls these too."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from clrl.common.errors import Interrupted, RunError, located
from clrl.common.state import State
from clrl.config.experiment import ExperimentConfig
from clrl.config.overrides import Overrides
from clrl.config.resolve import ConfigSource, check_fits_file, resolve_config, source_name
from clrl.runs.experiment import Experiment
from clrl.runs.machine import allocation_refused, claim_machine, provenance
from clrl.runs.project import check_sources, in_project, project_record, stored_config
from clrl.runs.start.continuation import Continuation
from clrl.runs.start.restoring import check_unchanged, own_folder
from clrl.runs.start.warm_start import WarmStart
from clrl.runs.storage.checkpoints import Checkpoints
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.logs import slugs
from clrl.runs.storage.recovery import close_gaps, resume_point, warn_in_results
from clrl.runs.stored_run import Run, load_run
from clrl.runs.trainer import OnProgress, Trainer

_log = logging.getLogger("clrl")


def train(
    config: ConfigSource,
    out: str | Path | None = None,
    *,
    overrides: Overrides = (),
    on_progress: OnProgress | None = None,
) -> Run:
    """Train from a preset's name, a YAML file or a mapping, into the folder `out`."""
    folder = RunFolder(new_folder("runs", config) if out is None else out)
    folder.check_free()
    resolved = resolve_config(config, overrides)
    with claim_machine():
        with located(source_name(config)):
            experiment = prepare(resolved)
        with folder.locked(), _explained(folder):
            folder.create(resolved.to_dict(), _provenance(experiment, folder))
            _log.info("Training into %s", folder.path)
            _run(experiment, folder, None, on_progress)
    return load_run(folder.path)


def resume(path: str | Path, *, on_progress: OnProgress | None = None) -> Run:
    """Continue a run from its newest whole checkpoint. A finished run is left as it is."""
    folder = own_folder(path)
    if folder.read_results()["status"] == "complete":
        _log.info("%s is complete; there is nothing to resume.", folder.path)
        return load_run(path)
    with folder.locked(), claim_machine(), _explained(folder), in_project(folder):
        checkpoints = Checkpoints(folder.checkpoints)
        state, config = resume_point(folder, checkpoints), stored_config(folder)
        with located(folder.config):
            if state is not None:
                check_unchanged(state["config"], folder.read_config())
                check_sources(folder)
            experiment = prepare(config, state)
        start = _provenance(experiment, folder)
        checkpoints.tidy()
        if state is not None:
            close_gaps(folder, checkpoints, state)
            _note_another_machine(state, folder.starts(), start)
        folder.record_start(start)
        _log.info("Resuming %s from step %s", folder.path, f"{state['position']['step'] if state else 0:,}")
        _run(experiment, folder, state, on_progress)
    return load_run(path)


def prepare(config: ExperimentConfig, state: State | None = None) -> Experiment:
    """Build an experiment and make every check that can be made before training."""
    experiment = build(config, state)
    experiment.check_memory()
    return experiment


def build(config: ExperimentConfig, state: State | None = None) -> Experiment:
    """Unless it is about to load the checkpoint `state`, an experiment takes over what its config starts from."""
    fresh = state is None
    if fresh:
        check_fits_file(config)
    with allocation_refused():
        experiment = Experiment(config)
        if fresh and config.init_from is not None:
            with located("init_from"):
                experiment.start = WarmStart(experiment, Path(config.init_from))
        experiment.attach_methods()
        experiment.check_users_parts()
        if fresh and config.continue_from is not None:
            with located("continue_from"):
                experiment.start = Continuation(experiment)
    experiment.choose_for_machine(state)
    return experiment


def new_folder(parent: str, config: ConfigSource) -> Path:
    name = "run" if isinstance(config, Mapping) else slugs([Path(config).stem])[0]
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path(parent, stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _run(experiment: Experiment, folder: RunFolder, state: State | None, on_progress: OnProgress | None) -> None:
    with experiment.env_pool() as pool:
        Trainer(experiment, folder, pool, on_progress).run(state)


def _note_another_machine(state: State, starts: list[State], start: State) -> None:
    then = {"threads": state["config"]["threads"], "device": (starts or [start])[-1]["device"]}
    now = {"threads": start["config"]["threads"], "device": start["device"]}
    for key in (key for key in now if then[key] != now[key]):
        warn_in_results(
            state,
            f"At step {state['position']['step']:,}, {key} changed from {then[key]} to {now[key]}. That changes the "
            "rounding, so the weights may differ from an unbroken run's.",
        )


def _provenance(experiment: Experiment, folder: RunFolder) -> State:
    return provenance(experiment.learner.device) | project_record(folder, experiment.config.to_dict())


@contextmanager
def _explained(folder: RunFolder) -> Iterator[None]:
    """Add how to carry on to whatever stopped the run."""
    command = f"clrl resume {shlex.quote(str(folder.path))}"
    try:
        yield
    except Interrupted as error:
        raise Interrupted(f"{error} Continue with:\n{command}", error.signal_number) from None
    except OSError as error:
        advice = f"Its last checkpoint is intact. Once that is mended, run:\n{command}" if folder.holds_run() else ""
        raise RunError(f"cannot write the run in {folder.path}: {error}. {advice}".strip()) from error
