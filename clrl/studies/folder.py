"""A study's folder: its manifest, its runs and their logs."""

from contextlib import AbstractContextManager
from pathlib import Path

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.migrations import FORMAT_VERSION
from clrl.migrations.studies import upgraded_manifest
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


def reevaluated(run: Path, episodes: int) -> RunFolder:
    """Where a run's results and episodes are, once it has been evaluated again."""
    return RunFolder(run / checked_name(f"episodes-{episodes}"))


def reported_runs(manifest: State) -> list[str]:
    """With their trained references, and without the tuning runs."""
    trials = [trial for variant in manifest["variants"] for trial in variant["trials"]]
    names = (
        name for each in trials for name in (each.get("run"), each.get("joint"), *each.get("scratch", {}).values())
    )
    return [checked_name(name) for name in dict.fromkeys(names) if name]


def checked_name(name: str) -> str:
    if Path(name).name != name or name == "..":
        raise ConfigError(f"study.json was not written by clrl: {name!r} is not the name of a run")
    return name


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
            self.earlier()
        elif self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file, not a folder")
        elif {entry.name for entry in self.path.glob("*")} - {".lock", self.manifest.name + PARTIAL}:
            raise ConfigError(f"{self.path} is not empty, and holds no study. Choose a new or an empty folder.")

    def locked(self) -> AbstractContextManager[None]:
        return RunFolder(self.path).locked()

    def read(self) -> State:
        manifest = read_json(self.manifest)
        check_version(manifest, self.manifest)
        return upgraded_manifest(manifest)

    def earlier(self) -> State:
        """The manifest of the last call. Nothing is known if it is damaged, and running the study writes it again."""
        return {"variants": [], "episodes": None} | (self.read() if read_if_whole(self.manifest) else {})

    def write(self, manifest: State) -> None:
        write_json(self.manifest, {"format_version": FORMAT_VERSION} | manifest)
        for folder in (self.runs, self.logs):
            folder.mkdir(exist_ok=True)
