"""A process for each job on this machine, so that a crash takes only its own run down."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import ModuleType

from clrl.common.cores import available_cores
from clrl.common.errors import ConfigError
from clrl.runs.machine import memory_limit
from clrl.runs.signals import StopRequest
from clrl.studies.executors import LIBRARY_BYTES, Outcomes
from clrl.studies.jobs import Beginning, Job, run_job

_log = logging.getLogger("clrl")
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class LocalExecutor:
    workers: int | None = None
    job_bytes: int = 0
    """The most memory that a job needs, beside Python and its libraries."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ConfigError(f"workers: must be at least 1, not {self.workers}")

    def has_room(self, running: Sequence[Job], job: Job) -> bool:
        """By default, jobs start while their threads fit the cores and their buffers fit the memory."""
        if self.workers is not None:
            return len(running) < self.workers
        fits_cores = sum(each.threads for each in running) + job.threads <= available_cores()
        fits_memory = (len(running) + 1) * (self.job_bytes + LIBRARY_BYTES) <= memory_limit()
        return not running or (fits_cores and fits_memory)

    def __call__(self, jobs: Sequence[Job], stop: StopRequest) -> Outcomes:
        threads = sum(sorted((job.threads for job in jobs), reverse=True)[: self.workers or 1])
        if threads > available_cores():
            _log.warning("The runs will use %d threads at once, on %d cores.", threads, available_cores())
        # The server imports torch once, where a fresh interpreter would spend seconds on it for every job.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        waiting = list(jobs)
        running: dict[Connection, tuple[Job, BaseProcess]] = {}
        try:
            while running or (waiting and not stop.signal_number):
                while waiting and not stop.signal_number:
                    busy = [job for job, _ in running.values()]
                    if (job := _next_job(waiting, busy)) is None or not self.has_room(busy, job):
                        break
                    waiting.remove(job)
                    reader, writer = context.Pipe(duplex=False)
                    started = context.Process(target=_work, args=(job, writer))
                    try:
                        with writer, _script_hidden():
                            started.start()
                        running[reader] = job, started
                    except (OSError, EOFError) as error:
                        yield job, f"its process could not be started: {error!r}"
                # The pipe tells of a job's end even if a signal to the whole group has ended the server.
                ended = wait(list(running), _POLL_SECONDS)
                for pipe, (job, process) in list(running.items()):
                    if pipe in ended:
                        del running[pipe]
                        yield job, _outcome(process, pipe)
                    elif stop.signal_number:
                        process.terminate()
        finally:
            for _, process in running.values():
                process.kill()
                process.join()


@contextmanager
def _script_hidden() -> Iterator[None]:
    """multiprocessing would run the user's script again in each process. A job brings what it needs of that."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _next_job(waiting: Sequence[Job], running: Sequence[Job]) -> Job | None:
    """While a beginning trains, the jobs that do not branch from it may use the other cores."""
    held = {branch for job in (*waiting, *running) if isinstance(job, Beginning) for branch in job.branches}
    return next((job for job in waiting if job not in held), None)


def _outcome(process: BaseProcess, pipe: Connection) -> str | None:
    with pipe, suppress(EOFError):
        return pipe.recv()
    process.join()
    if (status := process.exitcode or 0) < 0:
        return f"its process was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"its process exited with status {status}"


def _work(job: Job, pipe: Connection) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        error = run_job(job)
    except KeyboardInterrupt:
        error = "it was interrupted"
    with suppress(BrokenPipeError):
        pipe.send(error)


def _stop_with_parent() -> None:
    """If the study is killed, its runs save a checkpoint and end, rather than hold the cores unseen."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
