"""Importing the modules and classes that a config names."""

import filecmp
import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from clrl.common.errors import ConfigError, unknown

_forbidden = ContextVar("imports_forbidden", default=False)


@contextmanager
def imports_forbidden() -> Iterator[None]:
    """Inside, a config can name only modules that are loaded already, so a stranger's folder runs nothing."""
    token = _forbidden.set(True)
    try:
        yield
    finally:
        _forbidden.reset(token)


def _search(folder: Path) -> None:
    # Appended, so that a user's file never shadows an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def locate_module(reference: str, beside: Path | None) -> str:
    """The absolute path of a local module, so that a stored config works from any folder."""
    relative = Path(reference if reference.endswith(".py") else f"{reference}.py").expanduser()
    for folder in filter(None, (beside, Path.cwd())):
        if (folder / relative).is_file():
            return str((folder / relative).resolve())
    return reference


def named_module(text: str) -> str | None:
    """The module of a `module:Name`, or the package that it is in."""
    match = re.fullmatch(r"(\w+)[\w.]*:\S+", text)
    return match[1] if match else None


def import_module(reference: str) -> ModuleType:
    """Import a module by its name, or by the path of its file."""
    if _forbidden.get():
        if reference not in sys.modules:
            raise ConfigError(f"it names the module {reference!r}, and reading a run imports nothing")
        return sys.modules[reference]
    _search(Path.cwd())
    name, path = reference, Path(reference)
    if path.suffix == ".py":
        _search(path.parent)
        name = path.stem
    try:
        module = importlib.import_module(name)
    except Exception as error:
        raise ConfigError(f"cannot import {reference!r}: {type(error).__name__}: {error}") from error
    # A copied project has the same module twice.
    found = getattr(module, "__file__", None)
    if path.suffix == ".py" and path.is_file() and not (found and filecmp.cmp(found, path, shallow=False)):
        where = f" ({found})" if found else ""
        raise ConfigError(f"cannot import {reference!r}: another module is called {name!r}{where}; rename the file")
    return module


def import_subclass(reference: str, base: type) -> Any:
    """The class `module:Name`. It must derive from `base`, so a config cannot name just any callable."""
    module_name, _, name = reference.rpartition(":")
    if not module_name:
        raise ConfigError(f"{reference!r} must be written as module:Class")
    module = import_module(module_name)
    found = getattr(module, name, None)
    if found is None:
        raise ConfigError(unknown(f"class in {module_name}", name, dir(module)))
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{reference!r} is not a subclass of {base.__name__}")
    return found
