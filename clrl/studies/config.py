"""A study as a user writes it: an experiment's config, and the keys that multiply it."""

import copy
import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from clrl.common.errors import ConfigError, located, unknown
from clrl.common.presets import Preset, find_preset, is_shipped
from clrl.common.settings import Settings, Whole, parse_integer
from clrl.common.yaml_files import check_storable, dump_yaml, read_yaml, texts_in
from clrl.config.experiment import ExperimentConfig
from clrl.config.overrides import Overrides, parse_overrides
from clrl.config.resolve import ConfigSource, source_name
from clrl.evaluation.catalog import AGAINST_OTHER_RUNS, OF_ONE_RUN, USERS_PROBES, Goal, quantity

MAX_RUNS = 10_000
Changes = list[tuple[str, Any]]
"""Dotted keys and their values, which apply from left to right."""


def _counted(value: object) -> object:
    if isinstance(value, list):
        return value
    if not 1 <= (count := parse_integer(value)) <= MAX_RUNS:
        raise ValueError(f"must be a list of seeds, or their number from 1 to {MAX_RUNS:,}, not {value!r}")
    return list(range(count))


def _distinct(values: list[Any]) -> list[Any]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value!r} is listed twice")
    return values


def _listed(value: object) -> object:
    return [] if value is None else [value] if isinstance(value, str) else value


def _of_one_run(metric: str) -> str:
    if metric in AGAINST_OTHER_RUNS:
        raise ValueError(f"{metric} compares a run with others, and tuning runs have no references and no baseline")
    if metric not in OF_ONE_RUN and not metric.startswith(USERS_PROBES):
        raise ValueError(unknown("metric", metric, OF_ONE_RUN))
    return metric


Seeds = Annotated[list[Whole], Field(min_length=1), AfterValidator(_distinct)]
Statistic = Literal["mean", "iqm"]
Reference = Literal["random", "scratch", "joint"]


class TuningSettings(Settings):
    seeds: Seeds = Field(default_factory=lambda: [100, 101, 102])
    """They may not overlap the study's `seeds`."""
    metric: Annotated[str, AfterValidator(_of_one_run)] = "final_score"
    """Any metric that needs no other run. One that the runs would lack is refused before training."""
    goal: Goal | None = None
    """`highest` or `lowest`, where neither is plainly better, as for a probe of your own."""

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        if not (self.goal or quantity(self.metric).goal):
            raise ValueError(f"neither way is known to be better for {self.metric}. Set goal to highest or lowest")
        return self


class StudySettings(Settings):
    description: str = ""
    """A line that `clrl list` shows."""
    variants: dict[str, Any] = Field(default_factory=dict)
    """Names, each with its changes to the experiment. By default there is one, named after the file."""
    grid: dict[str, Any] = Field(default_factory=dict)
    """Keys with lists of values. Every combination is reported."""
    tune: dict[str, Any] = Field(default_factory=dict)
    """The same, but only the combination that is best on the tuning seeds is reported."""
    tuning: TuningSettings = TuningSettings()
    seeds: Annotated[Seeds, BeforeValidator(_counted)] = Field(default_factory=lambda: [0, 1, 2])
    """A list, or a count: `5` is seeds 0 to 4."""
    references: Annotated[list[Reference], BeforeValidator(_listed)] = Field(default_factory=list)
    """Any of `random`, `scratch` and `joint`."""
    baseline: Annotated[str, BeforeValidator(str)] | None = None
    """The variant that the others are compared with, at the most similar point of its grid: by default, the first."""
    statistic: Statistic = "mean"
    """Or [`iqm`](reports.md#intervals)."""
    slurm: dict[str, JsonValue] = Field(default_factory=dict)
    """Parameters of submitit's `SlurmExecutor`."""


@dataclass(frozen=True)
class StudyConfig:
    name: str
    settings: StudySettings
    experiment: dict[str, Any]
    """What all variants share."""
    overrides: Changes
    """From the command line. They apply to every run, after its variant's changes."""
    beside: Path | None
    text: str
    """Its YAML."""
    arguments: list[str]
    """Every override, as the command line takes it."""
    presets: list[str]
    """The user's other YAML files that it builds on."""


def read_study(source: ConfigSource, overrides: Overrides = ()) -> StudyConfig:
    is_file = not isinstance(source, Mapping)
    preset = (
        Preset(copy.deepcopy(dict(source)), None) if isinstance(source, Mapping) else find_preset("configs", source)
    )
    with located(source_name(source)):
        check_storable(preset.data)
        text, changes = dump_yaml(preset.data), parse_overrides(overrides)
        own = {key: value for key, value in preset.data.items() if _is_study_key(key) and value is not None}
        experiment = {key: value for key, value in preset.data.items() if not _is_study_key(key)}
        arguments = [f"{key}={json.dumps(value, default=str)}" for key, value in changes]
        for_runs = []
        for key, value in changes:
            if _is_study_key(key.partition(".")[0]):
                _override(own, key, value)
            else:
                for_runs.append((key, value))
        settings = StudySettings.parse(own)
    name, beside = Path(str(source)).stem if is_file else "study", preset.path.parent if preset.path else None
    presets = _presets_in([preset.data, [value for _, value in changes]], beside or Path(), {})
    return StudyConfig(name, settings, experiment, for_runs, beside, text, arguments, list(presets.values()))


def _presets_in(data: object, beside: Path, found: dict[Path, str]) -> dict[Path, str]:
    for text in (text for text in texts_in(data) if len(text) < 200 and text.isprintable()):
        places = [beside / text, Path(text), *(Path(kind, f"{text}.yaml") for kind in ("envs", "agents", "configs"))]
        path = next((each.resolve() for each in places if each.suffix in (".yaml", ".yml") and each.is_file()), None)
        if path and path not in found and not is_shipped(path):
            found[path] = path.name
            with suppress(ConfigError):
                _presets_in(read_yaml(path), path.parent, found)
    return found


def _is_study_key(key: str) -> bool:
    known = [*StudySettings.model_fields, *ExperimentConfig.model_fields, "preset"]
    if key == "seed":
        raise ConfigError("seed: a study takes `seeds`, a list or a count")
    if key not in known:
        raise ConfigError(unknown("key", key, known))
    return key in StudySettings.model_fields


def _override(study: dict[str, Any], key: str, value: Any) -> None:
    section, _, rest = key.partition(".")
    if not rest:
        study[section] = value
        return
    node = study.setdefault(section, {})
    if section == "variants" and value is None and isinstance(node, dict) and rest in node:
        raise ConfigError(f"override {key!r}: is ambiguous without a value. Write false to drop the variant")
    if section == "variants" and isinstance(node, dict) and rest not in node:
        # A name may itself hold dots.
        name = max((name for name in node if rest.startswith(f"{name}.")), key=len, default=None)
        if name is not None:
            node[name] = node[name] or {}
            node, rest = node[name], rest.removeprefix(f"{name}.")
        elif not isinstance(value, Mapping):
            raise ConfigError(f"override {key!r}: {unknown('variant', rest.partition('.')[0], node)}")
    if not isinstance(node, dict):
        raise ConfigError(f"override {key!r}: {node!r:.80} has no key {rest!r}")
    if section != "variants" or node is not study["variants"]:
        # Moved to the end, so that it applies after whatever the file says.
        node.pop(rest, None)
    node[rest] = value
