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
    """The network has room for this many. By default, at least twice as many as the sequence has."""
    patience: Count = 3
    """Another task must win at this many time steps in a row before it takes over."""
    warm_up: Whole = 2000
    """Steps for which a task that has just been opened cannot be left, since its model is still poor."""
    expected_steps: Count | None = None
    """How long the agent believes a visit to last. Without it, its schedules run once over the whole run."""

    def with_room_for(self, tasks: int) -> Self:
        """Half of the default room is for false alarms."""
        if "max_tasks" in self.model_fields_set:
            return self
        return self.model_copy(update={"max_tasks": max(self.max_tasks, 2 * tasks)})


class ForgetMeNotSettings(InferenceSettings):
    method: Literal["forget_me_not"] = "forget_me_not"
    window: Annotated[Count, Field(le=64)] = 4
    """Observations that are judged together."""
    prior: Positive = 0.05
    """The Dirichlet prior's count for each level of each entry."""


class CURLSettings(InferenceSettings):
    method: Literal["curl"] = "curl"
    latent_size: Width = 16
    hidden_size: Width = 128
    learning_rate: Positive = 1e-3
    novelty: Positive = 3.0
    """A state is poorly explained if its loss is this many times the worst running mean of any task."""
    buffer_size: Count = 100
    """This many poorly explained states open a new task."""
    opening_updates: Count = 100
    """Updates that fit a new component to those states."""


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
