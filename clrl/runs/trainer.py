"""The training loop."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from clrl.agents.agent import Feed, Progress
from clrl.common.errors import Interrupted, RunError
from clrl.common.seeding import derive_seed
from clrl.common.state import State
from clrl.envs.batch import EnvBatch, EnvError, EnvPool
from clrl.envs.sequence import Segment, Task
from clrl.evaluation.episodes import Policy
from clrl.learning.method import Visit
from clrl.runs.experiment import Experiment
from clrl.runs.machine import torch_threads
from clrl.runs.recorder import Recorder
from clrl.runs.signals import StopRequest
from clrl.runs.storage.checkpoints import Checkpoints, write_weights
from clrl.runs.storage.folder import RunFolder

OnProgress = Callable[[int, int, str], None]
"""Told the steps so far, the run's total, and what is being done."""

# Below this many multiplications in a minibatch's forward pass, a second thread costs more than it saves.
_WORTH_THREADS = 4_000_000
_LONG_ROUND = 16


@dataclass
class Position:
    step: int = 0
    segment: int = 0
    """How many segments have ended."""
    due: Literal["boundary", "periodic"] | None = "boundary"
    """The evaluation that must come before any more training."""
    train_seconds: float = 0.0
    restarted_episodes: bool = False
    """A resume had to start new episodes, so this run is no longer equal to an unbroken one."""


class _Abandoned(Exception):
    """An evaluation was cut short by a signal. It is played again after the resume."""


class Trainer:
    def __init__(self, experiment: Experiment, folder: RunFolder, pool: EnvPool, on_progress: OnProgress) -> None:
        self.experiment, self.folder, self.pool, self.on_progress = experiment, folder, pool, on_progress
        self.config, self.sequence = experiment.config, experiment.sequence
        self.agent, self.learner = experiment.agent, experiment.learner
        self.recorder = Recorder(folder, self.sequence, self.config.evaluation, self.config.seed)
        self.checkpoints = Checkpoints(folder.checkpoints)
        self._stored_config = folder.read_config()
        self.position = Position()
        self.feeds: list[Feed] = []
        self.stop = StopRequest()
        work = self.learner.forward_operations * self.config.agent.batch_size
        self._threads = self.config.threads if work >= _WORTH_THREADS else 1
        # Idle threads spin, which slows the env workers. But changing their number drops torch's cached kernels.
        self._acting_threads = 1 if self.agent.steps_per_round >= _LONG_ROUND else self._threads
        self._log_every = self.config.log_every or max(1000, self.sequence.total_steps // 2000)
        self._task_steps = Counter[int]()
        self._task_steps_before: list[int] = []
        for segment in self.sequence.segments:
            self._task_steps_before.append(self._task_steps[segment.tasks[0].index])
            self._task_steps[segment.tasks[0].index] += segment.steps

    def run(self, state: State | None) -> None:
        """Train to the end, from a checkpoint's state or from the start."""
        try:
            with self.stop, torch_threads(self._threads):
                self._open(state)
                self._loop()
            self._write_results("complete")
        except BaseException as error:
            with suppress(OSError):
                if isinstance(error, KeyboardInterrupt):
                    self._write_results("interrupted")
                else:
                    self._write_results("failed", error=str(error))
            raise

    def _loop(self) -> None:
        position, every = self.position, self.config.checkpoint.every
        while position.due or position.segment < len(self.sequence.segments):
            if self.stop.signal_number:
                self._checkpoint()
                raise Interrupted(f"Stopped at step {position.step:,}, with a checkpoint.", self.stop.signal_number)
            if position.due:
                with suppress(_Abandoned), torch_threads(1):
                    self._evaluate()
                continue
            before, started = position.step, time.perf_counter()
            self._train_round()
            position.train_seconds += time.perf_counter() - started
            if position.due != "boundary" and _crossed(before, position.step, self.recorder.interval()):
                position.due = "periodic"
            if position.due != "boundary" and _crossed(before, position.step, every):
                self._checkpoint()

    def _train_round(self) -> None:
        position, agent, learner = self.position, self.agent, self.learner
        segment, before = self.sequence.segments[position.segment], position.step
        name = segment.tasks[0].name if len(segment.tasks) == 1 else "all tasks"
        self.on_progress(before, self.sequence.total_steps, name)
        end = segment.start + segment.steps
        with self._located(name):
            if not self.feeds:
                self._start_segment(segment)
            progress = self._progress(segment)
            agent.follow_schedule(progress)
            with torch_threads(self._acting_threads):
                experiences = agent.collect(self.feeds, end - before, progress)
            for experience in experiences:
                for method in learner.methods.values():
                    method.observe(experience)
            agent.learn(experiences)
            learner.ledger.settle()
        for experience in experiences:
            # After the update, so that it saw the observations as the policy did when it acted.
            learner.network.track(experience.observations, experience.task)
            position.step += len(experience)
        for feed in self.feeds:
            for total, length in feed.envs.finished:
                self.recorder.add_training_episode(feed.envs.task, total, length)
            feed.envs.finished.clear()
        if position.step == end or _crossed(before, position.step, self._log_every):
            self._log(segment)
        if position.step == end:
            while self.feeds:
                self.feeds.pop().envs.close()
            with self._located(name):
                self._end_segment(segment)

    @contextmanager
    def _located(self, task: str) -> Iterator[None]:
        """Add the task and the exact step to an error."""
        unplayed = self.position.step - self._steps_played()
        try:
            yield
        except RunError as error:
            where = "" if isinstance(error, EnvError) else f"task {task!r}: "
            raise RunError(f"at step {unplayed + self._steps_played():,}: {where}{error}") from error

    def _steps_played(self) -> int:
        return sum(feed.envs.steps for feed in self.feeds)

    def _progress(self, segment: Segment) -> Progress:
        into = self.position.step - segment.start
        return {
            "restart": into / segment.steps,
            "per_task": (self._task_steps_before[segment.index] + into) / self._task_steps[segment.tasks[0].index],
            "continue": self.position.step / self.sequence.total_steps,
        }

    def _visit(self, segment: Segment) -> Visit | None:
        """What the methods are told of a segment, if anything."""
        if not self.learner.blueprint.boundaries:
            return None
        told = self.experiment.told(segment.tasks[0], segment)
        return Visit(told, segment.steps, is_last=segment is self.sequence.segments[-1])

    def _open_feeds(self, segment: Segment) -> None:
        """New envs for each segment, so that nothing of one task leaks into the next."""
        size = max(1, self.config.agent.n_envs // len(segment.tasks))
        for task in segment.tasks:
            envs = EnvBatch(task, size, self.pool)
            names = ("train", task.index, self.position.step)
            envs.reset({row: derive_seed(self.config.seed, *names, row) for row in range(size)})
            self.feeds.append(Feed(self.experiment.told(task, segment), envs))

    def _start_segment(self, segment: Segment) -> None:
        started = time.perf_counter()
        self._open_feeds(segment)
        # Loading ROMs and starting workers is start-up, not training.
        self.position.train_seconds -= time.perf_counter() - started
        if visit := self._visit(segment):
            self.learner.start_visit(visit)
        self.agent.start_segment(self.feeds)

    def _end_segment(self, segment: Segment) -> None:
        self.agent.end_segment()
        if visit := self._visit(segment):
            self.on_progress(self.position.step, self.sequence.total_steps, "consolidating")
            self.learner.end_visit(visit)
            self.recorder.log_samples(self.position.step, self.learner, segment.tasks[0], visit.task)
        self.recorder.add_costs(segment, self.learner.costs(self.position.step, self.agent.kept_bytes()))
        self.position.segment += 1
        self.position.due = "boundary"

    def _log(self, segment: Segment) -> None:
        scalars = self.learner.ledger.take_means() | self.agent.scalars()
        for method in self.learner.methods.values():
            scalars |= method.scalars()
        self.recorder.log_training(self.position.step, segment, scalars)

    def _evaluate(self) -> None:
        position, at_boundary = self.position, self.position.due == "boundary"
        self._check_weights()
        current = self.sequence.segments[max(0, position.segment - at_boundary)].tasks[0]
        try:
            self.recorder.evaluate(
                position.step,
                at_boundary,
                self._policy,
                self.pool,
                self.learner,
                current,
                self.experiment.told(current),
            )
        except EnvError as error:
            raise RunError(f"at step {position.step:,}, during evaluation: {error}") from error
        position.due = None
        if at_boundary:
            weights = self.learner.deployed_model().network.state_dict()
            write_weights(self.folder.weights_after(position.segment), weights)
            self._checkpoint()
        self._write_results("running")

    def _policy(self, task: Task) -> Policy:
        self.on_progress(self.position.step, self.sequence.total_steps, f"evaluating {task.name}")
        policy = self.experiment.policy(task)

        def stoppable(observations: np.ndarray, rngs: Sequence[np.random.Generator]) -> np.ndarray:
            if self.stop.signal_number:
                raise _Abandoned
            return policy(observations, rngs)

        return stoppable

    def _check_weights(self) -> None:
        if not self.learner.parameters.values.isfinite().all():
            raise RunError(f"at step {self.position.step:,}: the weights are NaN or infinite")

    def _write_results(self, status: str, **more: object) -> None:
        position, digest = self.position, self.learner.deployed_model().parameters.digest()
        more["restarted_episodes"] = position.restarted_episodes
        self.recorder.write_results(status, position.step, position.train_seconds, digest, **more)

    def _checkpoint(self) -> None:
        self._check_weights()
        state = {
            "config": self._stored_config,
            "position": asdict(self.position),
            "learner": self.learner.state_dict(),
            "agent": self.agent.state_dict(),
            "envs": [feed.envs.state_dict() for feed in self.feeds],
            "recorder": self.recorder.state_dict(),
        }
        self.checkpoints.save(state, self.position.step, self.config.checkpoint.keep)

    def _open(self, state: State | None) -> None:
        self.recorder.open(self.config.to_dict(), state["recorder"] if state else None)
        if state:
            self._restore(state)
            # Lets go of the checkpoint's arrays, whoever else still holds the dict.
            state.clear()
        if self.experiment.identity != "none":
            self.recorder.warn_of_untrained_identities()
        self._write_results("running")

    def _restore(self, state: State) -> None:
        self.position = Position(**state["position"])
        self.learner.load_state_dict(state["learner"])
        self.agent.load_state_dict(state["agent"])
        if state["envs"]:
            self._open_feeds(self.sequence.segments[self.position.segment])
        for feed, saved in zip(self.feeds, state["envs"], strict=True):
            if saved is not None:
                feed.envs.load_state_dict(saved)
                continue
            self.agent.cut_episodes()
            self.position.restarted_episodes = True
            self.recorder.warn_once(
                f"{feed.envs.task.unsaveable} has no state_dict and load_state_dict, so its episodes restart on "
                "resume, and this run will differ from an unbroken one."
            )


def _crossed(before: int, after: int, every: int) -> bool:
    return every > 0 and after // every > before // every
