"""A study's folder: its manifest, its runs and their logs."""

from contextlib import AbstractContextManager
from pathlib import Path

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.migrations import FORMAT_VERSION
from clrl.runs.storage.folder import (
    PARTIAL,
    RunFolder,
    check_version,
    read_if_whole,
    read_json,
    write_json,
)

RANDOM_RESULTS = "random.json"
"""The one file of a random policy's reference, which trains nothing and so is no run."""


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.manifest = self.path / "study.json"
        self.source = self.path / "source.yaml"
        """The study's own file, as of the last call."""
        self.runs = self.path / "runs"
        self.logs = self.path / "logs"
        self.shared = self.path / "shared"
        """The beginnings that are being trained for several runs at once."""

    def holds_study(self) -> bool:
        return self.manifest.is_file()

    def check_usable(self) -> None:
        if self.holds_study():
            self.earlier_variants()
        elif self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file, not a folder")
        elif {entry.name for entry in self.path.glob("*")} - {".lock", self.manifest.name + PARTIAL}:
            raise ConfigError(f"{self.path} is not empty, and holds no study. Choose a new or an empty folder.")

    def locked(self) -> AbstractContextManager[None]:
        return RunFolder(self.path).locked()

    def read(self) -> State:
        manifest = read_json(self.manifest)
        check_version(manifest, self.manifest)
        return manifest

    def earlier_variants(self) -> list[State]:
        """None are known if the manifest is damaged. Running the study writes it again."""
        return [] if read_if_whole(self.manifest) is None else self.read().get("variants", [])

    def write(self, manifest: State) -> None:
        write_json(self.manifest, {"format_version": FORMAT_VERSION} | manifest)
        for folder in (self.runs, self.logs):
            folder.mkdir(exist_ok=True)
