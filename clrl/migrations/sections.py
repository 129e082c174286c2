"""Reaching the parts of a stored config, which a person may have edited into any shape."""

from collections.abc import Iterator, Mapping
from typing import Any

from clrl.common.state import State


def sections(config: Mapping[str, Any], *path: str) -> Iterator[State]:
    """The section at `path` in a config and in each run that it continues. A list gives each of its entries."""
    found = _mappings([config, *_listed(config.get("earlier_runs"))])
    for key in path:
        found = _mappings([entry for section in found for entry in _listed(section.get(key))])
    return iter(found)


def fill(config: State, path: str, values: Mapping[str, Any]) -> None:
    """Give each section at the dotted `path` those of `values` that it lacks."""
    for section in sections(config, *path.split(".")):
        section |= {key: value for key, value in values.items() if key not in section}


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mappings(values: list[Any]) -> list[State]:
    return [value for value in values if isinstance(value, dict)]
