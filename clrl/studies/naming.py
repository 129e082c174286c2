"""Dotted keys, and names for configs that differ in a few of them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys as dotted ones. An empty section, or one that names a preset, is a value."""
    for key, value in section.items():
        if isinstance(value, Mapping) and value and "preset" not in value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def describe(settings: Mapping[str, Any], short: bool = False) -> str:
    """Such as `strength=10, n_envs=8`. A key is shortened only where its last part is unique."""
    endings = [key.rpartition(".")[2] for key in settings]
    return ", ".join(
        f"{ending if short and endings.count(ending) == 1 else key}={_shown(value)}"
        for ending, (key, value) in zip(endings, settings.items(), strict=True)
    )


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def differences(configs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For each config, its settings on which any other config that has them disagrees."""
    flat = [dict(flattened(config)) for config in configs]
    first: dict[str, Any] = {}
    differing = {key for each in flat for key, value in each.items() if first.setdefault(key, value) != value}
    return [{key: value for key, value in each.items() if key in differing} for each in flat]


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = f"{name} #{number}"
        taken[candidate] = None
    return list(taken)


def listing(names: Sequence[object], most: int = 6) -> str:
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
