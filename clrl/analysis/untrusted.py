"""Reading a stranger's folder, which must be unable to run code that the folder names."""

import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path

from clrl.common.errors import ConfigError
from clrl.common.imports import imports_forbidden
from clrl.common.registry import plugins
from clrl.config.resolve import resolve_config
from clrl.runs.storage.folder import RunFolder


@contextmanager
def reading_only() -> Iterator[None]:
    """A config can import neither a module that it names, nor the installed plugin behind a name that it uses."""
    modules = [point.module for point in plugins()]
    with imports_forbidden(), _refusing(lambda name: any(f"{each}.".startswith(f"{name}.") for each in modules)):
        yield


@contextmanager
def rebuilding_safely(run: Path) -> Iterator[None]:
    """An env's arguments can make a library import a module, so here only installed packages can be imported."""
    try:
        with reading_only(), _refusing(_is_not_installed):
            _refuse_side_effects(run)
            yield
    except ImportError as error:
        raise ConfigError(str(error)) from None


class _Refuser:
    """A finder that stands before Python's own, so that every import of a new module must pass it."""

    def __init__(self, is_refused: Callable[[str], bool]) -> None:
        self._is_refused = is_refused

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if self._is_refused(name):
            raise ModuleNotFoundError(f"it needs the module {name!r}, and reading a run imports nothing", name=name)


@contextmanager
def _refusing(is_refused: Callable[[str], bool]) -> Iterator[None]:
    finder = _Refuser(is_refused)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _is_not_installed(name: str) -> bool:
    """Whether Python would take it from elsewhere, such as the working directory. A submodule follows its package."""
    if "." in name or name in sys.builtin_module_names or (spec := PathFinder.find_spec(name)) is None:
        return False
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    places = [Path(place).resolve() for place in spec.submodule_search_locations or [str(spec.origin)]]
    return not all(any(place.is_relative_to(Path(each).resolve()) for each in libraries) for place in places)


def _refuse_side_effects(run: Path) -> None:
    """A wrapper that is loaded already needs no import, and some write files wherever their arguments say."""
    config = resolve_config(RunFolder(run).config)
    sequences = [*(earlier.sequence for earlier in config.earlier_runs), config.sequence]
    for task in (task for sequence in sequences for task in sequence.tasks):
        for name in (wrapper.name for wrapper in task.wrappers):
            if ":" in name or name in ("RecordVideo", "HumanRendering"):
                raise ConfigError(f"it names the wrapper {name!r}, which reading a run does not build")
