"""From a study's variants and grids to resolved configs."""

import itertools
import json
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from clrl.common.errors import ConfigError, located, unknown
from clrl.common.imports import locate_module
from clrl.common.presets import as_section
from clrl.common.state import State
from clrl.config.experiment import START_KEYS
from clrl.config.overrides import PRESET_SECTIONS, method_section
from clrl.config.resolve import resolve_config, source_name
from clrl.studies.config import MAX_RUNS, Changes, StudyConfig
from clrl.studies.identity import digest, essence, problem_of, without
from clrl.studies.naming import describe, flattened, listing

_log = logging.getLogger("clrl")
_LONGEST_NAME = 100
Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Candidate:
    settings: dict[str, Any]
    config: State


@dataclass(frozen=True)
class Cell:
    """A variant at one point of its grid: one row of the report."""

    name: str
    variant: str
    point: dict[str, Any]
    candidates: list[Candidate]
    """One for each combination under `tune`, or just one."""

    @property
    def is_tuned(self) -> bool:
        return bool(self.candidates[0].settings)


def expand_study(study: StudyConfig) -> list[Cell]:
    settings = study.settings
    named = {name: own for name, own in settings.variants.items() if own is not False}
    if settings.variants and not named:
        raise ConfigError("variants: every variant is dropped, so there is nothing to run")
    parts = {}
    for name, own in (named or {study.name: {}}).items():
        with located(f"variants.{name}" if named else "the experiment"):
            parts[name] = _split(study, name, own)
    _check_size(study, [(grid, tune) for _, grid, tune in parts.values()])
    cells: dict[str, Cell] = {}
    points = [(name, point) for name, (_, grid, _) in parts.items() for point in _points(grid)]
    for (name, whole), idle in zip(points, _idle_settings(study, parts, points), strict=True):
        (changes, _, tune), point = parts[name], without(whole, idle)
        title = f"{name} ({describe(point, short=True)})" if point else name
        own = replace(study, overrides=[(key, value) for key, value in study.overrides if key not in idle])
        with located(f"variant {title!r}"):
            candidates = [
                Candidate(tuned, _resolve(own, [*changes, *point.items(), *tuned.items()]))
                for tuned in _points(without(tune, idle))
            ]
            if len({digest(problem_of(candidate.config)) for candidate in candidates}) > 1:
                raise ConfigError("tune: scores on different sequences cannot be compared. Use grid.")
        cells[json.dumps([name, point])] = Cell(title, name, point, candidates)
    _check_cells(study, list(cells.values()))
    return list(cells.values())


def _idle_settings(
    study: StudyConfig, parts: dict[str, tuple[Changes, Axes, Axes]], points: list[tuple[str, State]]
) -> list[set[str]]:
    """For each point, the study's own settings of the methods that it lacks. They would turn those methods on."""
    axes = dict([*flattened(study.settings.grid), *flattened(study.settings.tune)])
    is_setting = re.compile(r"methods\.([^.]+)(\.)?").match
    keys = {
        key: found[1]
        for key, value in (*axes.items(), *study.overrides)
        if (found := is_setting(key)) and (found[2] or (isinstance(value, Mapping) and value))
    }
    bare, used = replace(study, overrides=[each for each in study.overrides if each[0] not in keys]), []
    for name, point in points:
        changes, grid, tune = parts[name]
        # A variant's own grid or tune does turn a method on.
        chosen = [
            each
            for each in (point | _points(tune)[0]).items()
            if each[0] not in keys or (grid | tune)[each[0]] is not axes.get(each[0])
        ]
        try:
            used.append(set(_resolve(bare, [*changes, *chosen])["methods"]) if keys else set())
        except ConfigError:
            # It is whole only with the study's settings.
            used.append(set(keys.values()))
    anywhere = set().union(*used)
    for key in (key for key, _ in study.overrides if key in keys and keys[key] not in anywhere and len(parts) > 1):
        raise ConfigError(
            f"{key}: no variant has {keys[key]}. To turn it on in all, put methods.{keys[key]}=true first"
        )
    return [{key for key, method in keys.items() if method in anywhere - own} for own in used]


def _split(study: StudyConfig, name: str, own: object) -> tuple[Changes, Axes, Axes]:
    """A variant's plain changes, its grid and its `tune`, with the study's own added to the last two."""
    if not name.strip() or not name.isprintable() or len(name) > _LONGEST_NAME or name.startswith("reference:"):
        raise ConfigError(f"a name has 1 to {_LONGEST_NAME} printable characters, and does not start 'reference:'")
    if own is not None and not isinstance(own, Mapping):
        raise ConfigError(f"must hold 'key: value' pairs, such as {{methods: [ewc]}}, not {own!r:.80}")
    own = {key: method_section(value) if key == "methods" else value for key, value in (own or {}).items()}
    axes = {"grid": dict(flattened(study.settings.grid)), "tune": dict(flattened(study.settings.tune))}
    changes = []
    for key, value in flattened(own):
        section, _, rest = key.partition(".")
        if section == "methods" and rest and "." not in rest and value == {}:
            # Naming a method turns it on, and keeps any settings that the experiment gives it.
            changes.append((key, True))
        elif section not in axes:
            changes.append((key, value))
        elif rest:
            axes[section][rest] = value
        elif value:
            raise ConfigError(f"{section}: must hold 'key: [values]' pairs, not {value!r:.80}")
    later = [key for key, _ in study.overrides]
    for section in ("tune", "grid"):
        for key, values in reversed(axes[section].items()):
            with located(f"{section}.{key}"):
                _check_axis(key, values, later)
            later.append(key)
    for key, _ in changes:
        for axis in (*axes["grid"], *axes["tune"]):
            if f"{key}.".startswith(f"{axis}."):
                raise ConfigError(f"{key}: would have no effect, since grid or tune sets {axis} after it")
    if "seed" in [*later, *dict(changes)]:
        raise ConfigError("seed: a study's seeds are set by `seeds` alone")
    return changes, axes["grid"], axes["tune"]


def _check_axis(key: str, values: object, later: list[str]) -> None:
    if not isinstance(values, list) or not values:
        raise ConfigError(f"must be a list of values, not {values!r:.80}")
    if len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
        raise ConfigError("lists a value twice")
    for other in later:
        if f"{key}.".startswith(f"{other}."):
            raise ConfigError(f"would have no effect, since {other} is set after it")


def _check_size(study: StudyConfig, axes: list[tuple[Axes, Axes]]) -> None:
    seeds, tuning_seeds = len(study.settings.seeds), len(study.settings.tuning.seeds)
    runs = sum(_size(grid) * (seeds + (_size(tune) * tuning_seeds if tune else 0)) for grid, tune in axes)
    if runs > MAX_RUNS:
        raise ConfigError(f"expands to {runs:,} runs, and a study holds at most {MAX_RUNS:,}")


def _size(axes: Axes) -> int:
    return math.prod(map(len, axes.values()))


def _points(axes: Axes) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _resolve(study: StudyConfig, changes: Changes) -> State:
    overrides: dict[str, Any] = {}
    for key, value in [*((key, _anchored(key, value, study.beside)) for key, value in changes), *study.overrides]:
        # A key that comes twice applies in its later place.
        overrides.pop(key, None)
        overrides[key] = value
    try:
        config = resolve_config(study.experiment, overrides, study.beside)
    except ConfigError as error:
        # The caller names the file and the variant, which says more than the stand-in name of a mapping.
        raise ConfigError(str(error).removeprefix(f"{source_name(study.experiment)}: ")) from None
    # Runs side by side use the cores better than threads do, and one thread gives the same result on any executor.
    return config.to_dict() | ({} if "threads" in config.model_fields_set else {"threads": 1})


def _anchored(key: str, value: Any, beside: Path | None) -> Any:
    """A variant's relative paths start from the study's file, as the experiment's do."""
    if beside is None or value is None:
        return value
    if key == "imports":
        return [locate_module(str(each), beside) for each in (value if isinstance(value, list) else [value])]
    if key in PRESET_SECTIONS and isinstance(section := as_section(value), Mapping) and "preset" in section:
        return {**section, "preset": _anchored(f"{key}.preset", section["preset"], beside)}
    if key in ("sequence.preset", "agent.preset") and (beside / str(value)).is_file():
        return str((beside / str(value)).resolve())
    if key in START_KEYS and (beside / str(value)).exists():
        return str((beside / str(value)).resolve())
    return value


def _check_cells(study: StudyConfig, cells: list[Cell]) -> None:
    settings, names = study.settings, [cell.name for cell in cells]
    if repeated := [name for name in set(names) if names.count(name) > 1]:
        raise ConfigError(f"variants: two variants are named {repeated[0]!r}")
    choices = [*names, *(cell.variant for cell in cells)]
    if settings.baseline is not None and settings.baseline not in choices:
        raise ConfigError(f"baseline: {unknown('variant', settings.baseline, choices)}")
    if settings.references and any(each.config["continue_from"] for cell in cells for each in cell.candidates):
        raise ConfigError("references: would leave out the earlier run's tasks, so a study with continue_from has none")
    if any(cell.is_tuned for cell in cells) and (shared := sorted({*settings.seeds} & {*settings.tuning.seeds})):
        raise ConfigError(f"tuning.seeds: must differ from seeds, or the choice flatters the result: {listing(shared)}")
    first: dict[str, str] = {}
    for cell in cells:
        twin = first.setdefault(digest([[essence(c.config), c.config["imports"]] for c in cell.candidates]), cell.name)
        if twin != cell.name:
            _log.warning("%r and %r are the same experiment, so they share their runs.", twin, cell.name)
