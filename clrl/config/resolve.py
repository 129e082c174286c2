"""From what a user typed to a complete config."""

import copy
import os
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from clrl.agents.sb3_spellings import SB3_KEYS
from clrl.common.errors import ConfigError, located, unknown
from clrl.common.imports import import_module, locate_module, named_module
from clrl.common.presets import as_section, expand, find_preset, is_shipped
from clrl.common.settings import merged
from clrl.common.yaml_files import check_size, check_storable, texts_in
from clrl.config.experiment import START_KEYS, ExperimentConfig, parse_config
from clrl.config.inheritance import inherited, with_history
from clrl.config.overrides import PRESET_SECTIONS, Overrides, apply_override, method_section, parse_overrides
from clrl.config.places import with_files_from
from clrl.methods.registry import find_method
from clrl.migrations import upgraded_config
from clrl.tasks.config import SequenceConfig

ConfigSource = str | Path | Mapping[str, Any]
_MAX_CHAIN = 16
_WRITTEN_OUT = "written out with every task's settings (use repeat or cycles for tasks that are alike)"


def resolve_config(source: ConfigSource, overrides: Overrides = (), beside: Path | None = None) -> ExperimentConfig:
    """`beside` is the folder that a mapping's relative paths start from."""
    with located(source_name(source)):
        changes = parse_overrides(overrides)
    continued = dict(changes).get("continue_from")
    data = _read(source, beside, _start_path(continued, None) if isinstance(continued, str | Path) else None)
    with located(source_name(source)):
        for key in data:
            if key not in ExperimentConfig.model_fields:
                if key in SB3_KEYS:
                    raise ConfigError(f"{key}: that is stable-baselines3's spelling. In clrl, {SB3_KEYS[key]}.")
                raise ConfigError(unknown("key", key, [*ExperimentConfig.model_fields, "preset"]))
        import_modules(data)
        were_on = _turned_on(data["methods"])
        for key, value in changes:
            apply_override(data, key, value)
        data = with_history(_anchored(data, None))
        import_modules(data)
        files, plugins = {}, list[str]()
        for key, kind in PRESET_SECTIONS.items():
            if key in data:
                with located(key):
                    preset = expand(kind, data[key])
                data[key], files[key] = with_files_from([_folder_of(preset.path)], preset.data), preset.path
                plugins += preset.imports
        _check_task_defaults(data.get("sequence", {}))
        homes = [beside or _folder_of(source), *(path.parent for path in files.values() if path)]
        if found := [*plugins, *_modules_in(filter(None, homes), data)]:
            data["imports"] = list(dict.fromkeys([*(data.get("imports") or []), *found]))
            import_modules(data)
        with located("methods"):
            # A misspelt name would leave the method that was meant turned on.
            for name in [name for name, on in data["methods"].items() if on is False and name not in were_on]:
                find_method(name)
        data["methods"] = _turned_on(data["methods"])
        try:
            config = parse_config(data)
        except ConfigError as error:
            own = (path for key, path in files.items() if str(error).startswith(key) and _is_users(path))
            raise ConfigError(f"{error}{''.join(f' (this section builds on {path})' for path in own)}") from None
        if "sequence.steps_per_task" in dict(changes) and _sets_every_budget(config.sequence):
            raise ConfigError(
                "sequence.steps_per_task would change nothing, since every task or visit has its own steps"
            )
    return config


def _sets_every_budget(sequence: SequenceConfig) -> bool:
    if sequence.order and all(visit.steps for visit in sequence.order):
        return True
    return all(task.steps or task.eval_only for task in sequence.tasks)


def check_fits_file(config: ExperimentConfig) -> None:
    """A run stores its resolved config, and must be able to read it again."""
    with located(_WRITTEN_OUT):
        check_storable(config.to_dict())


def _folder_of(source: ConfigSource | None) -> Path | None:
    return Path(source).parent if isinstance(source, str | Path) and Path(source).is_file() else None


def _modules_in(folders: Iterable[Path], data: Mapping[str, Any]) -> list[str]:
    """The files of the `module:Name`s that stand beside a config, unless the name means something else already."""
    sections = [data.get(key) for key in ("sequence", "agent", "methods", "evaluation")]
    names = sorted({name for text in texts_in(sections) if (name := named_module(text))})
    files = [(folder / f"{name}.py").resolve() for folder in folders for name in names]
    files = [file for file in files if file.is_file() and not Path(file.name).is_file()]
    return [str(file) for file in files if not (spec := find_spec(file.stem)) or spec.origin == str(file)]


def _check_task_defaults(sequence: Mapping[str, Any]) -> None:
    """Each task gets a copy of them, which multiplies a file's size as aliases do."""
    if isinstance(tasks := sequence.get("tasks"), list | tuple):
        with located(f"sequence: {_WRITTEN_OUT}"):
            check_size([sequence.get("task_defaults")] * len(tasks))


def _turned_on(methods: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings for name, settings in methods.items() if settings is not False}


def source_name(source: ConfigSource) -> str:
    return "config" if isinstance(source, Mapping) else str(source)


def import_modules(data: Mapping[str, Any]) -> None:
    with located("imports"):
        for reference in data.get("imports") or []:
            import_module(reference)


def _is_users(path: Path | None) -> bool:
    return path is not None and not is_shipped(path)


def _read(source: ConfigSource, beside: Path | None, continued: object, depth: int = 0) -> dict[str, Any]:
    """A config, on top of the one that its own `preset` names, and at bottom on the run that is `continued`."""
    if isinstance(source, Mapping):
        data = copy.deepcopy(dict(source))
    else:
        preset = find_preset("configs", source, beside)
        data, beside = preset.data, preset.path.parent if preset.path else None
        if preset.path and preset.path.name == "config.yaml" and preset.path.with_name("results.json").is_file():
            data = upgraded_config(data)
    with located(source_name(source)):
        parent, written = data.pop("preset", None), data.get("methods", ...)
        data = _anchored(data, beside)
        continued = continued or data.get("continue_from")
        if parent is None and isinstance(continued, str):
            return inherited(continued, {key: data[key] for key in data if key != "methods" or written is not ...})
        if parent is None:
            return data
        if depth == _MAX_CHAIN or not isinstance(parent, str | Path):
            raise ConfigError("preset: must name another config, and not one that builds on this one")
    base = _read(parent, beside, continued, depth + 1)
    # Naming a sequence or an agent replaces the parent's, rather than inheriting its changes.
    for key in PRESET_SECTIONS:
        if isinstance(data.get(key), Mapping) and "preset" in data[key]:
            base.pop(key, None)
    if written is ...:
        del data["methods"]
    elif not isinstance(written, Mapping):
        del base["methods"]
    return merged(base, data)


def _anchored(data: dict[str, Any], beside: Path | None) -> dict[str, Any]:
    """Short forms written out, and paths made to hold from any working directory."""
    data["methods"] = method_section(data.get("methods"))
    if (imports := data.get("imports")) is not None:
        imports = imports if isinstance(imports, list | tuple) else [imports]
        data["imports"] = [locate_module(str(reference), beside) for reference in imports]
    for key in PRESET_SECTIONS.keys() & data.keys():
        section = data[key] = with_files_from([beside], as_section(data[key]))
        reference = section.get("preset") if isinstance(section, dict) else None
        if beside and isinstance(reference, str) and (beside / reference).is_file():
            section["preset"] = str((beside / reference).resolve())
    for key in (key for key in START_KEYS if isinstance(data.get(key), str | Path)):
        data[key] = _start_path(data[key], beside)
    return data


def _start_path(written: str | Path, beside: Path | None) -> str:
    path = Path(os.path.expanduser(written))  # noqa: PTH111 (pathlib raises for an unknown user)
    return str((beside / path if beside and (beside / path).exists() else path).resolve())
