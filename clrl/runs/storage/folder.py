"""A run's folder: its files, its lock and its format version."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from clrl.common.errors import ConfigError, RunError
from clrl.common.state import State
from clrl.common.yaml_files import dump_yaml, read_yaml
from clrl.migrations import FORMAT_VERSION, upgraded_config

_LOCK = ".lock"
PARTIAL = ".partial"


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes the place of `path` whole or not at all."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, data: State) -> None:
    write_text(path, json.dumps(data, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> State:
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: cannot be read: {error}") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: was not written by clrl")
    return data


def read_if_whole(path: Path) -> State | None:
    """For a file that can be written again, and whose damage should therefore stop nothing."""
    try:
        return read_json(path)
    except ConfigError:
        return None


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("clrl").warning("%s", message)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def check_version(data: State, path: Path) -> None:
    found = data.get("format_version")
    if not isinstance(found, int):
        raise ConfigError(f"{path}: has no format_version, so it was not written by clrl")
    if found > FORMAT_VERSION:
        raise ConfigError(
            f"{path}: has format version {found}, and this clrl reads up to version {FORMAT_VERSION}. Upgrade clrl."
        )


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.results = self.path / "results.json"
        self.provenance = self.path / "provenance.json"
        self.evaluations = self.path / "evaluations.csv"
        self.scalars = self.path / "scalars.csv"
        self.checkpoints = self.path / "checkpoints"
        self.weights = self.path / "weights"
        self._lock: os.stat_result | None = None

    def weights_after(self, segments: int) -> Path:
        return self.weights / f"segment-{segments:03d}.safetensors"

    def holds_run(self) -> bool:
        return self.config.is_file() and (self.provenance.is_file() or self.results.is_file())

    def check_free(self) -> None:
        """Refuse a folder that holds anything but what a start that was killed leaves."""
        if self.holds_run():
            raise ConfigError(f"{self.path} already holds a run. Resume it, or choose another folder.")
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file, not a folder")
        names = {entry.name.removesuffix(PARTIAL) for entry in self.path.glob("*") if not _is_empty_folder(entry)}
        leftovers = {_LOCK, self.provenance.name, self.config.name} if _LOCK in names else set()
        if names - leftovers or self.config.exists():
            raise ConfigError(f"{self.path} is not empty. Choose a new or an empty folder.")

    def check_readable(self) -> None:
        if not self.holds_run():
            raise ConfigError(f"{self.path} holds no run: a run's folder has config.yaml and results.json")
        for path in (self.provenance, self.results):
            if (data := read_if_whole(path)) is not None:
                check_version(data, path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its holder dies, so a killed run never blocks its resume."""
        lock = FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            self._lock = (self.path / _LOCK).stat()
        except Timeout:
            raise ConfigError(f"another process is using {self.path}") from None
        except OSError as error:
            raise ConfigError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            yield
        finally:
            self._lock = None
            lock.release()

    def check_held(self) -> None:
        """Call before writing. The folder may have been deleted, and another run may have taken its path."""
        lock = self.path / _LOCK
        if self._lock is not None and not (lock.exists() and os.path.samestat(self._lock, lock.stat())):
            raise RunError(f"{self.path} was deleted or replaced while this run trained, so nothing more is written")

    def create(self, config: State, provenance: State) -> None:
        """Call with the lock held. The config goes last: with it, the folder is a run."""
        self.check_free()
        write_json(self.provenance, {"format_version": FORMAT_VERSION, "starts": [provenance]})
        write_text(self.config, dump_yaml(config))

    def record_start(self, provenance: State) -> None:
        write_json(self.provenance, {"format_version": self.first_format(), "starts": [*self.starts(), provenance]})

    def first_format(self) -> int:
        """The format under which the run was started. A resume leaves it as it is."""
        return (read_if_whole(self.provenance) or self.read_results())["format_version"]

    def starts(self) -> list[State]:
        return (read_if_whole(self.provenance) or {}).get("starts", [])

    def read_config(self) -> State:
        return upgraded_config(read_yaml(self.config))

    def read_results(self) -> State:
        """A run that was killed in its first moments has no file yet. A damaged file counts as none, provided that
        there is a checkpoint from which a resume can write it again."""
        if (results := read_if_whole(self.results)) is not None:
            return results
        if _has_content(self.results):
            if not any(self.checkpoints.glob("*")):
                return read_json(self.results)
            _warn_once(
                f"{self.results} is damaged, so the run counts as unfinished. Resuming it writes the file again."
            )
        return {"format_version": FORMAT_VERSION, "status": "running", "steps": 0}
