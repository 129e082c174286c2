"""Finding the user's files that a config names, from the folder that they were named in."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clrl.migrations.runs import recorded_places


def with_files_from(homes: Iterable[Path | None], data: Any, is_argument: bool = False) -> Any:
    """Each relative path among the `kwargs` in `data` that exists in one of `homes`, as the working directory sees it.

    They stay relative, so that a project can move. The leading dot keeps gymnasium from looking among its own assets.
    """
    homes = list(homes)
    if isinstance(data, Mapping):
        return {
            key: with_files_from(homes, each, is_argument or str(key).endswith("kwargs")) for key, each in data.items()
        }
    if isinstance(data, list | tuple):
        return type(data)(with_files_from(homes, each, is_argument) for each in data)
    if is_argument and isinstance(data, str) and {".", "/"} & set(data.strip(".")) and not data.startswith("/"):
        # Not pathlib, which raises for text that is too long to be a file's name.
        for path in filter(os.path.exists, (home / data for home in homes if home)):
            return f"./{os.path.relpath(path)}"
    return data


def moved_with(run: Path, path: str) -> list[Path]:
    """Where `path` is if it has moved along with a run's folder, and then where it was."""
    return [*((run / os.path.relpath(path, home)).resolve() for _, home in _places(run)), Path(path)]


def working_directories(run: Path) -> list[Path]:
    """Where a run's relative paths may start from now."""
    return [place for directory, _ in reversed(_places(run)) for place in moved_with(run, directory)]


def _places(run: Path) -> list[tuple[str, str]]:
    """A damaged provenance only leaves fewer places to look in."""
    with suppress(OSError, ValueError, KeyError):
        return recorded_places(json.loads((run / "provenance.json").read_bytes())["starts"])
    return []
