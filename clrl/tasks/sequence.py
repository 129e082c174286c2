"""A sequence resolved for one seed: its tasks, each built and checked, and the order of training."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from clrl.common.errors import ConfigError, located, unknown
from clrl.common.seeding import derive_seed, stream
from clrl.envs.checks.trial import Trial, try_out
from clrl.envs.datasets.tasks import ClassDealer, check_task
from clrl.envs.recipes import Recipe, make_recipe
from clrl.envs.spaces import formats
from clrl.tasks.config import SequenceConfig, TaskConfig, VisitConfig
from clrl.tasks.parameters import draw_values
from clrl.tasks.task import Task

MAX_SEGMENTS = 100_000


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
        self, config: SequenceConfig, seed: int, one_action_space: bool = False, timeout: float = 300.0
    ) -> None:
        self.config = config
        self.notes: list[str] = []
        """What a run should say before it trains, such as how it reads observations."""
        self.warnings: list[str] = []
        """What the trial of the envs found that may make a result misleading."""
        tasks = _build_tasks(config, seed, timeout)
        self._report(tasks)
        raw_spaces = {task.name: task.trial.reading.space for task in tasks}
        self.observations = formats.common_format(raw_spaces, {task.name: task.observations for task in tasks})
        shared = formats.common_actions({task.name: task.actions for task in tasks}) if one_action_space else None
        tasks = [
            replace(task, observations=self.observations, actions=task.actions if shared is None else shared)
            for task in tasks
        ]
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
            if n_envs > processes:
                raise ConfigError(
                    f"in {task.name!r}, {task.trial.single_copy}, and training opens {n_envs}. Set n_envs to 1, or "
                    f"env_workers to {n_envs} if each process can have its own."
                )

    def _report(self, tasks: list[Task]) -> None:
        """Tasks of which the same is to be said share one line."""
        notes: dict[str, list[str]] = defaultdict(list)
        warnings: dict[str, list[str]] = defaultdict(list)
        for task in tasks:
            for note in task.notes():
                notes[note].append(task.name)
            for warning in task.trial.warnings:
                warnings[warning].append(task.name)
        self.notes += [f"{_listed(names)}: {note}" for note, names in notes.items()]
        self.warnings += [f"{_listed(names)}: {warning}" for warning, names in warnings.items()]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f"Task{'s' * (len(names) > 1)} {', '.join(map(repr, names[:3]))}{more}"


def _build_tasks(config: SequenceConfig, seed: int, timeout: float) -> list[Task]:
    entries, dealer = [], ClassDealer(seed)
    for position, entry in enumerate(config.tasks):
        for number in range(entry.repeat):
            physics = draw_values(entry.physics, seed, "physics", position, number)
            parameters = draw_values(entry.parameters.items(), seed, "parameters", position, number)
            with located(f"tasks.{position}"):
                recipe = make_recipe(entry, physics, parameters)
                if recipe.dataset_name:
                    check_task(entry)
                    recipe = replace(recipe, kwargs=dealer.deal(recipe.dataset_name, recipe.kwargs))
            entries.append((position, entry, recipe))
    names = _names([(entry, recipe) for _, entry, recipe in entries])
    tasks = []
    trials: dict[int, Trial] = {}
    parameters_of: dict[str, dict[str, float]] = defaultdict(dict)
    for index, (name, (position, entry, recipe)) in enumerate(zip(names, entries, strict=True)):
        with located(f"tasks.{position}"):
            if position not in trials:
                trials[position] = try_out(recipe, entry, timeout, parameters_of[recipe.env_id])
                parameters_of[recipe.env_id] |= recipe.parameters
            trial = trials[position]
            own, task_seed = trial.actions, derive_seed(seed, "task", name)
            task = Task(index, name, entry, recipe, trial, trial.reading.format, own, index, task_seed)
            if recipe.dataset_name:
                # The trial met only the first of a repeated task's draws of classes.
                recipe.dataset()
            low, high = task.score_range()
            if low is not None and high is not None and low >= high:
                raise ConfigError(f"low ({low}) must be below high ({high})")
            if task.is_scored_in_training and low is None and high is not None:
                raise ConfigError("high: with measure: training_reward no random policy is played, so state low too")
        tasks.append(task)
    return tasks


def _names(entries: list[tuple[TaskConfig, Recipe]]) -> list[str]:
    """Tasks that would share a default name, and the copies of a repeated task, are numbered."""
    stems = [entry.name or recipe.env_id for entry, recipe in entries]
    totals, seen, names = Counter(stems), Counter[str](), []
    for stem, (entry, _) in zip(stems, entries, strict=True):
        seen[stem] += 1
        numbered = entry.repeat > 1 or (entry.name is None and totals[stem] > 1)
        names.append(f"{stem}-{seen[stem]}" if numbered else stem)
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(f"tasks: two tasks are named {name!r}. To return to a task, use order or cycles.")
    return names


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
