"""Jobs as Slurm arrays, through submitit. One that gets Slurm's warning signal is requeued."""

import getpass
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clrl.common.errors import ConfigError, RunError, missing_extra, unknown
from clrl.runs.signals import StopRequest
from clrl.studies.executors import Outcomes, stages
from clrl.studies.jobs import Job, run_job

_DEFAULTS = {"job_name": "clrl", "time": 240, "signal_delay_s": 120, "stderr_to_stdout": True}
_MOST_TIMEOUTS = 100
# Slurm's default MaxArraySize is 1,001.
_LARGEST_ARRAY = 1000
_POLL_SECONDS = 0.5
_SECONDS_BETWEEN_QUERIES = 30
_LONGEST_GRACE_SECONDS = 900


class Requeueable:
    """submitit requeues at once on its warning signal. This holds it back until the run has saved a checkpoint."""

    def __call__(self, job: Job) -> str | None:
        import submitit

        warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        requeue: Any = signal.getsignal(warning)
        warned = threading.Event()

        def stop_run(*_: object) -> None:
            warned.set()
            signal.raise_signal(signal.SIGTERM)

        # Until the trainer takes SIGTERM over, there is nothing to save.
        bypass = signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(warning, stop_run)
        try:
            return run_job(job)
        except KeyboardInterrupt:
            signal.signal(signal.SIGTERM, bypass)
            # With a grace time, a pre-emption's SIGTERM comes before the warning. Without one, or after `scancel`,
            # no warning comes, and Slurm kills the job.
            if warned.wait(_LONGEST_GRACE_SECONDS):
                requeue(warning, None)
            sys.exit(128 + signal.SIGTERM)

    def checkpoint(self, job: Job) -> Any:
        """The same call again, since the run's own folder holds its state."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, job)


class SlurmExecutor:
    def __init__(self, logs: Path, parameters: Mapping[str, Any], workers: int | None = None) -> None:
        try:
            import submitit
        except ImportError:
            raise missing_extra("--executor slurm", "slurm") from None
        self.folder = logs.resolve() / "slurm"
        self.parameters = _DEFAULTS | dict(parameters) | ({"array_parallelism": workers} if workers else {})
        known = submitit.SlurmExecutor._valid_parameters()
        for key in parameters:
            if key not in known:
                raise ConfigError(f"slurm: {unknown('key', key, known)}")
        if type(self.parameters["time"]) is not int or self.parameters["time"] < 1:
            raise ConfigError(f"slurm.time: must be a whole number of minutes, not {self.parameters['time']!r}")
        if "%" in str(self.folder) or not str(self.folder).isprintable():
            raise ConfigError(f"Slurm cannot write to {self.folder}, since it reads % and line breaks as its own")
        self._check_installed()

    def _check_installed(self) -> None:
        if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise ConfigError("--executor slurm needs Slurm's sbatch, srun and squeue on the PATH")

    def _submit(self, jobs: Sequence[Job]) -> list[Any]:
        import submitit

        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=_MOST_TIMEOUTS)
        executor.update_parameters(**{"cpus_per_task": max(job.threads for job in jobs)} | self.parameters)
        try:
            return executor.map_array(Requeueable(), jobs)
        except submitit.core.utils.FailedJobError as error:
            raise RunError(f"Slurm refused the jobs: {error}") from error

    def _queued(self, submitted: Sequence[Any]) -> set[str]:
        """submitit asks `sacct`, which says nothing on a cluster without accounting."""
        command = ["squeue", "--noheader", "--array", "--all", "--format=%i", f"--user={getpass.getuser()}"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        # A busy controller is no reason to give up on its jobs.
        return {each.job_id for each in submitted} if answer.returncode else set(answer.stdout.split())

    def __call__(self, jobs: Sequence[Job], stop: StopRequest) -> Outcomes:
        for stage in stages(jobs, stop):
            yield from self._run(stage, stop)

    def _run(self, jobs: Sequence[Job], stop: StopRequest) -> Outcomes:
        running: dict[Job, Any] = {}
        try:
            for start in range(0, len(jobs), _LARGEST_ARRAY):
                array = jobs[start : start + _LARGEST_ARRAY]
                running |= zip(array, self._submit(array), strict=True)
            missing: set[Job] = set()
            asked = time.monotonic()
            while running and not stop.signal_number:
                time.sleep(_POLL_SECONDS)
                lost: set[Job] = set()
                if time.monotonic() - asked > _SECONDS_BETWEEN_QUERIES:
                    asked, queued = time.monotonic(), self._queued(list(running.values()))
                    gone = {job for job, submitted in running.items() if submitted.job_id not in queued}
                    # Twice in a row, since a shared file system may show a result late.
                    lost, missing = gone & missing, gone
                for job, submitted in list(running.items()):
                    if submitted.paths.result_pickle.exists() or job in lost:
                        yield job, _outcome(job, running.pop(job))
        finally:
            for submitted in running.values():
                submitted.cancel(check=False)


def _outcome(job: Job, submitted: Any) -> str | None:
    if submitted.paths.result_pickle.exists() and submitted.exception() is None:
        return submitted.result()
    if job.status() == "complete":
        return None
    return (
        f"Slurm's job {submitted.job_id} ended before the run did, as when it is cancelled or pre-empted without "
        f"warning. The same command continues it. See {submitted.paths.stdout}"
    )
