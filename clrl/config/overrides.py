"""Dotted `key=value` changes to a config."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from clrl.common.errors import ConfigError, located
from clrl.common.presets import Kind, as_section, expand
from clrl.common.yaml_files import MAX_DEPTH, TEXT_KEYS, parse_yaml
from clrl.config.experiment import START_KEYS
from clrl.methods.inference.settings import inference_section

Overrides = Iterable[str] | Mapping[str, Any]
PRESET_SECTIONS: dict[str, Kind] = {"sequence": "envs", "agent": "agents"}
_AMBIGUOUS = "is ambiguous without a value. Write false to drop the method, or true to turn it on"


def parse_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    pairs = []
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = (part.strip() for part in text.partition("="))
        with located(f"override {text!r}"):
            if not equals or not key:
                raise ConfigError("must be written as key=value")
            is_text = key.rpartition(".")[2] in TEXT_KEYS or key in START_KEYS
            literal = is_text and value not in ("", "null") and value[0] not in "'\""
            pairs.append((key, value if literal else parse_yaml(value, key.rpartition(".")[2])))
    return pairs


def method_section(methods: object) -> dict[str, Any]:
    """`methods` may be one name, a list of names, or names with settings. `false` drops a method."""
    if isinstance(methods, Mapping):
        for name in (name for name, on in methods.items() if on is None):
            raise ConfigError(f"methods.{name}: {_AMBIGUOUS}")
        return {name: {} if on is True else on for name, on in methods.items()}
    section: dict[str, Any] = {}
    for item in [] if methods is None else methods if isinstance(methods, list) else [methods]:
        if not isinstance(item, str | Mapping):
            raise ConfigError(f"methods: must name methods, not {item!r:.80}")
        for name, settings in method_section({item: True} if isinstance(item, str) else item).items():
            if name in section:
                raise ConfigError(f"methods: duplicate method {name!r}")
            section[name] = settings
    return section


def apply_override(config: dict[str, Any], key: str, value: Any) -> None:
    *path, last = parts = key.split(".")
    with located(f"override {key!r}"):
        if not all(parts) or len(parts) > MAX_DEPTH:
            raise ConfigError("is not a dotted key")
        if value is None and path == ["methods"]:
            raise ConfigError(_AMBIGUOUS)
        if value is None and key == "seed":
            raise ConfigError("needs a number, since clrl never draws a seed at random")
        config["methods"] = method_section(config.get("methods"))
        if path == ["task_inference"]:
            config["task_inference"] = inference_section(config.get("task_inference"))
        if path and path[0] in PRESET_SECTIONS:
            section = config[path[0]] = as_section(config.get(path[0], {}))
            # Lists do not merge, so one that is reached into is first fetched from the preset.
            if path[1:2] == ["tasks"] and isinstance(section, dict):
                tasks = expand(PRESET_SECTIONS[path[0]], section).data.get("tasks")
                if isinstance(tasks, list):
                    section["tasks"] = [{"env": task} if isinstance(task, str) else task for task in tasks]
        node: Any = config
        for part in path:
            slot = _slot(node, part)
            if isinstance(node, dict) and (node.get(slot) is None or node[slot] is False):
                node[slot] = {}
            node = node[slot]
        if path == ["methods"] and value is True and isinstance(node.get(last), dict):
            return
        node[_slot(node, last)] = copy.deepcopy(value)


def _slot(node: object, part: str) -> str | int:
    if isinstance(node, dict):
        if part.isdecimal():
            raise ConfigError(f"there is no list here to take entry {part} of; give the whole list")
        return part
    if not isinstance(node, list):
        raise ConfigError(f"{node!r:.80} has no key {part!r}")
    if not part.isdecimal() or int(part) >= len(node):
        raise ConfigError(f"{part!r} is not a position in a list of {len(node)}, counted from 0")
    return int(part)
