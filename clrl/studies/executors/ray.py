"""Jobs as Ray tasks. A task whose node is lost starts again elsewhere, and so resumes from its checkpoint."""

import importlib.util
import math
import os
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clrl.common.errors import RunError, missing_extra
from clrl.runs.signals import StopRequest
from clrl.studies.executors import LIBRARY_BYTES, Demands, Outcomes, stages
from clrl.studies.jobs import Job, run_job

_RETRIES = 5
_POLL_SECONDS = 0.5


class Evicted(RuntimeError):
    """The job was told to stop, as when its node is drained."""


def _work(job: Job) -> str | None:
    try:
        return run_job(job)
    except KeyboardInterrupt as error:
        raise Evicted(str(error)) from None


@dataclass(frozen=True)
class RayExecutor:
    demands: Demands
    workers: int | None = None

    def __post_init__(self) -> None:
        if importlib.util.find_spec("ray") is None:
            raise missing_extra("--executor ray", "ray")

    def __call__(self, jobs: Sequence[Job], stop: StopRequest) -> Outcomes:
        import ray

        connected = ray.is_initialized()
        if not connected:
            _connect(ray)
        try:
            for stage in stages(jobs, stop):
                yield from self._run(ray, stage, stop)
        finally:
            if not connected:
                ray.shutdown()

    def _run(self, ray: Any, jobs: Sequence[Job], stop: StopRequest) -> Outcomes:
        # A worker serves one job, so that nothing that a config imports or registers reaches the next.
        # Retries are counted here, since Ray would retry a task that runs out of memory without limit.
        task = ray.remote(max_calls=1, max_retries=0, memory=self._reserved_bytes(ray))(_work)
        errors, attempts = ray.exceptions, Counter[Job]()
        passing = (Evicted, errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError)
        auto_takes_gpu = self.demands.prefers_gpu and bool(ray.cluster_resources().get("GPU"))
        waiting, cancelled = list(reversed(jobs)), False
        running: dict[Any, Job] = {}
        while running or (waiting and not stop.signal_number):
            while waiting and not stop.signal_number and len(running) < (self.workers or len(jobs)):
                job = waiting.pop()
                device = job.config["device"]
                gpus = job.trains and (device.startswith("cuda") or (device == "auto" and auto_takes_gpu))
                running[task.options(num_cpus=job.threads, num_gpus=int(gpus), name=job.name).remote(job)] = job
            if stop.signal_number and not cancelled:
                cancelled = True
                for reference in running:
                    ray.cancel(reference)
            for reference in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                job = running.pop(reference)
                try:
                    error = ray.get(reference)
                except errors.RayError as failure:
                    attempts[job] += 1
                    if isinstance(failure, passing) and attempts[job] <= _RETRIES:
                        waiting.append(job)
                        continue
                    error = f"Ray gave up on it: {failure}"
                yield job, error

    def _reserved_bytes(self, ray: Any) -> int:
        """No more than the largest node offers, since such a task would wait for ever."""
        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        largest = max((offer.get("memory", 0) for offer in offers if offer.get("CPU")), default=math.inf)
        return int(min(self.demands.job_bytes + LIBRARY_BYTES, largest))


def _connect(ray: Any) -> None:
    """Join the cluster at RAY_ADDRESS or the one on this machine, or else start one for this study."""
    # Ray would put its own handler in place of the one that asks the study to stop.
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        ray.init(include_dashboard=False, log_to_driver=False, logging_level="warning")
    except (ConnectionError, ValueError) as error:
        raise RunError(f"cannot reach Ray at {os.environ.get('RAY_ADDRESS', 'its last address')}: {error}") from error
    for number, handler in handlers.items():
        signal.signal(number, handler)
