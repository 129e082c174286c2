"""Running a study: check everything, tune, then run what is reported."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from clrl.common.errors import Interrupted, RunError, located
from clrl.config.experiment import parse_config
from clrl.config.overrides import Overrides
from clrl.runs.api import build, prepare
from clrl.runs.experiment import Experiment
from clrl.runs.machine import claim_machine
from clrl.runs.signals import StopRequest
from clrl.runs.storage.logs import slugs
from clrl.studies.config import read_study
from clrl.studies.executors import Executor
from clrl.studies.folder import StudyFolder
from clrl.studies.identity import digest, experiment_of
from clrl.studies.jobs import Job, beginnings
from clrl.studies.naming import describe
from clrl.studies.plan import Plan
from clrl.studies.variants import expand_study

_log = logging.getLogger("clrl")


def plan_study(source: str | Path, out: str | Path | None = None, overrides: Overrides = ()) -> Plan:
    """Nothing is written. The default folder has no date in it, so that the same command continues the study."""
    study = read_study(source, overrides)
    folder = StudyFolder(Path("studies", slugs([study.name])[0]) if out is None else out)
    folder.check_usable()
    with located(source):
        return Plan(study, expand_study(study), folder)


def check_plan(plan: Plan, runs_here: bool) -> int:
    """Build each unfinished experiment once, as its run will. Returns the bytes that the largest needs."""
    seed, jobs = plan.study.settings.seeds[0], plan.tuning_jobs()
    for cell in plan.cells:
        with located(f"variant {cell.name!r}"):
            run, scratch, others = plan.trial(cell.name, cell.candidates[0], seed)
        jobs += [run, *scratch.values(), *others.values()]
    needs: dict[str, int] = {}
    # A finished first seed does not excuse the check, since the other seeds may be new to this machine.
    unfinished = any(job.status() != "complete" for job in [*jobs, *plan.reporting_jobs()])
    with claim_machine():
        for job in jobs if unfinished else []:
            if job.trains and (key := digest(experiment_of(job.config))) not in needs:
                with located(job.label):
                    needs[key] = sum(_built(job, runs_here).memory().values())
    return max(needs.values(), default=0)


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

    with plan.folder.locked():
        try:
            for phase, jobs_of in (("Tuning", plan.tuning_jobs), ("Study", plan.reporting_jobs)):
                save()
                for job, error in _execute(phase, jobs_of(), executor):
                    failures[job] = error
                    save()
                if phase == "Tuning":
                    _choose(plan)
            shutil.rmtree(plan.folder.shared, ignore_errors=True)
        except OSError as error:
            raise RunError(f"cannot write the study in {plan.folder.path}: {error}") from error
    return {job.label: error for job, error in failures.items()}


def _choose(plan: Plan) -> None:
    plan.choose()
    for cell in plan.cells:
        if cell.name not in plan.choices:
            metric = plan.study.settings.tuning.metric
            _log.warning("No candidate of %s has a %s on all its tuning seeds, so it is not run.", cell.name, metric)
        elif cell.is_tuned:
            _log.info("Chose %s for %s.", describe(plan.choices[cell.name].settings), cell.name)


def _execute(phase: str, jobs: Sequence[Job], executor: Executor) -> Iterable[tuple[Job, str]]:
    """Run the jobs that are not complete, and yield those that fail."""
    left = [job for job in jobs if job.status() != "complete"]
    count, total = len(jobs) - len(left), len(jobs)
    if jobs:
        _log.info("%s: %d of %d runs complete so far.", phase, count, total)
    if not left:
        return
    shared = beginnings(left)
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
