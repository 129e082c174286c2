"""A config's `task_inference`."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from clrl.common.errors import ConfigError, unknown
from clrl.common.settings import Count, Positive, Settings, Whole
from clrl.methods.generators.architecture import Width

_MOST_TASKS = 20_000


class InferenceSettings(Settings):
    max_tasks: Annotated[Count, Field(le=_MOST_TASKS)] = 8
    """The network's room: by default, at least twice the sequence's tasks. Beyond it, a new task is taken for the
    nearest old one, with a warning. Keep it tight for methods that share out capacity."""
    patience: Count = 3
    """Time steps in a row that another task must win."""
    warm_up: Whole = 2000
    """Steps for which a new task cannot be left, since its model is still poor."""
    expected_steps: Count | None = None
    """How long the agent believes a visit to last. `packnet`, `hat`, `pathnet` and `den` need it, and so does `vcl`
    under `divide_by_steps`."""

    def with_room_for(self, tasks: int) -> Self:
        """Half of the default room is for false alarms."""
        if "max_tasks" in self.model_fields_set:
            return self
        return self.model_copy(update={"max_tasks": max(self.max_tasks, 2 * tasks)})


class ForgetMeNotSettings(InferenceSettings):
    method: Literal["forget_me_not"] = "forget_me_not"
    window: Annotated[Count, Field(le=64)] = 4
    """The latest observations, for which the tasks compete."""
    prior: Positive = 0.05
    """The Dirichlet count of each level."""


class CURLSettings(InferenceSettings):
    method: Literal["curl"] = "curl"
    latent_size: Width = 16
    """The size of the VAE's code."""
    hidden_size: Width = 128
    """The width of its hidden layers."""
    learning_rate: Positive = 1e-3
    """The VAE's rate."""
    novelty: Positive = 3.0
    """A state is poorly explained if its loss is this many times the highest running mean of any task."""
    buffer_size: Count = 100
    """This many poorly explained states open a new task."""
    opening_updates: Count = 100
    """Updates that fit a clone of the nearest component to them."""


_KINDS: dict[str, type[InferenceSettings]] = {"forget_me_not": ForgetMeNotSettings, "curl": CURLSettings}


def inference_section(value: object) -> object:
    """A bare name is short for `{method: name}`."""
    return {"method": value} if isinstance(value, str) else value


def parse_inference(value: object) -> InferenceSettings:
    section = inference_section(value)
    if not isinstance(section, Mapping) or "method" not in section:
        raise ConfigError(f"task_inference: needs a method ({', '.join(_KINDS)})")
    if str(section["method"]) not in _KINDS:
        raise ConfigError(f"task_inference: {unknown('method', section['method'], _KINDS)}")
    return _KINDS[section["method"]].parse(section, "task_inference")
