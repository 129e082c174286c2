"""The names of a study's run folders: those that it has, and those that new jobs get."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.runs.storage.checksums import weights_checksum
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.logs import slugs
from clrl.studies.folder import StudyFolder
from clrl.studies.identity import digest, essence, placeless
from clrl.studies.references import random_config


class RunNames:
    """A name ends in a digest of the config as it was then written, and of the weights that it started from.

    Settings are added and projects move, so a folder is found by the config that it holds. The digest in its name then
    shows that nobody has edited that config, and that `init_from` still holds the same weights.
    """

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self._by_ending = {_ending(path.name): path.name for path in sorted(folder.runs.glob("*-seed*-*"))}
        self._weights_checksum = cache(weights_checksum)

    def name(self, label: str, config: State) -> str:
        start = config.get("init_from") or config.get("continue_from")
        weights = None if start is None else self._weights_checksum(Path(start))
        for name, written in self._stored.get(_work(config), []):
            if "agent" not in config or _ending(name) == digest([essence(written), weights]):
                return name
        ending = digest([essence(config), weights])
        if ending not in self._by_ending:
            # Cut by bytes, which is how file systems limit a name.
            stem = slugs([label])[0].encode()[:120].decode(errors="ignore")
            self._by_ending[ending] = f"{stem}-seed{config['seed']}-{ending}"
        stored = RunFolder(self._folder.runs / self._by_ending[ending])
        if stored.holds_run() and essence(stored.read_config()) != essence(config):
            raise ConfigError(f"{stored.config} was edited after the study made it. Undo that, or delete the run.")
        return self._by_ending[ending]

    @cached_property
    def _stored(self) -> dict[str, list[tuple[str, State]]]:
        found: dict[str, list[tuple[str, State]]] = {}
        for name, written in (*self._runs(), *self._random_references()):
            found.setdefault(_work(written), []).append((name, written))
        return found

    def _runs(self) -> Iterator[tuple[str, State]]:
        for path in sorted(self._folder.runs.glob("*-seed*-*")):
            # One that cannot be read matters only to the job that asks for it by name.
            with suppress(ConfigError):
                yield path.name, RunFolder(path).read_config()

    def _random_references(self) -> Iterator[tuple[str, State]]:
        """These hold no config, but the manifest says what they were made for."""
        names = set(self._by_ending.values())
        for variant in self._folder.earlier_variants():
            for trial in variant["trials"]:
                if trial.get("random") in names:
                    yield trial["random"], random_config(variant["config"] | {"seed": trial["seed"]})


def _ending(name: str) -> str:
    return name.rpartition("-")[2]


def _work(config: State) -> str:
    return digest([placeless(config), config.get("seed")])
