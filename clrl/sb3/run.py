"""One run of a stable-baselines3 model through a sequence: its boundaries, its evaluations and its folder."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields, replace
from importlib.metadata import version
from typing import Any

import numpy as np
from stable_baselines3 import DQN

from clrl.common.errors import RunError
from clrl.common.settings import Settings
from clrl.common.state import State
from clrl.envs.sequence import Segment
from clrl.evaluation.settings import EvaluationSettings
from clrl.learning.experience import Experience
from clrl.learning.method import Visit
from clrl.runs.machine import provenance
from clrl.runs.recorder import Recorder
from clrl.runs.storage.folder import RunFolder
from clrl.sb3 import support
from clrl.sb3.boundaries import Clocks, ReplayBuffers, SACBoundary, parse_boundary, reset_optimizers
from clrl.sb3.description import describe_model
from clrl.sb3.partner import Partner


class ContinualRun:
    """Building one makes every check, and changes nothing. A round is a rollout and the updates that follow it."""

    def __init__(
        self,
        model: Any,
        folder: RunFolder,
        methods: Mapping[str, Settings],
        evaluation: EvaluationSettings,
        boundary: object,
    ) -> None:
        self.model, self.folder, self.methods, self.evaluation = model, folder, methods, evaluation
        self.env = support.sequence_env(model)
        self.partner = Partner(model, self.env, methods)
        support.check_training(model, self.env, evaluation)
        self.boundary = parse_boundary(model, boundary)
        self.sequence = self.env.sequence
        self.segment, self.step = self.sequence.segments[0], 0
        self.clocks = Clocks(self.sequence)
        self.buffers = (
            ReplayBuffers(model, self.boundary.replay_buffer) if isinstance(self.boundary, SACBoundary) else None
        )
        self.recorder = Recorder(folder, self.sequence, evaluation, self.env.run_seed)
        self._log_every = max(1000, self.sequence.total_steps // 2000)
        self._settled = 0
        self._train_seconds = 0.0
        self._unobserved = defaultdict[int, list[Experience]](list)

    def config(self) -> State:
        algorithm = self.partner.algorithm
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
        undo.enter_context(self.partner.joined())
        config, origin = self.config(), provenance(self.model.device)
        origin["packages"]["stable-baselines3"] = version("stable-baselines3")
        self.folder.check_free()
        undo.enter_context(self.folder.locked())
        self.folder.create(config, origin)
        self.recorder.open(config)
        warn = self.recorder.warn_once
        if not self.env.is_seeded:
            warn("The model has no seed, so this run cannot be repeated. Its sequence's seed was drawn at random.")
        if self.evaluation.probe_states and (unseen := self.partner.network.unseen_layers()):
            warn(f"The plasticity probes leave out the layers of {', '.join(unseen)}.")
        if self.partner.network.clip is not None and len(self.sequence.segments) > 1:
            warn("All tasks share VecNormalize's statistics, so their drift counts as forgetting.")
        if self.env.settings.task_identity != "none":
            self.recorder.warn_of_untrained_identities()

    def begin(self) -> None:
        self._evaluate(at_boundary=True)
        with self.timed():
            self._start_visit()

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._train_seconds += time.perf_counter() - started

    @property
    def steps_left(self) -> int:
        """Of each env, before the boundary."""
        return (self.segment.start + self.segment.steps - self.step) // self.env.num_envs

    def set_progress(self, schedule: str) -> None:
        """The model has one progress for all its schedules, so it is set anew before each is read."""
        clock = getattr(self.boundary, schedule, self.boundary.learning_rate)
        self.model._current_progress_remaining = self.clocks.remaining(clock, self.segment, self.step)

    def add_step(self, actions: np.ndarray, rewards: np.ndarray) -> None:
        """Actions and rewards are those that the model learns from: unclipped, and normalised."""
        self.step += self.env.num_envs
        if self.env.steps != self.step:
            raise RunError(
                f"at step {self.step:,}: something else stepped or reset the model's env, so the budgets no longer "
                "hold. Give an EvalCallback or evaluate_policy an env of its own."
            )
        for number, played in enumerate(self.env.played if self.methods else []):
            rows = slice(number * played.n_envs, (number + 1) * played.n_envs)
            learned = replace(played, actions=actions[rows].copy(), rewards=rewards[rows].astype(np.float32))
            self._unobserved[number].append(learned)
        for task, total, length in self.env.finished:
            self.recorder.add_training_episode(task, total, length)

    def end_rollout(self) -> None:
        if self._unobserved:
            self.partner.refresh()
        for steps in self._unobserved.values():
            columns = (np.concatenate([getattr(step, f.name) for step in steps]) for f in fields(Experience)[2:])
            experience = Experience(steps[0].task, steps[0].n_envs, *columns)
            for method in self.partner.learner.methods.values():
                method.observe(experience)
        self._unobserved.clear()

    def settle(self) -> None:
        """Whatever is due once a round's updates are done: logs, a boundary, an evaluation."""
        before, self._settled = self._settled, self.step
        if before == self.step:
            return
        if not self.steps_left or _crossed(before, self.step, self._log_every):
            self.partner.refresh()
            self.recorder.log_training(self.step, self.segment, self.partner.scalars())
        if not self.steps_left:
            with self.timed():
                self._end_segment()
            self._evaluate(at_boundary=True)
            if self.step < self.sequence.total_steps:
                with self.timed():
                    self._start_segment(self.sequence.segments[self.segment.index + 1])
        elif _crossed(before, self.step, self.recorder.interval()):
            self._evaluate(at_boundary=False)

    def _visit(self) -> Visit | None:
        """What the methods are told of this segment, if anything."""
        if not self.partner.learner.blueprint.boundaries:
            return None
        segment = self.segment
        return Visit(self.env.told(segment.tasks[0], segment), segment.steps, segment is self.sequence.segments[-1])

    def _start_visit(self) -> None:
        if visit := self._visit():
            with self.partner.target_follows():
                self.partner.learner.start_visit(visit)

    def _end_segment(self) -> None:
        learner = self.partner.learner
        if visit := self._visit():
            with self.partner.target_follows():
                learner.end_visit(visit)
            self.recorder.log_samples(self.step, learner, self.segment.tasks[0], visit.task)
        kept = self.buffers.kept_bytes() if self.buffers else 0
        self.recorder.add_costs(self.segment, learner.costs(self.step, kept))

    def _start_segment(self, segment: Segment) -> None:
        if self.buffers is not None:
            self.buffers.change(self.segment.tasks[0].index, segment.tasks[0].index)
        self.segment = segment
        if self.boundary.optimizer == "reset":
            reset_optimizers(self.model)
        if isinstance(self.model, DQN):
            # DQN updates its rate after each step, so the task's first step would explore at the old one.
            self.set_progress("epsilon")
            self.model.exploration_rate = self.model.exploration_schedule(self.model._current_progress_remaining)
        self._start_visit()

    def _evaluate(self, at_boundary: bool) -> None:
        partner, current = self.partner, self.segment.tasks[0]
        partner.refresh()
        if not partner.learner.parameters.values.isfinite().all():
            raise RunError(f"at step {self.step:,}: the weights are NaN or infinite")
        self.recorder.evaluate(
            self.step,
            at_boundary,
            lambda task: partner.policy(task, self.evaluation),
            self.env.pool,
            partner.learner,
            current,
            self.env.told(current),
        )
        self.write_results("running")

    def write_results(self, status: str, **more: object) -> None:
        self.partner.refresh()
        digest = self.partner.learner.parameters.digest()
        self.recorder.write_results(status, self.step, self._train_seconds, digest, **more)

    def record_failure(self, error: BaseException) -> None:
        with suppress(OSError):
            if isinstance(error, KeyboardInterrupt):
                self.write_results("interrupted")
            else:
                self.write_results("failed", error=str(error))


def _crossed(before: int, after: int, every: int) -> bool:
    return every > 0 and after // every > before // every
