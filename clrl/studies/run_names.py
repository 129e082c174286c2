"""The names of a study's run folders: those that it has, and those that new jobs get."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.common.yaml_files import read_yaml
from clrl.migrations import upgraded_config
from clrl.migrations.studies import recorded_sources
from clrl.runs.project import stored_sources
from clrl.runs.sources.record import Sources
from clrl.runs.storage.checksums import weights_checksum
from clrl.runs.storage.folder import RunFolder, read_if_whole
from clrl.runs.storage.logs import slugs
from clrl.studies.folder import RANDOM_RESULTS, StudyFolder
from clrl.studies.identity import digest, essence, placeless
from clrl.studies.references import random_config


class _Stored(NamedTuple):
    name: str
    written: State
    sources: Sources


class RunNames:
    """A name ends in a digest of the config as it was then written, its first weights, and the user's code and data.

    Settings are added and projects move, so a folder is found by the config that it holds. The digest in its name then
    shows that nobody has edited that config, and that `init_from` still holds the same weights.
    """

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self._by_ending = {_ending(path.name): path.name for path in sorted(folder.runs.glob("*-seed*-*"))}
        self._weights_checksum = cache(weights_checksum)

    def name(self, label: str, config: State, sources: Sources) -> tuple[str, list[str]]:
        """With what has changed, if the folder takes the place of one with the same settings."""
        start = config.get("init_from") or config.get("continue_from")
        weights, changes = None if start is None else self._weights_checksum(Path(start)), []
        ending = _new_ending(config, weights, sources)
        for name, written, then in [] if ending in self._by_ending else self._stored.get(_work(config), []):
            endings = digest([essence(written), weights]), _new_ending(written, weights, then)
            if "agent" not in config or (_ending(name) in endings and _asks_same_precision(written, config)):
                if not (changed := [*then.changes(sources), *then.corrections]):
                    return name, []
                changes.append(changed)
        if ending not in self._by_ending:
            # Cut by bytes, which is how file systems limit a name.
            stem = slugs([label])[0].encode()[:120].decode(errors="ignore")
            self._by_ending[ending] = f"{stem}-seed{config['seed']}-{ending}"
        stored = RunFolder(self._folder.runs / self._by_ending[ending])
        if stored.holds_run() and essence(stored.read_config()) != essence(config):
            raise ConfigError(f"{stored.config} was edited after the study made it. Undo that, or delete the run.")
        return self._by_ending[ending], min(changes, key=len, default=[])

    @cached_property
    def _stored(self) -> dict[str, list[_Stored]]:
        found: dict[str, list[_Stored]] = {}
        for each in (*self._runs(), *self._random_references()):
            found.setdefault(_work(each.written), []).append(each)
        return found

    def _runs(self) -> Iterator[_Stored]:
        for folder in map(RunFolder, sorted(self._folder.runs.glob("*-seed*-*"))):
            # One that cannot be read matters only to the job that asks for it by name.
            with suppress(ConfigError):
                written = read_yaml(folder.config)
                yield _Stored(folder.path.name, written, stored_sources(folder, upgraded_config(written)))

    def _random_references(self) -> Iterator[_Stored]:
        """These hold no config, but the manifest says what they were made for."""
        for variant in self._folder.earlier()["variants"]:
            for trial in variant["trials"]:
                if results := read_if_whole(self._folder.runs / trial.get("random", "") / RANDOM_RESULTS):
                    config = random_config(upgraded_config(variant["config"]) | {"seed": trial["seed"]})
                    runs = RunFolder(self._folder.runs / trial["run"]).starts()
                    yield _Stored(trial["random"], config, Sources(**recorded_sources([results], runs)))


def _new_ending(config: State, weights: str | None, sources: Sources) -> str:
    return digest([essence(config), weights, sources.digests])


def _asks_same_precision(written: State, config: State) -> bool:
    """Reports may pool `auto` with `float32`, but neither stands in for the other. Format 1 had no such setting."""
    return written["agent"].get("precision") in (None, config["agent"]["precision"])


def _ending(name: str) -> str:
    return name.rpartition("-")[2]


def _work(config: State) -> str:
    return digest([placeless(config), config.get("seed")])
