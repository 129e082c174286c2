"""The training loop: a collector plays, the agent learns, and a session keeps the books."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from clrl.agents.collector import Collector
from clrl.common.errors import Interrupted, RunError
from clrl.common.seeding import derive_seed
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.envs.vector.vector_env import EnvError, EnvPool
from clrl.evaluation.episodes import Policy
from clrl.nets.global_rngs import restore_generators, save_generators, seeded_generators
from clrl.runs.experiment import Experiment
from clrl.runs.machine import torch_threads
from clrl.runs.session import Session, crossed
from clrl.runs.signals import StopRequest
from clrl.runs.start.deferred import hold_methods, release_methods
from clrl.runs.storage.checkpoints import Checkpoints, write_weights
from clrl.runs.storage.folder import RunFolder
from clrl.tasks.sequence import Task

OnProgress = Callable[[int, int, str], None]
"""Told the steps so far, the run's total, and what is being done."""

# Below this many multiplications in a minibatch's forward pass, a second thread costs more than it saves.
_WORTH_THREADS = 4_000_000
_LONG_ROUND = 16


class _Abandoned(Exception):
    """An evaluation was cut short by a signal. It is played again after the resume."""


class Trainer:
    def __init__(self, experiment: Experiment, folder: RunFolder, pool: EnvPool, on_progress: OnProgress) -> None:
        self.experiment, self.folder, self._pool, self._on_progress = experiment, folder, pool, on_progress
        config, schedule = experiment.config, experiment.schedule
        self.config, self.agent, self.learner = config, experiment.agent, experiment.learner
        self.session = Session(
            folder, schedule, self.agent.learners, config.evaluation, config.seed, pool, config.log_every
        )
        self.collector = Collector(self.agent, schedule, pool, config.seed)
        self.checkpoints = Checkpoints(folder.checkpoints)
        self._stored_config = folder.read_config()
        self.stop = StopRequest()
        work = self.learner.costs.forward * config.agent.batch_size
        self._threads = config.threads if work >= _WORTH_THREADS else 1
        # Idle threads spin, which slows the env workers. But changing their number drops torch's cached kernels.
        self._acting_threads = 1 if self.agent.steps_per_round >= _LONG_ROUND else self._threads

    def run(self, state: State | None) -> None:
        """Train to the end, from a checkpoint's state or from the start."""
        try:
            with self.stop, torch_threads(self._threads), seeded_generators(derive_seed(self.config.seed, "training")):
                self._open(state)
                while not self.session.is_over:
                    self._advance()
            self.session.write_results("complete")
        except BaseException as error:
            self.session.record_failure(error)
            raise

    def _advance(self) -> None:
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
        self._report(name)
        # A branch of a study starts with a visit that is played, but not yet ended.
        if session.steps_left:
            with self._located(name):
                if not self.collector.task_envs:
                    self._start_segment()
                with session.timed():
                    self._train_round()
        if not session.steps_left:
            with self._located(name), session.timed():
                self._end_segment()
        if position.due == "boundary" and session.saves_now:
            # So that a crash during the evaluation loses no training.
            self._checkpoint(is_stopgap=True)
        elif crossed(before, position.step, self.config.checkpoint.every):
            self._checkpoint()

    def _start_segment(self) -> None:
        session = self.session
        self.collector.open(session.segment, session.position.step)
        with session.timed():
            session.start_segment()
            self.agent.start_segment(session.segment)

    def _train_round(self) -> None:
        experiences = self._collect()
        self._learn(experiences)
        self._end_round(experiences)
        if not self.session.steps_left:
            self.agent.end_segment()

    def _collect(self, until: Callable[[np.ndarray], bool] | None = None) -> list[Experience]:
        self.agent.follow_schedule(self.session.progress)
        with torch_threads(self._acting_threads):
            return self.collector.collect(self.session.steps_left, until)

    def _learn(self, experiences: list[Experience]) -> None:
        session, agent, learner = self.session, self.agent, self.learner
        for experience in experiences:
            session.observe(experience)
        agent.learn(experiences)
        agent.learners.settle()
        for experience in experiences:
            # After the update, so that it saw the observations as the policy did when it acted.
            learner.network.track(experience.observations, experience.task)

    def _end_round(self, experiences: list[Experience]) -> None:
        for feed in self.collector.task_envs:
            self.session.add_metrics(feed.envs.take_metrics())
        self.session.end_round(sum(map(len, experiences)), self._agent_scalars)
        if not self.session.steps_left:
            self.collector.close()

    def _agent_scalars(self) -> dict[str, float]:
        return {"train/learning_rate": self.learner.optimizer.learning_rate} | self.agent.scalars()

    def _end_segment(self) -> None:
        if self.session.position.segment + 1 == self.config.shared_visits:
            release_methods(self.agent.learners)
        if self.session.schedule.tells_boundaries:
            self._report("consolidating")
        self.session.end_segment(self.agent.kept_bytes())

    def _report(self, doing: str) -> None:
        self._on_progress(self.session.position.step, self.experiment.sequence.total_steps, doing)

    @contextmanager
    def _located(self, task: str) -> Iterator[None]:
        """Add the task and the exact step to an error."""
        step, played = self.session.position.step, self.collector.steps_played
        try:
            yield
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
            weights = self.learner.deployed_model().network.state_dict()
            write_weights(self.folder.weights_after(session.position.segment), weights)
            self._checkpoint()
        if saves:
            session.write_results("running")

    def _policy(self, task: Task) -> Policy:
        self._report(f"evaluating {task.name}")
        policy = self.experiment.policy(task)

        def stoppable(observations: np.ndarray, rngs: Sequence[np.random.Generator]) -> np.ndarray:
            if self.stop.signal_number:
                raise _Abandoned
            return policy(observations, rngs)

        return stoppable

    def _checkpoint(self, is_stopgap: bool = False) -> None:
        self.session.check_weights()
        step, keep = self.session.position.step, self.config.checkpoint.keep
        self.checkpoints.save(self.state_dict(), step, keep, is_stopgap)

    def state_dict(self) -> State:
        return self.session.state_dict() | {
            "config": self._stored_config,
            "learners": [learner.state_dict() for learner in self.agent.learners],
            "agent": self._agent_state(),
            "envs": [feed.envs.state_dict() for feed in self.collector.task_envs],
            "generators": save_generators(),
        }

    def _agent_state(self) -> State:
        rewards, own = self.collector.rewards, self.agent.state_dict()
        kept_for_it = {"rng": self.agent.rng.bit_generator.state, "rewards": rewards and rewards.state_dict()}
        for key in own.keys() & kept_for_it.keys():
            raise RunError(f"clrl stores {key!r} beside the agent's state_dict, so that must use another key")
        return kept_for_it | own

    def _open(self, state: State | None) -> None:
        self.session.open(self.config.to_dict(), state, self.experiment.warnings)
        if self.session.position.segment < self.config.shared_visits:
            hold_methods(self.agent.learners)
        if state:
            self._restore(state)
            # Lets go of the checkpoint's arrays, whoever else still holds the dict.
            state.clear()
        elif self.experiment.begin is not None:
            with torch_threads(1):
                self.experiment.begin(self.session, self.collector, self._pool, self._report)
            self._checkpoint()
        # Lets go of the earlier run.
        self.experiment.begin = None
        self.session.write_results("running")

    def _restore(self, state: State) -> None:
        session, collector, own = self.session, self.collector, dict(state["agent"])
        self.agent.learners.load_state(state["learners"])
        self.agent.rng.bit_generator.state, rewards = own.pop("rng"), own.pop("rewards")
        self.agent.load_state_dict(own)
        if collector.rewards is not None:
            collector.rewards.load_state_dict(rewards)
        if state["envs"]:
            collector.open(session.segment, session.position.step)
        for feed, saved in zip(collector.task_envs, state["envs"], strict=True):
            if saved is not None:
                feed.envs.load_state_dict(saved)
                continue
            self.agent.cut_episodes()
            collector.cut_episodes()
            session.position.restarted_episodes = True
            session.recorder.warn_once(
                f"{feed.envs.task.unsaveable} has no state_dict and load_state_dict, so its episodes restart on "
                "resume, and this run will differ from an unbroken one."
            )
        # Checkpoints of the first release hold none.
        if "generators" in state:
            restore_generators(state["generators"])
