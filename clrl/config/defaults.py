"""A stored config, with the settings that were added after it was written."""

import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from pydantic import TypeAdapter

from clrl.agents.settings import parse_agent
from clrl.common.errors import ConfigError
from clrl.common.imports import imports_forbidden
from clrl.common.state import State
from clrl.config.experiment import ExperimentConfig
from clrl.methods.inference.settings import parse_inference
from clrl.methods.registry import find_method
from clrl.migrations import upgraded_config


def with_defaults(config: Mapping[str, Any]) -> State:
    """A setting that a stored config lacks, and that no migration gives it, defaults to what runs did before.

    Nothing is imported. A section stays as it is if it cannot be read, as that of a plugin that is not loaded.
    """
    config = upgraded_config(config)
    completed = dict(config)
    with imports_forbidden():
        for key, field in ExperimentConfig.model_fields.items():
            if key in config or not field.is_required():
                value = config[key] if key in config else field.get_default(call_default_factory=True)
                completed[key] = _attempt(_SECTIONS.get(key) or partial(_plain_setting, key), value)
    return completed


def _attempt(complete: Callable[[Any], Any], section: Any) -> Any:
    try:
        return complete(section)
    except ValueError:
        return section


def _plain_setting(key: str, value: Any) -> Any:
    adapter = _adapter(ExperimentConfig.model_fields[key])
    return adapter.dump_python(adapter.validate_python(value), mode="json")


@cache
def _adapter(field: Any) -> TypeAdapter[Any]:
    return TypeAdapter(field.rebuild_annotation())


def _agent(section: Any) -> Any:
    if not isinstance(section, Mapping):
        return section
    _check_loaded("clrl.agents", str(section.get("algorithm")))
    return parse_agent(section).model_dump(mode="json")


def _methods(section: Any) -> Any:
    if not isinstance(section, Mapping):
        return section
    return {name: _attempt(partial(_method, name), settings) for name, settings in section.items()}


def _method(name: str, settings: Any) -> Any:
    _check_loaded("clrl.methods", name)
    return find_method(name).settings_type.parse(settings).model_dump(mode="json")


def _check_loaded(group: str, name: str) -> None:
    if any(point.module not in sys.modules for point in _installed(group).select(name=name)):
        raise ConfigError(f"{name!r} comes from a package that is not loaded")


@cache
def _installed(group: str) -> EntryPoints:
    return entry_points(group=group)


def _earlier_runs(runs: Any) -> Any:
    stored = _plain_setting("earlier_runs", runs)
    return [run | {"agent": _attempt(_agent, run["agent"]), "methods": _methods(run["methods"])} for run in stored]


def _inference(section: Any) -> Any:
    return section and parse_inference(section).model_dump(mode="json")


_SECTIONS = {"agent": _agent, "methods": _methods, "task_inference": _inference, "earlier_runs": _earlier_runs}
