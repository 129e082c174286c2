"""The user's own files that a run depends on: finding them again, and noticing that they have changed."""

import os
import sys
import sysconfig
from contextlib import AbstractContextManager, chdir, nullcontext
from pathlib import Path
from types import ModuleType

from clrl.common.errors import ConfigError
from clrl.common.imports import named_module
from clrl.common.state import State
from clrl.common.yaml_files import texts_in
from clrl.config.experiment import ExperimentConfig
from clrl.config.overrides import Overrides
from clrl.config.resolve import resolve_config, source_name
from clrl.runs.storage.checksums import checksum
from clrl.runs.storage.folder import RunFolder

_LIBRARIES = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}{os.sep}")


def project_record(folder: RunFolder) -> State:
    """For the provenance of a start. Call it once the experiment is built, so that its modules are loaded."""
    return {"directory": str(Path.cwd()), "folder": str(folder.path.resolve()), "modules": _users_modules()}


def changed_modules(folder: RunFolder) -> list[str]:
    """Those that are loaded now, and were different at the run's last start."""
    before: State = next((start.get("modules", {}) for start in reversed(folder.starts())), {})
    return sorted(name for name, now in _users_modules().items() if before.get(name, now) != now)


def _users_modules() -> dict[str, str]:
    """The checksum of each loaded module that is not an installed library. The script itself is often edited."""
    files = {name: vars(each).get("__file__") for name, each in list(sys.modules.items()) if type(each) is ModuleType}
    return {
        name: checksum(Path(file))
        for name, file in files.items()
        if file and not (name.startswith("__") or file.startswith(_LIBRARIES) or "-packages" in file)
        if Path(file).is_file()
    }


def in_project(folder: RunFolder) -> AbstractContextManager[None]:
    """Inside, the working directory is one that holds the modules and files that the run's config names."""
    names = {name for text in texts_in(folder.read_config()) if (name := _local_name(text))}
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
    recorded = [start["directory"] for start in reversed(folder.starts()) if "directory" in start]
    return [*(place for each in recorded for place in _moved(each, folder)), *folder.path.resolve().parents]


def _moved(path: str, folder: RunFolder) -> list[Path]:
    """Where `path` is if it has moved along with the run's folder, and then where it was."""
    homes = [start["folder"] for start in folder.starts() if "folder" in start]
    return [*((folder.path / os.path.relpath(path, home)).resolve() for home in homes), Path(path)]


def _found_again(reference: str, folder: RunFolder) -> str:
    if not reference.endswith(".py"):
        return reference
    places = [Path.cwd(), *_places(folder)]
    candidates = [*_moved(reference, folder), *(place / Path(reference).name for place in places)]
    return str(next((path for path in candidates if path.is_file()), reference))


def _local_name(text: str) -> str | None:
    """The module of `module:Name`, or what may be a relative path, such as a MuJoCo model's."""
    return named_module(text) or (text if "." in text.strip(".") and not os.path.isabs(text) else None)  # noqa: PTH117


def _holds(place: Path, name: str) -> bool:
    # Not pathlib, which raises for text that is too long to be a file's name.
    return any(os.path.exists(place / each) for each in (name, f"{name}.py"))  # noqa: PTH110
