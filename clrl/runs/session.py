"""One pass through a sequence: its boundaries, its evaluations and its records.

It knows nothing of how the agent plays and learns, so the trainer and the stable-baselines3 callback both drive one.
"""

import builtins
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal
from unittest.mock import patch

from clrl.common.errors import RunError
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.envs.vector.vector_env import EnvPool, RolloutMetrics
from clrl.evaluation.episodes import Policy
from clrl.evaluation.evaluator import Evaluator
from clrl.evaluation.settings import EvaluationSettings
from clrl.learning.learners import Learners
from clrl.learning.method import Visit
from clrl.runs.compatibility import idle_methods
from clrl.runs.records.health import health_warnings
from clrl.runs.records.recorder import Recorder
from clrl.runs.storage.folder import RunFolder
from clrl.tasks.schedule import Progress, Schedule
from clrl.tasks.sequence import Segment, Sequence, Task

_log = logging.getLogger("clrl")


@dataclass
class Position:
    step: int = 0
    segment: int = 0
    """How many segments have ended."""
    due: Literal["boundary", "periodic"] | None = "boundary"
    """The evaluation that must come before any more training."""
    train_seconds: float = 0.0
    compile_seconds: float = 0.0
    restarted_episodes: bool = False
    """A resume had to start new episodes, so this run is no longer equal to an unbroken one."""
    early_ends: dict[int, int] = field(default_factory=dict)
    """The steps of each segment that its `until` cut short."""

    def shorten(self, sequence: Sequence) -> None:
        for index, steps in self.early_ends.items():
            sequence.end_early(index, steps)


def crossed(before: int, after: int, every: int) -> bool:
    return every > 0 and after // every > before // every


def visit_of(schedule: Schedule, segment: Segment, is_guess: bool = False) -> Visit:
    """What the methods are told of a segment."""
    task = segment.tasks[0]
    examples = len(task.recipe.dataset().train) if task.recipe.dataset_name else None
    return Visit(
        schedule.task_number(task, segment), segment.steps, segment is schedule.segments[-1], is_guess, examples
    )


class Session:
    """A driver starts a segment, observes and ends each round, ends the segment, and evaluates when that is due."""

    def __init__(
        self,
        folder: RunFolder,
        schedule: Schedule,
        learners: Learners,
        settings: EvaluationSettings,
        seed: int,
        pool: EnvPool,
        log_every: int | None = None,
        episode_seed: int | None = None,
    ) -> None:
        self.schedule, self.learners, self.learner, self._pool = schedule, learners, learners[0], pool
        self.evaluator = Evaluator(schedule, settings, seed if episode_seed is None else episode_seed, pool)
        self.recorder = Recorder(
            folder, schedule.sequence, self.evaluator.scoreboard, seed, self.evaluator.plan.is_sparse
        )
        self.position, self._folder, self._choices = Position(), folder, dict[str, object]()
        self._log_every = log_every or max(1000, schedule.sequence.total_steps // 2000)

    def open(
        self, config: State, state: State | None = None, warnings: Iterable[str] = (), choices: State | None = None
    ) -> None:
        """Start the records, or continue them from a checkpoint's state. `choices` are what `auto` settings became."""
        sequence, self._choices = self.schedule.sequence, choices or {}
        self.recorder.open(config, state["recorder"] if state else None)
        if state:
            self.position = Position(**state["position"])
            self.evaluator.load_state_dict(state["evaluator"])
        else:
            for note in sequence.notes:
                _log.info("%s", note)
        self.recorder.warn_once(*sequence.warnings, *self.evaluator.plan.warnings(), *warnings)

    @property
    def is_over(self) -> bool:
        return not self.position.due and self.position.segment == len(self.schedule.segments)

    @property
    def saves_now(self) -> bool:
        """Whether the evaluation that is due comes with the results, and at a boundary, a checkpoint and weights."""
        return self.evaluator.plan.saves(self.position.segment, self.position.due == "boundary")

    @property
    def segment(self) -> Segment:
        """The one in training, or else the next. After the last, it is the last."""
        return self.schedule.segments[min(self.position.segment, len(self.schedule.segments) - 1)]

    @property
    def steps_left(self) -> int:
        """Before the segment ends."""
        return self.segment.start + self.segment.steps - self.position.step

    @property
    def progress(self) -> Progress:
        return self.schedule.progress(self.segment, self.position.step)

    @contextmanager
    def timed(self, counts: bool = True) -> Iterator[None]:
        """Counts as training, or else is taken out of a stretch that does."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self.position.train_seconds += (1 if counts else -1) * (time.perf_counter() - started)

    @contextmanager
    def _imports_untimed(self) -> Iterator[None]:
        """torch.func and torch.optim import the compiler when they are first used, which takes seconds."""
        plain = builtins.__import__

        def untimed(*arguments: Any, **options: Any) -> Any:
            with self.timed(counts=False), patch.object(builtins, "__import__", plain):
                return plain(*arguments, **options)

        with patch.object(builtins, "__import__", untimed):
            yield

    def start_segment(self) -> None:
        self.evaluator.training.clear()
        if self.schedule.tells_boundaries:
            self.learners.start_visit(visit_of(self.schedule, self.segment, is_guess=self.segment.until is not None))

    def observe(self, experience: Experience) -> None:
        probed, *others = self.segment.tasks
        # Under task inference, an experience's source is not its true task.
        if probed.is_scored_in_training and (not others or experience.source == probed.index):
            self.evaluator.training.keep_states(experience.observations)
        for method in self.learner.methods.values():
            method.observe(experience)

    def add_metrics(self, rollout: RolloutMetrics) -> None:
        self.recorder.add_metrics(rollout)
        self.evaluator.training.add(rollout, self.segment.steps)

    def end_round(self, steps: int, agent_scalars: Callable[[], Mapping[str, float]]) -> None:
        """Call once the agent has played these steps and learned from them."""
        position, before = self.position, self.position.step
        position.step += steps
        if self.steps_left and self._has_reached_until():
            position.early_ends[position.segment] = position.step - self.segment.start
            position.shorten(self.schedule.sequence)
        for method in self.learner.methods.values():
            method.round_end()
        if not self.steps_left or crossed(before, position.step, self._log_every):
            self._folder.check_held()
            scalars = {**agent_scalars(), **self.learners.scalars()}
            self.recorder.log_training(position.step, self.segment, scalars)
            self.recorder.warn_once(*self._pool.warnings, *health_warnings(scalars, self.learner))
        if crossed(before, position.step, self.evaluator.interval):
            position.due = "periodic"

    def _has_reached_until(self) -> bool:
        until, task = self.segment.until, self.segment.tasks[0]
        return until is not None and (score := self.evaluator.training_score(task)) is not None and score >= until

    def end_segment(self, kept_bytes: int) -> None:
        """`kept_bytes` is the experience that the agent carries into the next one."""
        position, segment = self.position, self.segment
        if self.schedule.tells_boundaries:
            visit = visit_of(self.schedule, segment)
            with self._imports_untimed():
                self.learners.end_visit(visit)
            self._folder.check_held()
            with self.timed(counts=False):
                self.recorder.log_samples(position.step, self.learner, segment.tasks[0], visit.task)
        self.recorder.add_costs(segment, self.learners.totals(position.step, kept_bytes))
        position.segment += 1
        for name in idle_methods(self.learners) if position.segment == len(self.schedule.segments) else ():
            self.recorder.warn_once(f"The method {name} never acted: the run trained as it would have without it.")
        position.due = "boundary"

    def evaluate(self, policy_for: Callable[[Task], Policy]) -> None:
        """Make the evaluation that is due. One that fails or is abandoned leaves no trace, and stays due."""
        position, at_boundary = self.position, self.position.due == "boundary"
        self.check_weights()
        current = self.schedule.segments[max(0, position.segment - at_boundary)].tasks[0]
        planned = self.evaluator.plan.tasks(position.segment, at_boundary)
        tasks = [self.schedule.sequence.task_at(task, position.step) for task in planned]
        boundary = position.segment if at_boundary else None
        try:
            evaluation = self.evaluator.evaluate(policy_for, tasks, self.learner, current, boundary)
        except RunError as error:
            raise RunError(f"at step {position.step:,}, during evaluation: {error}") from error
        self._folder.check_held()
        if at_boundary:
            self.evaluator.scoreboard.add_row(evaluation.episodes)
        self.recorder.log_evaluation(position.step, at_boundary, evaluation)
        self.recorder.warn_once(*self._pool.warnings)
        if at_boundary and position.segment:
            self.recorder.warn_once(*self.evaluator.score_warnings(self.schedule.segments[position.segment - 1].tasks))
        position.due = None

    def check_weights(self) -> None:
        if not all(each.parameters.values.isfinite().all() for each in self.learners):
            raise RunError(f"at step {self.position.step:,}: the weights are NaN or infinite")

    def write_results(self, status: str, **more: object) -> None:
        position, digest = self.position, self.learner.deployed_model().parameters.digest()
        more |= self.schedule.results() | {"restarted_episodes": position.restarted_episodes, "choices": self._choices}
        more |= {"compile_seconds": position.compile_seconds} if position.compile_seconds else {}
        self._folder.check_held()
        self.recorder.write_results(status, position.step, position.train_seconds, digest, **more)

    def record_failure(self, error: BaseException) -> None:
        with suppress(OSError, RunError):
            if isinstance(error, KeyboardInterrupt):
                self.write_results("interrupted")
            else:
                self.write_results("failed", error=str(error) or type(error).__name__)

    def state_dict(self) -> State:
        return {
            "position": asdict(self.position),
            "recorder": self.recorder.state_dict(),
            "evaluator": self.evaluator.state_dict(),
        }
