"""A sequence as a user writes it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from clrl.common.settings import Count, Positive, Real, Settings, merged
from clrl.envs.config import EnvConfig, Ramp, short_for


class TaskConfig(EnvConfig):
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """By default the env's, with a number if several tasks share it."""
    steps: Count | None = None
    """In place of `steps_per_task`."""
    repeat: Annotated[Count, Field(le=10_000)] = 1
    """Make this many numbered tasks, each with its own draws."""
    eval_only: bool = False
    """The task is never trained, and is left out of the metrics."""
    evaluate_as: str | None = None
    """Whose identity the agent is then told: by default, that of the first trained task with the same env."""
    reward_scale: Positive = 1.0
    """Scales rewards for learning only."""
    clip_rewards: bool | None = None
    """Learn from the sign of each reward. By default, on Atari only."""
    measure: Literal["return", "success", "training_reward"] = "return"
    """Or `success` or `training_reward`: [what the task is scored by](sequences.md#measures)."""
    low: Real | None = None
    """The measure that [scores](metrics.md#scores) 0."""
    high: Real | None = None
    """The measure that scores 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high})")
        if self.eval_only and self.steps is not None:
            raise ValueError("an eval_only task is never trained, so it takes no steps")
        if self.eval_only and self.measure == "training_reward":
            raise ValueError("an eval_only task is never trained, so it has no training_reward to measure")
        values = [*self.physics.by_name().values(), *self.parameters.values()]
        if self.eval_only and any(isinstance(value, Ramp) for value in values):
            raise ValueError("an eval_only task has no visit for a value to ramp over")
        if self.evaluate_as is not None and not self.eval_only:
            raise ValueError("evaluate_as needs eval_only: true")
        return self


class VisitConfig(Settings):
    """An entry of `order`."""

    task: str
    """The task's name."""
    steps: Count | None = None
    """In place of the task's budget."""
    until: Real | None = None
    """End once the training score reaches this, which needs a `high`. Schedules and ramps still run over the whole
    budget."""
    agent: dict[str, Any] = Field(default_factory=dict)
    """Settings for this visit. Those that shape the network, the envs or the replay are refused."""


class SequenceConfig(Settings):
    description: str = ""
    """A line that `clrl list` shows."""
    steps_per_task: Count = 100_000
    """The budget of a visit."""
    cycles: Annotated[Count, Field(le=10_000)] = 1
    """There may be 100,000 visits in all."""
    order: list[Annotated[VisitConfig, short_for("task")]] = Field(default_factory=list)
    """[The visits of a cycle](sequences.md#order): by default, one to each task."""
    shuffle: bool = False
    """The seed reorders each cycle."""
    joint: bool = False
    """Train on all tasks at once, with equal shares of the envs, for the same total steps."""
    hide_identity: bool = False
    """Never tell the agent its task."""
    hide_boundaries: bool = False
    """Never tell the methods that a task has ended."""
    task_defaults: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """Task keys that apply wherever a task sets none."""
    tasks: Annotated[list[Annotated[TaskConfig, short_for("env")]], Field(min_length=1)]
    """A task may be just its `env`."""

    @model_validator(mode="before")
    @classmethod
    def _apply_task_defaults(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        defaults, tasks = data.get("task_defaults"), data.get("tasks")
        if not (isinstance(defaults, Mapping) and isinstance(tasks, list | tuple)):
            return data
        tasks = [{"env": task} if isinstance(task, str) else task for task in tasks]
        for key in defaults:
            if all(isinstance(task, Mapping) and key in task for task in tasks) and not isinstance(
                defaults[key], Mapping
            ):
                raise ValueError(f"task_defaults.{key} has no effect, since every task sets its own")
        return {**data, "tasks": [merged(defaults, t) if isinstance(t, Mapping) else t for t in tasks]}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if all(task.eval_only for task in self.tasks):
            raise ValueError("every task is eval_only, so there is nothing to train on")
        if self.joint and any(visit.until is not None or visit.agent for visit in self.order):
            raise ValueError("a joint run has no visits, so its order takes neither until nor agent")
        if (count := sum(task.repeat for task in self.tasks)) > 10_000:
            raise ValueError(f"has {count:,} tasks, counting each repeat, and may have at most 10,000")
        return self
