"""The user's own files that a run depends on: finding them again, and noticing that they have changed."""

import os
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from clrl.common.errors import ConfigError
from clrl.common.imports import named_module
from clrl.common.state import State
from clrl.common.yaml_files import texts_in
from clrl.config.defaults import with_defaults
from clrl.config.experiment import MACHINE_KEYS, ExperimentConfig
from clrl.config.overrides import Overrides
from clrl.config.places import moved_with, working_directories
from clrl.config.resolve import resolve_config, source_name
from clrl.migrations import corrections, upgraded_config
from clrl.migrations.studies import recorded_config, recorded_sources
from clrl.runs.sources.record import Sources, sources_of
from clrl.runs.storage.checksums import weights_checksum
from clrl.runs.storage.folder import RunFolder

_SOURCES = TypeAdapter(Sources)


def project_record(folder: RunFolder, config: State) -> State:
    """For the provenance of a start, before that is written. The config's modules must be loaded."""
    places = {"directory": str(Path.cwd()), "folder": str(folder.path.resolve())}
    past = stored_sources(folder) if folder.holds_run() else _past(config)
    # Such a run is like neither those that ended before a correction nor those that began after it.
    is_mixed = folder.holds_run() and past.learner is None and bool(past.corrections)
    corrected = past.corrections + ["a resume after a correction"] * is_mixed
    sources = replace(sources_of(config), origin=past.origin, corrections=corrected)
    return places | {"config": config, "sources": asdict(sources)}


def _past(config: State) -> Sources:
    if config.get("init_from"):
        return Sources(origin={"the weights of init_from": weights_checksum(Path(config["init_from"]))})
    if not config.get("continue_from"):
        return Sources()
    parent = stored_sources(RunFolder(config["continue_from"]))
    own = {f"the earlier run's {key}": each for key, each in parent.digests.items()}
    return replace(parent, origin=parent.origin | own)


def stored_sources(folder: RunFolder, config: State | None = None) -> Sources:
    """What the run was trained with. Pass its `config` if that has been read already."""
    try:
        sources = _SOURCES.validate_python(recorded_sources(folder.starts()))
    except (ValueError, LookupError, AttributeError):
        raise ConfigError(f"{folder.provenance}: was not written by clrl") from None
    own = corrections(config or folder.read_config(), folder.first_format())
    return replace(sources, corrections=sorted({*sources.corrections, *(f"clrl itself ({each})" for each in own)}))


def trained_config(folder: RunFolder, written: State) -> State:
    """The settings that the run really has. Anyone can edit config.yaml, which says `written`."""
    if (recorded := recorded_config(folder.starts(), folder.checkpoints)) is None:
        return written
    trained = upgraded_config(recorded) | {key: written[key] for key in MACHINE_KEYS if key in written}
    return written if trained == written or with_defaults(trained) == with_defaults(written) else trained


def changed_sources(folder: RunFolder, tasks_only: bool = False) -> list[str]:
    """What differs now from when the run was trained. Call it inside `in_project`, with the run's modules loaded."""
    config = trained_config(folder, folder.read_config())
    return stored_sources(folder, config).changes(sources_of(config), tasks_only)


def check_sources(folder: RunFolder, tasks_only: bool = False) -> None:
    if changed := changed_sources(folder, tasks_only):
        raise ConfigError(
            f"{folder.path} was trained with other code or data: {', '.join(changed):.300} changed since. Undo the "
            "change, or start a new run from these weights with init_from. Data that is drawn anew at each import "
            "needs a fixed seed."
        )


def in_project(folder: RunFolder) -> AbstractContextManager[None]:
    """Inside, the working directory is one that holds the modules and files that the run's config names."""
    config = folder.read_config()
    by_file = {Path(each).stem for each in texts_in(config.get("imports")) if each.endswith(".py")}
    names = {name for text in texts_in(config) if (name := _local_name(text))} - by_file
    project = max([Path.cwd(), *_places(folder)], key=lambda place: sum(_holds(place, name) for name in names))
    return nullcontext() if project == Path.cwd() else chdir(project)


def stored_config(folder: RunFolder, overrides: Overrides = ()) -> ExperimentConfig:
    """A run's config, with its modules imported from wherever they are now."""
    stored = folder.read_config()
    if isinstance(imports := stored.get("imports"), list):
        stored["imports"] = [_found_again(str(reference), folder) for reference in imports]
    try:
        return resolve_config(stored, overrides, beside=folder.path)
    except ConfigError as error:
        raise ConfigError(f"{folder.config}: {str(error).removeprefix(f'{source_name(stored)}: ')}") from error


def _places(folder: RunFolder) -> list[Path]:
    """Where the project may be. Those that a run of the first release does not record are guessed from its folder."""
    return [*working_directories(folder.path), *folder.path.resolve().parents]


def _found_again(reference: str, folder: RunFolder) -> str:
    if not reference.endswith(".py"):
        return reference
    places = [Path.cwd(), *_places(folder)]
    candidates = [*moved_with(folder.path, reference), *(place / Path(reference).name for place in places)]
    return str(next((path for path in candidates if path.is_file()), reference))


def _local_name(text: str) -> str | None:
    """The module of `module:Name`, or what may be a relative path, such as a MuJoCo model's."""
    return named_module(text) or (text if "." in text.strip(".") and not os.path.isabs(text) else None)  # noqa: PTH117


def _holds(place: Path, name: str) -> bool:
    # Not pathlib, which raises for text that is too long to be a file's name.
    return any(os.path.exists(place / each) for each in (name, f"{name}.py"))  # noqa: PTH110
