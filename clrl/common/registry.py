"""Parts by name: clrl's own, registered ones, those of installed packages, and any `module:Class`."""

import pkgutil
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Generic, TypeVar

from clrl.common.errors import ConfigError, unknown
from clrl.common.imports import import_module

T = TypeVar("T")


def plugins(group: str | None = None) -> EntryPoints:
    every = _plugins(tuple(sys.path))
    return every.select(group=group) if group else every


@cache
def _plugins(_search_path: tuple[str, ...]) -> EntryPoints:
    """Looking them up reads a file of every installed package."""
    installed = entry_points()
    groups = (group for group in installed.groups if group.startswith("clrl."))
    return EntryPoints(point for group in groups for point in installed.select(group=group))


class Registry(Generic[T]):
    """Parts are held as import paths, so that listing them does not import torch."""

    def __init__(self, noun: str, base: str | None, built_in: Mapping[str, tuple[str, str]]) -> None:
        """A part derives from `base`, or is any callable. `built_in` gives each name a path and a summary.

        The user's name wins, so that a part which clrl gains later breaks no program.
        """
        self._noun, self._base, self.built_in = noun, base, built_in
        self._group = f"clrl.{noun}s"
        self.registered: dict[str, T] = {}

    def register(self, name: str, part: T) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise ConfigError(f"the {self._noun}'s name may only hold letters, digits and underscores, not {name!r}")
        self.registered[name] = self._checked(name, part)

    def users_names(self) -> set[str]:
        return {*self.registered, *plugins(self._group).names}

    def summaries(self) -> dict[str, str]:
        return (
            {name: summary for name, (_, summary) in self.built_in.items()}
            | {point.name: f"From {point.value}" for point in plugins(self._group)}
            | {name: (part.__doc__ or "").strip().split("\n")[0] for name, part in self.registered.items()}
        )

    def find(self, name: str) -> T:
        if name in self.registered:
            return self.registered[name]
        if ":" in name:
            return self._checked(name, self._imported(name))
        for point in plugins(self._group).select(name=name):
            try:
                return self._checked(name, point.load())
            except (ImportError, AttributeError) as error:
                raise ConfigError(f"the {self._noun} {name!r} could not be loaded: {error}") from error
        if name in self.built_in:
            return pkgutil.resolve_name(self.built_in[name][0])
        raise ConfigError(unknown(self._noun, name, self.summaries()))

    def _imported(self, reference: str) -> Any:
        module_name, _, name = reference.rpartition(":")
        module = import_module(module_name)
        if not hasattr(module, name):
            raise ConfigError(unknown(f"{self._noun} in {module_name}", name, dir(module)))
        return getattr(module, name)

    def _checked(self, name: str, part: Any) -> T:
        if self._base is None:
            if not callable(part):
                raise ConfigError(f"the {self._noun} {name!r} must be a function or a class, not {part!r}")
        elif not (isinstance(part, type) and issubclass(part, pkgutil.resolve_name(self._base))):
            raise ConfigError(f"the {self._noun} {name!r} must be a subclass of {self._base}, not {part!r}")
        return part
