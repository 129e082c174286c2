"""Finding sequences, agents and configs by name or path."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any, Literal

from clrl.common.errors import ConfigError, unknown
from clrl.common.registry import plugins
from clrl.common.settings import Settings, merged
from clrl.common.yaml_files import read_yaml

Kind = Literal["envs", "agents", "configs"]
_NOUNS = {"envs": "sequence", "agents": "agent", "configs": "config"}
_SUFFIXES = (".yaml", ".yml")
_MAX_CHAIN = 16

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the folders of presets inside the package; an editable install reads the checkout.
SHIPPED = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent

_registered_sequences: dict[str, Any] = {}


@dataclass(frozen=True)
class Preset:
    data: dict[str, Any]
    path: Path | None
    imports: tuple[str, ...] = ()
    """The plugins that it came from. They may register its envs, so a run must import them again."""


def register_sequence(name: str, sequence: Any) -> None:
    """Make `sequence` available under `name`.

    It is a mapping with the keys of a sequence file, or a function that returns one.
    """
    _registered_sequences[name] = sequence


def _files(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return {path.stem: path for path in paths if path.suffix.lower() in _SUFFIXES}


def shipped_experiments() -> dict[str, Path]:
    """The studies behind the manual."""
    return {path.stem: path for path in sorted(SHIPPED.glob("experiments/*/*.yaml"))}


def is_shipped(path: Path) -> bool:
    return any(path.resolve().is_relative_to((SHIPPED / folder).resolve()) for folder in (*_NOUNS, "experiments"))


def catalogue(kind: Kind) -> dict[str, Any]:
    """Every name of one kind, with its file, entry point or definition. The user's name wins."""
    found: dict[str, Any] = _files(SHIPPED / kind)
    if kind == "configs":
        found |= shipped_experiments()
    if kind == "envs":
        found |= {point.name: point for point in plugins("clrl.sequences")} | _registered_sequences
    return found | _files(Path.cwd() / kind)


def find_preset(kind: Kind, reference: str | Path, beside: Path | None = None) -> Preset:
    """Read a preset. A relative path is tried in the folder `beside`, then in the working directory."""
    known = catalogue(kind)
    if isinstance(reference, str) and reference in known:
        source = known[reference]
        return Preset(read_yaml(source), source) if isinstance(source, Path) else _from_code(reference, source)
    path = Path(reference).expanduser()
    for candidate in [path] if beside is None else [beside / path, path]:
        if len(candidate.name) < 256 and candidate.exists() and not candidate.is_dir():
            return Preset(read_yaml(candidate), candidate)
    if path.suffix.lower() in _SUFFIXES or len(path.parts) > 1:
        siblings = [str(file) for file in _files(path.parent).values()]
        raise ConfigError(unknown("file", str(reference), siblings))
    raise ConfigError(unknown(_NOUNS[kind], str(reference), known))


def _from_code(name: str, source: Any) -> Preset:
    imports = (source.module,) if isinstance(source, EntryPoint) else ()
    try:
        source = source.load() if imports else source
        source = source() if callable(source) else source
    except Exception as error:
        raise ConfigError(f"the sequence {name!r} could not be loaded: {error!r}") from error
    if isinstance(source, Settings):
        source = source.model_dump(mode="json")
    if not isinstance(source, Mapping):
        raise ConfigError(f"the sequence {name!r} must be a mapping, not {type(source).__name__}")
    return Preset(copy.deepcopy(dict(source)), None, imports)


def as_section(value: object) -> Any:
    """A bare name or path is short for `{preset: name}`."""
    return {"preset": value} if isinstance(value, str | Path) else value


def expand(kind: Kind, section: object, beside: Path | None = None) -> Preset:
    """A section with its chain of `preset` keys merged in, and the first file on that chain."""
    data = as_section(section)
    if not isinstance(data, Mapping):
        raise ConfigError(f"must be a name, a path or 'key: value' pairs, not {section!r:.80}")
    data, first, imports = dict(data), None, list[str]()
    for _ in range(_MAX_CHAIN):
        reference = data.pop("preset", None)
        if reference is None:
            return Preset(data, first, tuple(imports))
        if not isinstance(reference, str | Path):
            raise ConfigError(f"preset: must be a name or a path, not {reference!r:.80}")
        preset = find_preset(kind, reference, beside)
        beside = preset.path.parent if preset.path else beside
        data, first = merged(preset.data, data), first or preset.path
        imports += preset.imports
    raise ConfigError(f"the preset {str(reference)!r} builds on itself")
