"""Drives a session from what a stable-baselines3 model does."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from stable_baselines3 import DQN

from clrl.common.errors import RunError
from clrl.common.settings import Settings
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.evaluation.settings import EvaluationSettings
from clrl.evaluation.user_probes import find_probes
from clrl.learning.learners import Learners
from clrl.runs.machine import provenance
from clrl.runs.session import Session
from clrl.runs.storage.folder import RunFolder
from clrl.sb3 import support
from clrl.sb3.attached_model import AttachedModel
from clrl.sb3.boundaries import ReplayBuffers, SACBoundary, parse_boundary, reset_optimizers
from clrl.sb3.description import describe_model
from clrl.tasks.sequence import Segment


class ContinualRun:
    """Building one makes every check, and changes nothing. A round is a rollout and the updates that follow it."""

    session: Session

    def __init__(
        self,
        model: Any,
        folder: RunFolder,
        methods: Mapping[str, Settings],
        evaluation: EvaluationSettings,
        boundary: object,
        total_steps: int,
    ) -> None:
        self.model, self.folder, self.methods, self.evaluation = model, folder, methods, evaluation
        self.env = support.sequence_env(model)
        self.boundary = parse_boundary(model, boundary)
        self.attached = AttachedModel(model, self.env, methods, self.boundary.normalizers == "per_task")
        support.check_training(model, self.env, evaluation, total_steps)
        find_probes(evaluation)
        self.sequence = self.env.sequence
        self._round_steps = 0
        self.buffers = (
            ReplayBuffers(model, self.boundary.replay_buffer) if isinstance(self.boundary, SACBoundary) else None
        )
        self._unobserved = defaultdict[int, list[Experience]](list)

    def config(self) -> State:
        algorithm = self.attached.algorithm
        agent = self.env.settings.model_dump(exclude={"env_workers"}) | {"boundary": self.boundary.model_dump()}
        return {
            "sequence": self.sequence.config.model_dump(mode="json"),
            "agent": {"algorithm": f"sb3-{algorithm.__name__.lower()}"} | agent,
            "sb3": describe_model(self.model, algorithm),
            "methods": {name: settings.model_dump(mode="json") for name, settings in self.methods.items()},
            "evaluation": self.evaluation.model_dump(mode="json"),
            "seed": self.env.run_seed,
        }

    def open(self, undo: ExitStack) -> None:
        """Attach the methods and create the folder. `undo` gains what is to be undone at the end."""
        undo.enter_context(self.attached.joined())
        config, origin = self.config(), provenance(self.model.device)
        origin["packages"]["stable-baselines3"] = version("stable-baselines3")
        self.folder.check_free()
        undo.enter_context(self.folder.locked())
        self.folder.create(config, origin)
        env = self.env
        self.session = Session(
            self.folder, env.schedule, Learners([self.attached.learner]), self.evaluation, env.run_seed, env.pool
        )
        self.session.open(config, warnings=self._warnings())

    def _warnings(self) -> Iterator[str]:
        if not self.env.is_seeded:
            yield "The model has no seed, so this run cannot be repeated. Its sequence's seed was drawn at random."
        if self.evaluation.probe_states and (unseen := self.attached.network.unseen_layers()):
            yield f"The plasticity probes leave out the layers of {', '.join(unseen)}."

    def begin(self) -> None:
        if self.config()["sb3"]["pretrained"]:
            self.session.evaluator.untrained.draw(self.attached.learner)
        self._evaluate()
        with self.session.timed(), self.attached.target_follows():
            self.session.start_segment()

    @property
    def step(self) -> int:
        return self.session.position.step + self._round_steps

    @property
    def task_number(self) -> int:
        segment = self.session.segment
        return self.env.schedule.task_number(segment.tasks[0], segment)

    @property
    def steps_left(self) -> int:
        """Of each env, before the boundary."""
        return (self.session.steps_left - self._round_steps) // self.env.num_envs

    def set_progress(self, schedule: str) -> None:
        """The model has one progress for all its schedules, so it is set anew before each is read."""
        clock = getattr(self.boundary, schedule, self.boundary.learning_rate)
        self.model._current_progress_remaining = (
            1.0 - self.env.schedule.progress(self.session.segment, self.step)[clock]
        )

    def add_step(self, actions: np.ndarray, rewards: np.ndarray) -> None:
        """Actions and rewards are those that the model learns from: unclipped, and normalised."""
        self._round_steps += self.env.num_envs
        if self.env.steps != self.step:
            raise RunError(
                f"at step {self.step:,}: something else stepped or reset the model's env, so the budgets no longer "
                "hold. Give an EvalCallback or evaluate_policy an env of its own."
            )
        for number, played in enumerate(self.env.played if self.methods else []):
            rows = slice(number * played.n_envs, (number + 1) * played.n_envs)
            learned = replace(played, actions=actions[rows].copy(), rewards=rewards[rows].astype(np.float32))
            self._unobserved[number].append(learned)
        for play in self.env.plays:
            self.session.add_metrics(play)

    def end_rollout(self) -> None:
        if self._unobserved:
            self.attached.refresh()
        for steps in self._unobserved.values():
            self.session.observe(Experience.joined(steps))
        self._unobserved.clear()

    def settle(self) -> None:
        """Whatever is due once a round's updates are done: logs, a boundary, an evaluation."""
        session, steps, self._round_steps = self.session, self._round_steps, 0
        if not steps:
            return
        session.end_round(steps, self.attached.scalars)
        ended = None if session.steps_left else session.segment
        if ended:
            with session.timed(), self.attached.target_follows():
                session.end_segment(self.buffers.kept_bytes() if self.buffers else 0)
        if session.position.due:
            self._evaluate()
        if ended and not session.is_over:
            with session.timed():
                self._start_segment(after=ended)

    def _start_segment(self, after: Segment) -> None:
        self.attached.change_task(after, self.session.segment)
        if self.buffers is not None:
            self.buffers.change(after.tasks[0].index, self.session.segment.tasks[0].index)
        if self.boundary.optimizer == "reset":
            reset_optimizers(self.model)
        if isinstance(self.model, DQN):
            # DQN updates its rate after each step, so the task's first step would explore at the old one.
            self.set_progress("epsilon")
            self.model.exploration_rate = self.model.exploration_schedule(self.model._current_progress_remaining)
        with self.attached.target_follows():
            self.session.start_segment()

    def _evaluate(self) -> None:
        self.attached.refresh()
        saves = self.session.saves_now
        self.session.evaluate(lambda task: self.attached.policy(task, self.evaluation))
        if saves:
            self.session.write_results("running")

    def finish(self) -> Session:
        """The session, told of the steps and the weights of a round that may have been cut short."""
        self.attached.refresh()
        self.session.position.step, self._round_steps = self.step, 0
        return self.session
