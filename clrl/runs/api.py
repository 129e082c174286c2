"""Train, resume and evaluate. The command line calls these too."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from clrl.common.errors import ConfigError, Interrupted, RunError, located
from clrl.common.state import State
from clrl.config.defaults import with_defaults
from clrl.config.experiment import MACHINE_KEYS, ExperimentConfig
from clrl.config.overrides import Overrides
from clrl.config.resolve import ConfigSource, check_fits_file, resolve_config, source_name
from clrl.evaluation.blind import ActionLog
from clrl.evaluation.evaluator import Evaluator
from clrl.evaluation.scoreboard import mean_and_error
from clrl.evaluation.video import prepare_video, record_episode
from clrl.runs.experiment import Experiment
from clrl.runs.loading import Run, load_run
from clrl.runs.machine import claim_machine, provenance
from clrl.runs.project import changed_modules, in_project, project_record, stored_config
from clrl.runs.storage.checkpoints import Checkpoints
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.logs import slugs
from clrl.runs.storage.recovery import close_gaps, resume_point, warn_in_results
from clrl.runs.trainer import OnProgress, Trainer
from clrl.runs.warm_start import load_initial_weights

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
    folder = _own_folder(path)
    if folder.read_results()["status"] == "complete":
        _log.info("%s is complete; there is nothing to resume.", folder.path)
        return load_run(path)
    with folder.locked(), claim_machine(), _explained(folder), in_project(folder):
        checkpoints = Checkpoints(folder.checkpoints)
        state = resume_point(folder, checkpoints)
        config = stored_config(folder)
        with located(folder.config):
            if state is not None:
                _check_unchanged(state["config"], folder.read_config())
            experiment = prepare(config, fresh=state is None)
        if state is not None and state["config"]["threads"] != config.threads:
            _log.warning("threads has changed, so the last bits of the weights may differ from an unbroken run's.")
        checkpoints.tidy()
        if state is not None:
            close_gaps(folder, checkpoints, state)
            if changed := changed_modules(folder):
                step = state["position"]["step"]
                warn_in_results(state, f"The code of {', '.join(changed)} changed before the resume at step {step:,}.")
        folder.record_start(_provenance(experiment, folder))
        _log.info("Resuming %s from step %s", folder.path, f"{state['position']['step'] if state else 0:,}")
        _run(experiment, folder, state, on_progress)
    return load_run(path)


def evaluate(path: str | Path, *, episodes: int | None = None, video: bool = False, blind: bool = False) -> State:
    """Play every task with a run's newest checkpoint. Nothing in the run changes, except for `videos/`.

    With `blind`, each task is then played again with actions drawn from those just taken, and that play is reported.
    """
    if video:
        prepare_video()
    folder = _own_folder(path)
    with claim_machine(), in_project(folder):
        experiment, state = restore(folder.path, {} if episodes is None else {"evaluation.episodes": episodes})
        config, tasks = experiment.config, experiment.sequence.tasks
        results = {}
        with experiment.env_pool() as pool:
            evaluator = Evaluator(experiment.schedule, config.evaluation, config.seed, pool)
            scoreboard = evaluator.scoreboard
            scoreboard.load_state_dict(state["recorder"]["scoreboard"])
            scoreboard.measure_random_policy(config.evaluation, config.seed, pool)
            for task, slug in zip(tasks, slugs([task.name for task in tasks]), strict=True):
                policy, sighted = experiment.policy(task), {}
                if blind:
                    log = ActionLog(policy)
                    played = evaluator.play(task, log)
                    policy, sighted = log.blind_policy(), {"sighted_return": mean_and_error(played)[0]}
                played = evaluator.play(task, policy)
                mean, error = mean_and_error(played)
                film = folder.path / "videos" / f"{slug}.mp4" if video else None
                if film is not None:
                    film.parent.mkdir(exist_ok=True)
                    record_episode(task, policy, config.seed, config.evaluation.max_episode_steps, film)
                results[task.name] = {
                    "return": mean,
                    "standard_error": error if len(played) > 1 else None,
                    "score": scoreboard.normalized(task, mean),
                    "returns": [episode.total for episode in played],
                    "capped": sum(episode.capped for episode in played),
                    "video": film,
                } | sighted
    return {"step": state["position"]["step"], "tasks": results}


def prepare(config: ExperimentConfig, fresh: bool = True) -> Experiment:
    """Build an experiment and make every check that can be made before training."""
    if fresh:
        check_fits_file(config)
    experiment = Experiment(config)
    if fresh and config.init_from is not None:
        load_initial_weights(experiment.learner, Path(config.init_from), experiment.sequence)
    experiment.attach_methods()
    experiment.check_memory()
    return experiment


def restore(path: str | Path, overrides: Overrides = ()) -> tuple[Experiment, State]:
    """A run's experiment with the learner and the methods of its newest checkpoint, and that checkpoint."""
    folder = _own_folder(path)
    if (state := Checkpoints(folder.checkpoints).newest()) is None:
        raise ConfigError(f"{folder.path} has no checkpoint yet")
    with in_project(folder):
        config = stored_config(folder, overrides)
        with located(folder.config):
            _check_unchanged(state["config"], folder.read_config(), free=("evaluation",))
            experiment = Experiment(config)
            experiment.attach_methods()
    experiment.learner.load_state_dict(state["learner"])
    return experiment, state


def new_folder(parent: str, config: ConfigSource) -> Path:
    name = "run" if isinstance(config, Mapping) else slugs([Path(config).stem])[0]
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path(parent, stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _run(experiment: Experiment, folder: RunFolder, state: State | None, on_progress: OnProgress | None) -> None:
    with experiment.env_pool() as pool:
        Trainer(experiment, folder, pool, on_progress or (lambda *_: None)).run(state)


def _provenance(experiment: Experiment, folder: RunFolder) -> State:
    return provenance(experiment.learner.device) | project_record(folder)


def _own_folder(path: str | Path) -> RunFolder:
    """By a path that holds from any working directory."""
    folder = RunFolder(Path(path).expanduser().absolute())
    folder.check_readable()
    if "sb3" in folder.read_config():
        raise ConfigError(
            f"{folder.path} was trained by stable-baselines3, so only its own saved model can continue it"
        )
    return folder


def _check_unchanged(stored: State, present: State, free: tuple[str, ...] = ()) -> None:
    stored, present = with_defaults(stored), with_defaults(present)
    for key in sorted((stored.keys() | present.keys()) - {*MACHINE_KEYS, *free}):
        if stored.get(key) != present.get(key):
            raise ConfigError(
                f"{key}: was edited after the checkpoint was made. Undo the edit, or start a new run with init_from."
            )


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
