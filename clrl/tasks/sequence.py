"""A sequence resolved for one seed: its tasks, each built and checked, and the order of training."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from clrl.common.errors import ConfigError, unknown
from clrl.common.seeding import stream
from clrl.envs.spaces import formats
from clrl.tasks.building import build_tasks
from clrl.tasks.config import SequenceConfig, VisitConfig
from clrl.tasks.task import Task

MAX_SEGMENTS = 100_000
_UNREPEATABLE = (
    "the same seed and actions gave two different episodes, so this run cannot be repeated exactly. Call "
    "super().reset(seed=seed) in the env's reset, and draw from self.np_random."
)


@dataclass(eq=False)
class Segment:
    """An unbroken stretch of training: on one task, or on all of them in a joint run."""

    index: int
    tasks: tuple[Task, ...]
    start: int
    steps: int
    until: float | None = None
    """The training score at which it ends early."""
    agent: Mapping[str, Any] = field(default_factory=dict)
    """The agent's settings that differ here."""
    unplayed: int = 0
    """The steps that an early end left over."""

    @property
    def budget(self) -> int:
        """The steps that were planned, which ramps and schedules run over."""
        return self.steps + self.unplayed


class Sequence:
    def __init__(
        self,
        config: SequenceConfig,
        seed: int,
        one_action_space: bool = False,
        timeout: float = 300.0,
        known: Iterable[Task] = (),
    ) -> None:
        """`known` are the tasks of the run that this sequence goes on from, whose namesakes keep all that they drew."""
        self.config = config
        tasks = build_tasks(config, seed, timeout, known)
        self.notes = _by_remark((task.name, note) for task in tasks for note in task.notes())
        """What a run should say before it trains, such as how it reads observations."""
        self.warnings = _by_remark((task.name, _UNREPEATABLE) for task in tasks if not task.trial.is_repeatable)
        raw_spaces = {task.name: task.trial.reader.space for task in tasks}
        layout = formats.common_format(raw_spaces, {task.name: task.observations for task in tasks})
        actions = [task.actions for task in tasks]
        if one_action_space:
            actions = [formats.common_actions({task.name: task.actions for task in tasks})] * len(tasks)
        self.observations = formats.with_mask(layout, max(map(formats.mask_size, actions)) if layout.mask else 0)
        tasks = [replace(t, observations=self.observations, actions=a) for t, a in zip(tasks, actions, strict=True)]
        self.tasks = [replace(task, identity=_identity(task, tasks)) for task in tasks]
        self.segments = _segments(config, self.tasks, seed)
        self.total_steps = sum(segment.steps for segment in self.segments)

    def end_early(self, index: int, steps: int) -> None:
        """Let a segment have only so many steps. The later ones move up."""
        segment = self.segments[index]
        if not (saved := segment.steps - steps):
            return
        segment.steps, segment.unplayed = steps, segment.unplayed + saved
        self.total_steps -= saved
        for later in self.segments[index + 1 :]:
            later.start -= saved

    def task_at(self, task: Task, step: int) -> Task:
        """The task with its ramps where training has left them after `step` steps of the run."""
        if not task.recipe.ramps:
            return task
        for segment in reversed(self.segments):
            if segment.start < step and any(each.index == task.index for each in segment.tasks):
                return task.at(min(segment.steps, step - segment.start) / segment.budget)
        return task.at(0.0)

    def check_copies(self, n_envs: int, processes: int) -> None:
        """Refuses to train on several copies of an env in one process, where it can exist only once."""
        for task in (task for task in self.tasks if task.trial.single_copy and not task.config.eval_only):
            if self.config.joint and len(self.segments[0].tasks) > 1:
                raise ConfigError(f"joint: in {task.name!r}, {task.trial.single_copy}, so it cannot be trained jointly")
            if n_envs > processes and not task.is_batched:
                raise ConfigError(
                    f"in {task.name!r}, {task.trial.single_copy}, and training opens {n_envs}. Set n_envs to 1, or "
                    f"env_workers to {n_envs} if each process can have its own."
                )


def _by_remark(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """Tasks of which the same is to be said share one line."""
    names = defaultdict[str, list[str]](list)
    for name, remark in remarks:
        names[remark].append(name)
    return [f"{_listed(each)}: {remark}" for remark, each in names.items()]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f"Task{'s' * (len(names) > 1)} {', '.join(map(repr, names[:3]))}{more}"


def _identity(task: Task, tasks: list[Task]) -> int:
    """An evaluation-only task borrows the named task's identity, or that of the first with the same env."""
    if not task.config.eval_only:
        return task.index
    trained = {other.name: other for other in tasks if not other.config.eval_only}
    if (name := task.config.evaluate_as) is None:
        alike = (t for t in trained.values() if (t.recipe.env_id, t.actions) == (task.recipe.env_id, task.actions))
        return next(alike, task).index
    if name not in trained:
        raise ConfigError(f"tasks: evaluate_as: {unknown('trained task', name, trained)}")
    if trained[name].actions != task.actions:
        raise ConfigError(
            f"tasks: {task.name!r} acts in {task.actions}, so it cannot be evaluated as {name!r}, "
            f"which acts in {trained[name].actions}"
        )
    return trained[name].index


def _segments(config: SequenceConfig, tasks: list[Task], seed: int) -> list[Segment]:
    trained = {task.name: task for task in tasks if not task.config.eval_only}
    visits = config.order or [VisitConfig(task=name) for name in trained]
    _check_order(visits, trained)
    budgets = [visit.steps or trained[visit.task].config.steps or config.steps_per_task for visit in visits]
    if config.joint:
        return [Segment(0, tuple(trained.values()), 0, sum(budgets) * config.cycles)]
    if len(visits) * config.cycles > MAX_SEGMENTS:
        raise ConfigError(f"cycles: visits × cycles may be at most {MAX_SEGMENTS:,}")
    segments: list[Segment] = []
    start = 0
    for cycle in range(config.cycles):
        for place in stream(seed, "order", cycle).permutation(len(visits)) if config.shuffle else range(len(visits)):
            visit, steps = visits[place], budgets[place]
            segments.append(Segment(len(segments), (trained[visit.task],), start, steps, visit.until, visit.agent))
            start += steps
    return segments


def _check_order(visits: list[VisitConfig], trained: Mapping[str, Task]) -> None:
    for place, visit in enumerate(visits):
        if visit.task not in trained:
            raise ConfigError(f"order.{place}: {unknown('trained task', visit.task, trained)}")
        if visit.until is not None and trained[visit.task].score_range()[1] is None:
            raise ConfigError(f"order.{place}.until: that is a score, so {visit.task!r} needs a high to measure it by")
    for name in sorted(trained.keys() - {visit.task for visit in visits}):
        raise ConfigError(f"order: it never visits {name!r}. Add a visit, or give that task eval_only: true.")
