"""An env as a user asks for it."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, create_model, model_validator

from clrl.common.settings import Count, NonNegative, Positive, Real, Settings, parse_real

SCALE = "scale."
"""What the name of a scaled array starts with, among a task's physics."""


class Draw(Settings):
    """A range that a constant is drawn from, by the run's seed."""

    low: Real
    high: Real
    log: bool = True
    """Uniform in the logarithm, rather than in the value."""

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    def sample(self, rng: np.random.Generator) -> float:
        if self.low == self.high:
            return self.low
        if self.log:
            return math.exp(rng.uniform(math.log(self.low), math.log(self.high)))
        return rng.uniform(self.low, self.high)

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

    def at(self, progress: float) -> float:
        start, end = self.ends
        if self.log and start != end:
            return start ** (1 - progress) * end**progress
        return (1 - progress) * start + progress * end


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
    """The sliding friction of every geom, since a contact takes the larger of its two."""
    gravity: Constant | None = None
    """The downward acceleration, in m/s²."""
    mass: Constant | None = None
    """A factor on every body's mass and inertia."""
    scale: dict[Annotated[str, Field(pattern=r"^\w{1,100}$")], Parameter] = Field(default_factory=dict)
    """A factor on any of the model's arrays, such as `jnt_stiffness`."""

    def by_name(self) -> dict[str, Draw | Ramp]:
        named = {name: value for name, value in self if isinstance(value, Draw | Ramp)}
        return named | {SCALE + name: value for name, value in self.scale.items()}


def _packed(value: Any) -> Any:
    """JSON would turn a tuple into a list and a number that is a key into a text, and an env can tell them apart."""
    if isinstance(value, list | tuple):
        items = [_packed(item) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if not isinstance(value, Mapping):
        return value
    if all(isinstance(key, str) for key in value):
        return {key: _packed(item) for key, item in value.items()}
    return {"$dict": [[_packed(key), _packed(item)] for key, item in value.items()]}


def unpacked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A new copy of stored arguments as they were given, which an env may keep or change."""

    def restored(entry: dict[str, Any]) -> Any:
        if entry.keys() == {"$tuple"}:
            return tuple(entry["$tuple"])
        return dict(entry["$dict"]) if entry.keys() == {"$dict"} else entry

    return json.loads(json.dumps(arguments), object_hook=restored)


def _plain(arguments: object) -> object:
    try:
        return json.loads(json.dumps(_packed(arguments)))
    except TypeError as error:
        raise ValueError(f"must be plain data, to be stored with the run: {error}") from None


Arguments = Annotated[dict[str, Any], BeforeValidator(_plain)]


def short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class WrapperConfig(Settings):
    name: str
    """A class in `gymnasium.wrappers`, one of clrl's own, or `module:Class`."""
    kwargs: Arguments = Field(default_factory=dict)


class ObservationsConfig(Settings):
    """Overrules how the env's boxes are read."""

    layout: Literal["auto", "vector", "channels_first", "channels_last"] = "auto"
    """`vector` flattens every box. `channels_first` and `channels_last` make images of all with two or more axes."""
    divide_by: Positive | None = None
    """Divides every box. Bytes are then stored as floats, in four times the memory."""


class ViewConfig(Settings):
    """A change of the observations that is drawn for each task, by the run's seed and the task's name."""

    kind: Literal["permutation", "linear"]
    """`permutation` shuffles entries or pixels. `linear` gives A·x + b for n entries, with A drawn from N(0, 1/n)."""
    size: Annotated[Count, Field(le=100_000)] | None = None
    """The length of a linear view: by default, n."""
    offset: NonNegative = 1.0
    """The standard deviation of b."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "permutation" and (self.size is not None or self.offset != 1):
            raise ValueError("a permutation takes neither size nor offset")
        return self


Adaptation = Literal[
    "action_mask",
    "action_scaling",
    "image_detection",
    "derived_values",
    "longer_limits",
    "successive_episodes",
    "new_classes",
    "checks",
]


class EnvConfig(Settings):
    env: str
    """A gymnasium id, `module:Id`, an [Atari game](sequences.md#atari) or a [data set](supervised.md)."""
    vector: bool = False
    """`env` gives a [vector env](sequences.md#vector-envs)."""
    kwargs: Arguments = Field(default_factory=dict)
    """Passed to the env. A list becomes a tuple where the signature asks for one. To force a tuple elsewhere, write
    `{$tuple: [1, 2]}`."""
    reset_options: Arguments = Field(default_factory=dict)
    """Passed to every `reset`."""
    wrappers: list[Annotated[WrapperConfig, short_for("name")]] = Field(default_factory=list)
    """Each is a `name` or `{name, kwargs}`: a class of `gymnasium.wrappers`, one of clrl's, or `module:Class`."""
    physics: PhysicsConfig = PhysicsConfig()
    parameters: dict[Annotated[str, Field(pattern=r"^\w{1,100}$")], Parameter] = Field(default_factory=dict)
    """Sets attributes of the env or of its wrappers. What a constructor derives from them follows."""
    observations: ObservationsConfig = ObservationsConfig()
    view: Annotated[ViewConfig, short_for("kind")] | None = None
    """A [change of the observations](sequences.md#families-of-tasks) that is drawn for each task."""
    max_episode_steps: Count | None = None
    """Replaces the time limit. It cannot lengthen the episodes of an env that counts its own steps."""
    without: list[Adaptation] = Field(default_factory=list)
    """[Adaptations to turn off](sequences.md#the-trial-before-training)."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in self.physics.by_name().keys() & self.parameters.keys():
            raise ValueError(f"{name} stands under both physics and parameters")
        for name, setting in (("max_episode_steps", "max_episode_steps on the task"), ("num_envs", "agent.n_envs")):
            if name in self.kwargs and (self.vector or name != "num_envs"):
                raise ValueError(f"kwargs.{name}: set {setting} instead")
        if self.vector and (self.parameters or self.physics.by_name()):
            raise ValueError("physics and parameters cannot reach into a vector env. Pass the values as kwargs.")
        return self

    def wants(self, adaptation: Adaptation) -> bool:
        return adaptation not in self.without
