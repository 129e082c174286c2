"""A sequence as a user writes it."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, create_model, model_validator

from clrl.common.settings import Count, NonNegative, Positive, Real, Settings, merged, parse_real


class Draw(Settings):
    """A range that a constant is drawn from, by the run's seed."""

    low: Real
    high: Real
    log: bool = True
    """Uniform in the logarithm, rather than in the value."""

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high})")
        return self


# `from` is a keyword, so a class body cannot declare it.
_From: Any = create_model("_From", __base__=Settings, **{"from": (Real, ...)})  # type: ignore[call-overload]


class Ramp(_From):
    """A value that moves from `from` to `to` over each visit."""

    to: Real
    log: bool = False
    """Move by a constant factor, rather than by a constant amount."""

    @property
    def ends(self) -> tuple[float, float]:
        return getattr(self, "from"), self.to


def _kind_of_value(value: object) -> str:
    is_ramp = isinstance(value, Ramp) or (isinstance(value, Mapping) and ("from" in value or "to" in value))
    return "a ramp" if is_ramp else "a draw"


def _number_as_draw(value: object) -> object:
    if isinstance(value, Mapping | Draw | Ramp):
        return value
    return dict.fromkeys(("low", "high"), parse_real(value))


def _check_logarithm(value: Draw | Ramp) -> Draw | Ramp:
    if value.log and min(value.ends) <= 0 and value.ends[0] != value.ends[1]:
        raise ValueError(f"{min(value.ends):g} has no logarithm. Add log: false.")
    return value


def _check_positive(value: Draw | Ramp) -> Draw | Ramp:
    if min(value.ends) <= 0:
        raise ValueError(f"must be greater than 0, not {min(value.ends):g}")
    return value


_Value = Annotated[
    Annotated[Draw, Tag("a draw")] | Annotated[Ramp, Tag("a ramp")],
    Discriminator(_kind_of_value),
    BeforeValidator(_number_as_draw),
]
Constant = Annotated[_Value, AfterValidator(_check_positive)]
Parameter = Annotated[_Value, AfterValidator(_check_logarithm)]


class PhysicsConfig(Settings):
    """Changes to a MuJoCo model. Each is a number, a range or a ramp."""

    friction: Constant | None = None
    """The sliding friction of every geom."""
    gravity: Constant | None = None
    """The downward acceleration, in m/s²."""
    mass: Constant | None = None
    """A factor on every body's mass and inertia."""


def _plain(arguments: object) -> object:
    try:
        return json.loads(json.dumps(arguments))
    except TypeError as error:
        raise ValueError(f"must be plain data, to be stored with the run: {error}") from None


Arguments = Annotated[dict[str, Any], BeforeValidator(_plain)]


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class WrapperConfig(Settings):
    name: str
    """A class in `gymnasium.wrappers`, one of clrl's own, or `module:Class`."""
    kwargs: Arguments = Field(default_factory=dict)


class ObservationsConfig(Settings):
    """Overrules how the env's boxes are read."""

    layout: Literal["auto", "vector", "channels_first", "channels_last"] = "auto"
    divide_by: Positive | None = None
    """By default, an image of bytes is divided by its upper bound, and nothing else is scaled."""


class ViewConfig(Settings):
    """A change of the observations that is drawn for each task, by the run's seed and the task's name."""

    kind: Literal["permutation", "linear"]
    size: Annotated[Count, Field(le=100_000)] | None = None
    """The length of a linear view. By default, that of the observations."""
    offset: NonNegative = 1.0
    """The standard deviation of a linear view's constant term."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "permutation" and (self.size is not None or self.offset != 1):
            raise ValueError("a permutation takes neither size nor offset")
        return self


class TaskConfig(Settings):
    env: str
    """A gymnasium id, `module:Id`, or an Atari game."""
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    steps: Count | None = None
    """This task's budget in each cycle, in place of `steps_per_task`."""
    kwargs: Arguments = Field(default_factory=dict)
    wrappers: list[Annotated[WrapperConfig, _short_for("name")]] = Field(default_factory=list)
    physics: PhysicsConfig = PhysicsConfig()
    parameters: dict[Annotated[str, Field(pattern=r"^\w{1,100}$")], Parameter] = Field(default_factory=dict)
    """Attributes of the env or of its wrappers. Each is a number, a range or a ramp."""
    observations: ObservationsConfig = ObservationsConfig()
    view: Annotated[ViewConfig, _short_for("kind")] | None = None
    repeat: Annotated[Count, Field(le=10_000)] = 1
    """Make this many tasks, each with its own draw of the physics, the parameters and the view."""
    eval_only: bool = False
    evaluate_as: str | None = None
    """For an evaluation-only task: the trained task whose identity the agent is told."""
    max_episode_steps: Count | None = None
    """A time limit in place of the env's own."""
    reward_scale: Positive = 1.0
    """Scales rewards for learning. Scores are always raw."""
    clip_rewards: bool | None = None
    """Learn from the sign of each reward. By default, on Atari only."""
    measure: Literal["return", "success", "training_reward"] = "return"
    """What the task is scored by. `low` and `high` are in its units."""
    low: Real | None = None
    """The return that scores 0. By default, a random policy's."""
    high: Real | None = None
    """The return that scores 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high})")
        if self.eval_only and self.steps is not None:
            raise ValueError("an eval_only task is never trained, so it takes no steps")
        if self.eval_only and self.measure == "training_reward":
            raise ValueError("an eval_only task is never trained, so it has no training_reward to measure")
        values = [*self.physics, *self.parameters.items()]
        if self.eval_only and any(isinstance(value, Ramp) for _, value in values):
            raise ValueError("an eval_only task has no visit for a value to ramp over")
        for name, value in self.physics:
            if value is not None and name in self.parameters:
                raise ValueError(f"{name} stands under both physics and parameters")
        if self.evaluate_as is not None and not self.eval_only:
            raise ValueError("evaluate_as needs eval_only: true")
        return self


class VisitConfig(Settings):
    """An entry of `order`."""

    task: str
    steps: Count | None = None
    """In place of the task's own budget."""
    until: Real | None = None
    """End early once the training score reaches this."""
    agent: Arguments = Field(default_factory=dict)
    """The agent's settings that differ during this visit."""


class SequenceConfig(Settings):
    description: str = ""
    steps_per_task: Count = 100_000
    cycles: Annotated[Count, Field(le=10_000)] = 1
    order: list[Annotated[VisitConfig, _short_for("task")]] = Field(default_factory=list)
    """The visits of one cycle. By default, one to each task."""
    shuffle: bool = False
    """Play each cycle in a new order, drawn by the run's seed."""
    joint: bool = False
    """Train on all tasks at once, for the same total budget. This is a reference, not a sequence."""
    hide_identity: bool = False
    """Never tell the agent which task it is in, whatever its `task_identity`."""
    hide_boundaries: bool = False
    """Never tell the methods that a task has ended."""
    task_defaults: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """Task keys that apply wherever a task does not set its own."""
    tasks: Annotated[list[Annotated[TaskConfig, _short_for("env")]], Field(min_length=1)]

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
