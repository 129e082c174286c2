"""Running a study: check everything, tune, then run what is reported."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from clrl.common.errors import Interrupted, RunError, located
from clrl.config.experiment import parse_config
from clrl.config.overrides import Overrides
from clrl.config.resolve import ConfigSource, source_name
from clrl.runs.api import build, prepare
from clrl.runs.experiment import Experiment
from clrl.runs.machine import claim_machine
from clrl.runs.signals import StopRequest
from clrl.runs.storage.folder import RunFolder, write_text
from clrl.runs.storage.logs import slugs
from clrl.studies.config import read_study
from clrl.studies.executors import Demands, Executor
from clrl.studies.folder import StudyFolder, reported_runs
from clrl.studies.identity import digest, experiment_of
from clrl.studies.jobs import Job, Reevaluation, beginnings
from clrl.studies.measurable import check_measurable
from clrl.studies.naming import describe, listing
from clrl.studies.plan import Plan
from clrl.studies.variants import expand_study

_log = logging.getLogger("clrl")


def plan_study(source: ConfigSource, out: str | Path | None = None, overrides: Overrides = ()) -> Plan:
    """Nothing is written. The default folder has no date in it, so that the same command continues the study."""
    study = read_study(source, overrides)
    folder = StudyFolder(Path("studies", slugs([study.name])[0]) if out is None else out)
    folder.check_usable()
    with located(source_name(source)):
        return Plan(study, expand_study(study), folder)


def check_plan(plan: Plan, runs_here: bool) -> Demands:
    """Build each unfinished experiment once, as its run will."""
    seed, jobs = plan.study.settings.seeds[0], plan.tuning_jobs()
    tuning = set(jobs)
    for cell in plan.cells:
        with located(f"variant {cell.name!r}"):
            run, scratch, others = plan.trial(cell.name, cell.candidates[0], seed)
        jobs += [run, *scratch.values(), *others.values()]
    needs: dict[str, int] = {}
    prefers_gpu = False
    # A finished first seed does not excuse the check, since the other seeds may be new to this machine.
    unfinished = any(job.status() != "complete" for job in [*jobs, *plan.reporting_jobs()])
    with claim_machine():
        for job in jobs if unfinished else []:
            if job.trains and (key := digest(experiment_of(job.config))) not in needs:
                with located(job.label):
                    experiment = _built(job, runs_here)
                    needs[key] = sum(experiment.memory().values())
                    prefers_gpu |= experiment.prefers_gpu
                    if job in tuning:
                        check_measurable(plan.study.settings.tuning.metric, experiment)
    return Demands(max(needs.values(), default=0), prefers_gpu)


def _built(job: Job, runs_here: bool) -> Experiment:
    if runs_here:
        return prepare(parse_config(job.config))
    # A cluster's nodes may have the GPU and the memory that the machine that submits lacks.
    return build(parse_config(job.config | {"device": "cpu"}))


def run_study(plan: Plan, executor: Executor) -> dict[str, str]:
    """Returns why each job failed, by its label. One failure does not stop the others."""
    failures: dict[Job, str] = {}

    def save() -> None:
        plan.folder.write(plan.manifest({job.name: error for job, error in failures.items()}))

    def train(phase: str, jobs: list[Job]) -> None:
        for job, error in _execute(phase, jobs, executor, beginnings(jobs)):
            failures[job] = error
            save()

    with plan.folder.locked():
        for line in plan.news():
            _log.info("%s", line)
        try:
            save()
            write_text(plan.folder.source, plan.study.text)
            train("Tuning", plan.tuning_jobs())
            unchosen = _choose(plan)
            save()
            train("Study", plan.reporting_jobs())
            if plan.episodes:
                failures |= _reevaluate(plan.reporting_jobs(), plan.episodes, executor)
            shutil.rmtree(plan.folder.shared, ignore_errors=True)
        except OSError as error:
            raise RunError(f"cannot write the study in {plan.folder.path}: {error}") from error
    return {job.label: error for job, error in failures.items()} | unchosen


def reevaluate_study(folder: StudyFolder, episodes: int, executor: Executor) -> dict[str, str]:
    """Its report uses the new episodes once every finished run has them. Returns failures as `run_study` does."""
    with folder.locked():
        manifest = folder.read()
        runs = {name: RunFolder(folder.runs / name) for name in reported_runs(manifest)}
        jobs = [
            Job(name, run.read_config(), folder.path.resolve(), name) for name, run in runs.items() if run.holds_run()
        ]
        if not (failures := _reevaluate(jobs, episodes, executor)):
            folder.write(manifest | {"episodes": episodes})
    return {job.label: error for job, error in failures.items()}


def _reevaluate(jobs: Iterable[Job], episodes: int, executor: Executor) -> dict[Job, str]:
    finished = [job for job in jobs if job.trains and job.status() == "complete"]
    again = [Reevaluation(**vars(job), episodes=episodes) for job in finished]
    return dict(_execute(f"Evaluation with {episodes} episodes", again, executor))


def raise_failures(failures: dict[str, str], folder: StudyFolder) -> None:
    if failures:
        raise RunError(
            f"{len(failures)} of the study's runs failed: {listing([f'({label})' for label in failures])}. The first: "
            f"{next(iter(failures.values())):.500}\nTheir logs are in {folder.logs}, and the same command tries again."
        )


def _choose(plan: Plan) -> dict[str, str]:
    """Returns why a variant cannot be run, by its name."""
    plan.choose()
    reason, unchosen = (
        f"no candidate has a {plan.study.settings.tuning.metric} on all its tuning seeds",
        dict[str, str](),
    )
    for cell in plan.cells:
        if cell.name not in plan.choices:
            _log.warning("%s is not run: %s.", cell.name, unchosen.setdefault(cell.name, reason))
        elif cell.is_tuned:
            _log.info("Chose %s for %s.", describe(plan.choices[cell.name].settings), cell.name)
    return unchosen


def _execute(
    phase: str, jobs: Sequence[Job], executor: Executor, shared: Sequence[Job] = ()
) -> Iterable[tuple[Job, str]]:
    """Run the jobs that are not complete, and yield those that fail."""
    left = [job for job in jobs if job.status() != "complete"]
    count, total = len(jobs) - len(left), len(jobs)
    if jobs:
        _log.info("%s: %d of %d runs complete so far.", phase, count, total)
    if not left:
        return
    with StopRequest() as stop:
        for job, error in executor([*shared, *left], stop):
            count += job not in shared
            if error is None:
                _log.info("[%d/%d] %s", count, total, job.label)
            elif not stop.signal_number:
                _log.warning("[%d/%d] %s failed: %s\nIts log is %s", count, total, job.label, error, job.log)
                if job in shared:
                    _log.warning("Without it, each of those runs trains its own beginning.")
                else:
                    yield job, error
    if stop.signal_number:
        raise Interrupted("Stopped. The same command continues the study.", stop.signal_number)
