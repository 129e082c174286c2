"""Many copies of one task, stepped together, here and in worker processes."""

import itertools
import math
import mmap
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from clrl.common.seeding import derive_seed
from clrl.common.state import State
from clrl.envs.checks.watchdog import Watchdog
from clrl.envs.errors import FAILURES, EnvError, cause_of
from clrl.envs.protocol import EnvBuffers, Envs, Finished, RolloutMetrics
from clrl.envs.vector.cartpoles import CartPoleShard
from clrl.envs.vector.shard import Backend, Shard
from clrl.envs.vector.user_batch import UserBatch
from clrl.envs.vector.workers import Worker
from clrl.tasks.sequence import Segment
from clrl.tasks.task import Task

# Starting a worker and loading its envs is slower than any step.
_START_SECONDS = 120.0


class EnvPool:
    """The processes that step a run's envs: this one, and workers that start when first needed."""

    def __init__(self, processes: int = 1, timeout: float = 300.0, simulators_only: bool = False) -> None:
        self.timeout = timeout
        self.watchdog = Watchdog(timeout)
        self.keys = itertools.count()
        self.warnings: list[str] = []
        """The envs that could not be closed."""
        self._processes = processes
        self._simulators_only = simulators_only
        self._workers: list[Worker] = []

    def workers_for(self, task: Task, size: int) -> list[Worker]:
        if self._simulators_only and not task.recipe.is_simulator:
            return []
        count = min(self._processes, size) - 1
        self._workers += [Worker() for _ in range(count - len(self._workers))]
        return self._workers[:count]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.watchdog.close()
        while self._workers:
            self._workers.pop().close()


class VectorEnv(Envs):
    """Keeps the books of the episodes that a back end plays: single envs, batched CartPoles or a user's vector env."""

    def __init__(self, task: Task, size: int, pool: EnvPool, in_lockstep: bool = False) -> None:
        """`in_lockstep` promises that all rows are reset together and step together, as they do in training."""
        self.task, self.size = task, size
        self.steps = 0
        self.finished: list[Finished] = []
        """The episodes that have ended since the last `take_metrics`."""
        self._earned, self._steps_taken = np.zeros(size), 0
        self._returns = np.zeros(size)
        self._lengths = np.zeros(size, np.int64)
        self._ended: np.ndarray = np.zeros(0, np.int64)
        self._stepping: list[int] | None = None
        self._ramp: tuple[int, int, int] | None = None
        self._pool, self._key = pool, next(pool.keys)
        shard: Any = CartPoleShard if CartPoleShard.fits(task, size) else Shard
        shard = UserBatch if task.is_batched and in_lockstep else shard
        self._workers = pool.workers_for(task, size) if shard is Shard else []
        stride, nbytes = len(self._workers) + 1, EnvBuffers.layout(task, size).itemsize
        with _anonymous_file() as file:
            file.truncate(nbytes)
            self.buffers = EnvBuffers(task, size, mmap.mmap(file.fileno(), nbytes))
            self.buffers.progress[:] = task.recipe.progress
            for first, worker in enumerate(self._workers, 1):
                worker.open(self._key, task, size, range(first, size, stride), file.fileno())
        try:
            self._shard: Backend = shard(task, range(0, size, stride), self.buffers)
            for worker in self._workers:
                worker.receive(max(pool.timeout, _START_SECONDS))
        except FAILURES as error:
            raise self._failure(error) from error

    def follow_ramps(self, done: int, total: int, sharing: int = 1) -> None:
        """Move the task's ramps with each step, in a visit of `total` steps that `sharing` tasks take turns in."""
        if self.task.recipe.ramps:
            self._ramp = (done - self.steps * sharing, total, sharing)
            self.buffers.progress[:] = min(1.0, done / total)

    def reset(self, seeds: Mapping[int, int]) -> None:
        self._call("reset", seeds)
        self._returns[list(seeds)] = self._lengths[list(seeds)] = 0
        self.buffers.success[list(seeds)] = np.nan
        self._check_finite("an observation", self.buffers.observations)

    def send(self, actions: np.ndarray, rows: list[int] | None = None) -> None:
        buffers = self.buffers
        stepped = slice(None) if rows is None else rows
        buffers.actions[stepped] = actions
        if self._ramp is not None:
            before, total, sharing = self._ramp
            buffers.progress[:] = min(1.0, (before + self.steps * sharing) / total)
        self.steps += len(actions)
        if len(self._ended):
            buffers.success[self._ended] = np.nan
        if rows is not None:
            buffers.rewards[:] = buffers.terminated[:] = buffers.truncated[:] = 0
        self._stepping = rows
        self._send("step", rows)

    def receive(self) -> np.ndarray:
        buffers, rows = self.buffers, self._stepping
        stepped = slice(None) if rows is None else rows
        self._receive("step", rows)
        self._returns += buffers.rewards
        self._earned += buffers.rewards
        self._lengths[stepped] += 1
        self._check_finite("a reward", buffers.rewards)
        self._check_finite("an observation", buffers.observations)
        (ended,) = (buffers.terminated | buffers.truncated).nonzero()
        for row in ended.tolist():
            self._check_finite("an observation", buffers.final_observations[row])
            self.finished.append(Finished(float(self._returns[row]), int(self._lengths[row]), self.success(row), row))
            self._returns[row] = self._lengths[row] = 0
        self._ended = ended
        return ended

    def success(self, row: int) -> float | None:
        reported = float(self.buffers.success[row])
        return None if math.isnan(reported) else reported

    def take_metrics(self) -> RolloutMetrics:
        steps = self.steps - self._steps_taken
        metrics = RolloutMetrics(self.task, steps, float(self._earned.sum()), self.finished, self.size)
        self.finished, self._earned[:], self._steps_taken = [], 0, self.steps
        return metrics

    def state_dict(self) -> State | None:
        if self.task.unsaveable:
            return None
        envs = {row: state for states in self._call("save", None) for row, state in states.items()}
        success = self.buffers.success.copy()
        success[self._ended] = np.nan
        return {
            "success": success,
            "envs": envs,
            "observations": self.buffers.observations.copy(),
            "returns": self._returns.copy(),
            "lengths": self._lengths.copy(),
        }

    def load_state_dict(self, state: State) -> None:
        self._call("restore", state["envs"])
        self.buffers.observations[:] = state["observations"]
        self._returns[:], self._lengths[:] = state["returns"], state["lengths"]
        self.buffers.success[:] = state["success"]

    def close(self) -> None:
        # A worker gives up on its envs before this process gives up on it.
        for failure in filter(None, self._call("close", self._pool.timeout / 2)):
            self._pool.warnings.append(f"Task {self.task.name!r}: an env could not be closed: {failure}")

    def _call(self, command: str, argument: Any) -> list[Any]:
        self._send(command, argument)
        return self._receive(command, argument)

    def _send(self, command: str, argument: Any) -> None:
        for worker in self._workers:
            worker.send(self._key, command, argument)

    def _receive(self, command: str, argument: Any) -> list[Any]:
        """This process does its own share while the workers do theirs."""
        try:
            with self._pool.watchdog:
                replies = [getattr(self._shard, command)(argument)]
            return replies + [worker.receive(self._pool.timeout) for worker in self._workers]
        except FAILURES as error:
            raise self._failure(error) from error

    def _failure(self, error: BaseException) -> EnvError:
        return EnvError(f"task {self.task.name!r}: {cause_of(error)}")

    def _check_finite(self, what: str, values: np.ndarray) -> None:
        if values.dtype != np.uint8 and not np.isfinite(values).all():
            raise EnvError(f"task {self.task.name!r}: the env returned {what} that is NaN or infinite")


def training_envs(segment: Segment, n_envs: int, pool: EnvPool, seed: int, step: int) -> Iterator[VectorEnv]:
    """New envs for each task of a segment, so that nothing of one task leaks into the next."""
    size = max(1, n_envs // len(segment.tasks))
    for task in segment.tasks:
        envs = VectorEnv(task, size, pool, in_lockstep=True)
        envs.follow_ramps(step - segment.start, segment.budget, len(segment.tasks))
        envs.reset({row: derive_seed(seed, "train", task.index, step, row) for row in range(size)})
        yield envs


def _anonymous_file() -> Any:
    """A file with no name, so that even a killed run leaves nothing behind."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("clrl-envs"), "r+b")
    return tempfile.TemporaryFile()
