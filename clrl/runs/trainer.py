"""The training loop: a collector plays, the agent learns, and a session keeps the books."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from clrl.agents.collector import Collector, Stop
from clrl.agents.compiling import compile_visit
from clrl.common.errors import Interrupted, RunError
from clrl.common.seeding import derive_seed
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.envs.datasets.batches import ExampleStream
from clrl.envs.protocol import Envs
from clrl.envs.vector.vector_env import EnvError, EnvPool
from clrl.evaluation.episodes import Policy
from clrl.nets.global_rngs import restore_generators, save_generators, seeded_generators
from clrl.runs.boundaries import Boundaries, InferredBoundaries
from clrl.runs.deferred import hold_methods, release_methods
from clrl.runs.experiment import Experiment
from clrl.runs.inferred_schedule import InferredSchedule
from clrl.runs.machine import torch_threads
from clrl.runs.session import Session, crossed
from clrl.runs.signals import StopRequest
from clrl.runs.storage.checkpoints import Checkpoints
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.weights import Weights, write_weights
from clrl.tasks.sequence import Task

OnProgress = Callable[[int, int, str], None]
"""Told the steps so far, the run's total, and what is being done."""

# Below this many multiplications in a minibatch's forward pass, a second thread costs more than it saves.
_WORTH_THREADS = 4_000_000
_LONG_ROUND = 16


class _Abandoned(Exception):
    """An evaluation was cut short by a signal. It is played again after the resume."""


class Trainer:
    def __init__(
        self, experiment: Experiment, folder: RunFolder, pool: EnvPool, on_progress: OnProgress | None = None
    ) -> None:
        self.experiment, self.folder, self._pool, self._on_progress = experiment, folder, pool, on_progress
        config, schedule = experiment.config, experiment.schedule
        self.config, self.agent, self.learner = config, experiment.agent, experiment.learner
        self.session = Session(
            *(folder, schedule, self.agent.learners, config.evaluation, config.seed, pool, config.log_every),
            episode_seed=config.episode_seed,
        )
        self.collector = Collector(self.agent, schedule, pool, config.seed)
        self._boundaries = (
            InferredBoundaries(self.session, self.agent, self.report, schedule, self.collector)
            if isinstance(schedule, InferredSchedule)
            else Boundaries(self.session, self.agent, self.report)
        )
        self._last_weights: tuple[Path, Weights] | None = None
        self._lives: dict[int, State | None] = {}
        """Where each env that never resets was left, by its task's index."""
        self.checkpoints = Checkpoints(folder.checkpoints)
        self._stored_config = folder.read_config()
        self.stop = StopRequest()
        work = self.learner.costs.forward * config.agent.batch_size
        self._threads = config.threads if work >= _WORTH_THREADS else 1
        # Idle threads spin, which slows the env workers. But changing their number drops torch's cached kernels.
        self._acting_threads = 1 if self.agent.steps_per_round >= _LONG_ROUND else self._threads

    def run(self, state: State | None, until: int | None = None) -> None:
        """Train from a checkpoint's state, or else from the start.

        With `until`, it returns once that many visits are played, and leaves the last of them to be ended.
        """
        session = self.session
        try:
            with self.stop, torch_threads(self._threads), seeded_generators(derive_seed(self.config.seed, "training")):
                self._open(state)
                if session.is_over:
                    # It was killed just after its last checkpoint.
                    self._drop_real_states()
                while not session.is_over:
                    if session.position.segment + 1 == until and not session.steps_left:
                        # The boundary's evaluation will stand in for a periodic one.
                        session.position.due = None
                        return self._checkpoint()
                    self._advance(until)
            session.write_results("complete")
        except BaseException as error:
            session.record_failure(error)
            raise

    def _advance(self, until: int | None) -> None:
        session, position = self.session, self.session.position
        if self.stop.signal_number:
            self._checkpoint()
            raise Interrupted(f"Stopped at step {position.step:,}, with a checkpoint.", self.stop.signal_number)
        if position.due:
            with suppress(_Abandoned), torch_threads(1):
                self._evaluate()
            return
        before, tasks = position.step, session.segment.tasks
        name = tasks[0].name if len(tasks) == 1 else "all tasks"
        self.report(name)
        with self._located(name):
            if session.steps_left:
                if not self.collector.task_envs:
                    self._start_segment()
                with session.timed():
                    self._train_round()
            if not session.steps_left:
                if position.segment + 1 == until:
                    return
                with session.timed():
                    self._end_segment()
        if position.due == "boundary" and session.saves_now:
            # So that a crash during the evaluation loses no training.
            self._checkpoint(is_stopgap=True)
        elif crossed(before, position.step, self.config.checkpoint.every):
            self._checkpoint()

    def _open_envs(self) -> None:
        segment = self.session.segment
        if (settings := self.experiment.agent_settings(segment)) is not self.agent.settings:
            self.agent.settings = settings
            for learner in self.agent.learners:
                learner.change_settings(settings)
        self.collector.open(segment, self.session.position.step)
        # Shared visits must come out alike in every branch, whether or not it compiles.
        if self.experiment.compiles and segment.index >= self.config.shared_visits:
            compile_visit(self.agent, self.collector.task_envs[0].task, self._compiling)

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        self.report("compiling")
        started, position = time.perf_counter(), self.session.position
        with self.session.timed(counts=False):
            yield
        position.compile_seconds += time.perf_counter() - started

    def _start_segment(self) -> None:
        self._open_envs()
        for envs in (each.envs for each in self.collector.task_envs if each.envs.task.index in self._lives):
            self._load_envs(envs, self._lives.pop(envs.task.index))
        with self.session.timed():
            self.session.start_segment()
            self._boundaries.start_segment()

    def _train_round(self) -> None:
        session = self.session
        played, to_learn = self._boundaries.play_round(self._collect)
        if to_learn:
            self._learn(to_learn)
        all_envs = [each.envs for each in self.collector.task_envs]
        for envs in all_envs:
            session.add_metrics(envs.take_metrics())
        session.end_round(sum(map(len, played)), self._agent_scalars)
        if not session.steps_left:
            self._lives |= {envs.task.index: envs.state_dict() for envs in all_envs if envs.task.is_scored_by_step}
            self.collector.close()
            self._boundaries.end_play()

    def _collect(self, until: Stop | None) -> list[Experience]:
        self.agent.follow_schedule(self.session.progress)
        with torch_threads(self._acting_threads):
            return self.collector.collect(self.session.steps_left, until)

    def _learn(self, experiences: list[Experience]) -> None:
        for experience in experiences:
            self.session.observe(experience)
        self.agent.learn(experiences)
        self.agent.learners.settle()
        for experience in experiences:
            # After the update, so that it saw the observations as the policy did when it acted.
            self.learner.network.track(experience.observations, experience.task)

    def _agent_scalars(self) -> dict[str, float]:
        return {"train/learning_rate": self.learner.optimizer.learning_rate} | self.agent.scalars()

    def _end_segment(self) -> None:
        if self.session.position.segment + 1 == self.config.shared_visits:
            release_methods(self.agent.learners)
        self._boundaries.end_segment()
        self.session.end_segment(self.agent.kept_bytes())

    def report(self, doing: str) -> None:
        if self._on_progress is not None:
            self._on_progress(self.session.position.step, self.experiment.sequence.total_steps, doing)

    @contextmanager
    def _located(self, task: str) -> Iterator[None]:
        """Add the task and the exact step to an error."""
        step, played = self.session.position.step, self.collector.steps_played
        try:
            yield
        except SystemExit as error:
            raise RunError(f"at step {step:,}: task {task!r}: sys.exit({error.code!r}) was called") from error
        except RunError as error:
            where = "" if isinstance(error, EnvError) else f"task {task!r}: "
            raise RunError(f"at step {step + self.collector.steps_played - played:,}: {where}{error}") from error

    def _evaluate(self) -> None:
        session, at_boundary = self.session, self.session.position.due == "boundary"
        saves = session.saves_now
        try:
            session.evaluate(self._policy)
        except RunError:
            if not (at_boundary and saves):
                with suppress(RunError):
                    self._checkpoint()
            raise
        if at_boundary and saves:
            self._write_weights()
            self._checkpoint()
            self._drop_real_states()
        if saves:
            session.write_results("running")

    def _write_weights(self) -> None:
        path, session = self.folder.weights_after(self.session.position.segment), self.session
        weights = self.learner.deployed_model().network.state_dict()
        write_weights(path, weights, None if session.is_over else self._last_weights)
        if session.evaluator.plan.is_sparse:
            self._last_weights = path, {name: values.to("cpu", copy=True) for name, values in weights.items()}

    def _drop_real_states(self) -> None:
        """Within a visit, a checkpoint holds the samples and the replay that the visit's end gives up."""
        session = self.session
        if session.schedule.tells_boundaries:
            self.checkpoints.keep_only({0, *(each.start + each.steps for each in session.schedule.segments)})
        elif session.is_over:
            self.checkpoints.keep_only({session.position.step})

    def _policy(self, task: Task) -> Policy:
        self.report(f"evaluating {task.name}")
        policy = self.experiment.policy(task)

        def stoppable(observations: np.ndarray, rngs: Sequence[np.random.Generator]) -> np.ndarray:
            if self.stop.signal_number:
                raise _Abandoned
            return policy(observations, rngs)

        return stoppable

    def _checkpoint(self, is_stopgap: bool = False) -> None:
        self.session.check_weights()
        self.folder.check_held()
        step, keep = self.session.position.step, self.config.checkpoint.keep
        self.checkpoints.save(self.state_dict(), step, keep, is_stopgap)

    def state_dict(self) -> State:
        rewards = self.collector.rewards
        return {
            **self.session.state_dict(),
            **self.experiment.state_dict(),
            "config": self._stored_config,
            "rewards": rewards and rewards.state_dict(),
            "envs": [each.envs.state_dict() for each in self.collector.task_envs],
            "lives": self._lives,
            "generators": save_generators(),
        }

    def _open(self, state: State | None) -> None:
        session, experiment = self.session, self.experiment
        # The experiment lets go of the earlier work.
        start, experiment.start = experiment.start, None
        if (state["position"]["segment"] if state else 0) < self.config.shared_visits:
            hold_methods(self.agent.learners)
        if state:
            experiment.load_state_dict(state)
        session.open(self.config.to_dict(), state, experiment.warnings, experiment.choices())
        if state:
            self._load_play(state)
            # Lets go of the checkpoint's arrays, whoever else still holds the dict.
            state.clear()
        elif start is not None:
            with torch_threads(1):
                inherited = start.begin(session, self._pool, self.report)
            if inherited is not None:
                self._load_play(inherited)
                self._checkpoint()
        session.write_results("running")

    def _load_play(self, state: State) -> None:
        collector, self._lives = self.collector, state["lives"]
        if collector.rewards is not None and state["rewards"] is not None:
            collector.rewards.load_state_dict(state["rewards"])
        if state["envs"]:
            self._open_envs()
        for each, saved in zip(collector.task_envs, state["envs"], strict=True):
            self._load_envs(each.envs, saved)
        if state["generators"] is not None:
            restore_generators(state["generators"])

    def _load_envs(self, envs: Envs | ExampleStream, saved: State | None) -> None:
        if saved is not None:
            envs.load_state_dict(saved)
            return
        self.agent.cut_episodes()
        self.collector.cut_episodes()
        self.session.position.restarted_episodes = True
        kind = envs.task.unsaveable
        cause = f"{kind} has no state_dict and load_state_dict" if kind else f"{envs.task.name!r} was not saved"
        self.session.recorder.warn_once(f"{cause}, so its episodes restart, and this run differs from an unbroken one.")
