"""One unit of a study's work, done in whichever process an executor gives it."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from clrl.common.errors import ConfigError, RunError
from clrl.common.state import State
from clrl.common.yaml_files import dump_yaml
from clrl.config.experiment import MACHINE_KEYS
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.episodes import play_episodes, random_policy
from clrl.evaluation.scoreboard import mean_and_error
from clrl.migrations import FORMAT_VERSION
from clrl.runs import api
from clrl.runs.branching import beginning_of, train_beginning
from clrl.runs.sources.record import Sources, sources_of
from clrl.runs.storage.folder import RunFolder, write_json, write_text
from clrl.studies.folder import RANDOM_RESULTS, StudyFolder, reevaluated
from clrl.studies.identity import digest, essence
from clrl.studies.naming import listing
from clrl.studies.reevaluation import reevaluate
from clrl.studies.registrations import restore_registrations
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence

_log = logging.getLogger("clrl")
_FEWEST_RANDOM_EPISODES = 10


@dataclass(frozen=True, eq=False)
class Job:
    label: str
    config: State
    study: Path
    name: str
    """Of its folder among the study's runs."""
    working_directory: Path = field(default_factory=Path.cwd, kw_only=True)
    sources: Sources = field(default_factory=Sources, kw_only=True)
    changes: list[str] = field(default_factory=list, kw_only=True)
    """Why it takes the place of a stored run with the same settings."""
    registrations: bytes = field(default=b"", kw_only=True)
    """What a script has registered, which the job's own process would lack."""

    @property
    def path(self) -> Path:
        return StudyFolder(self.study).runs / self.name

    @property
    def log(self) -> Path:
        return StudyFolder(self.study).logs / f"{self.name}.log"

    @property
    def trains(self) -> bool:
        return "agent" in self.config

    @property
    def threads(self) -> int:
        """The cores to reserve."""
        workers = self.config.get("env_workers", "auto")
        return max(self.config["threads"], 1 if workers == "auto" else workers)

    def status(self) -> str:
        if not self.trains:
            return "complete" if (self.path / RANDOM_RESULTS).is_file() else "pending"
        folder = RunFolder(self.path)
        return folder.read_results()["status"] if folder.holds_run() else "pending"

    def do(self) -> None:
        _load_sources(self)
        (_train if self.trains else _play_randomly)(self)


@dataclass(frozen=True, eq=False)
class Beginning(Job):
    """The `shared_visits` of some runs, which it leaves ready to resume."""

    branches: tuple[Job, ...]

    @property
    def path(self) -> Path:
        return StudyFolder(self.study).shared / self.name

    def status(self) -> str:
        return "pending" if any(branch.status() == "pending" for branch in self.branches) else "complete"

    def do(self) -> None:
        for branch in self.branches:
            _load_sources(branch)
        train_beginning(self.config, self.path, {branch.path: branch.config for branch in self.branches})


@dataclass(frozen=True, eq=False)
class Reevaluation(Job):
    """Of a finished run's stored weights."""

    episodes: int

    def status(self) -> str:
        return "complete" if reevaluated(self.path, self.episodes).results.is_file() else "pending"

    def do(self) -> None:
        if self.registrations:
            restore_registrations(self.registrations, self.config)
        reevaluate(self.path, self.episodes)


def beginnings(jobs: Iterable[Job]) -> list[Beginning]:
    """One for each group of runs that have not started, and differ only in the methods that wait."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        if job.config.get("shared_visits") and job.status() == "pending":
            groups.setdefault(_beginning_key(job), []).append(job)
    found = []
    for key, (first, *others) in groups.items():
        seed, branches = first.config["seed"], (first, *others)
        # The methods that wait watch it, so it starts again after an edit to one of them.
        name = f"beginning-seed{seed}-{digest([key, sorted({digest(each.sources.learner) for each in branches})])}"
        label, config = f"the beginning of {len(branches)} runs, seed {seed}", beginning_of(first.config)
        found += [Beginning(label, config, first.study, name, branches)] if others else []
    return found


def _beginning_key(job: Job) -> str:
    config = beginning_of(job.config)
    return digest([essence(config), sources_of(config).digests])


def run_job(job: Job) -> str | None:
    """Start or resume a job, and return why it failed, if it did. Calling it twice does no harm."""
    if not StudyFolder(job.study).holds_study():
        return f"{job.study} is not there on {os.uname().nodename}. Every node must see the study at the same path."
    # A config's `module:Name` is looked for in the working directory.
    with suppress(OSError):
        os.chdir(job.working_directory)
    # Waits for an earlier attempt that is still alive, such as a job that outlived its `clrl study`.
    with FileLock(job.log.with_suffix(".lock")), _logged(job.log):
        try:
            if job.status() != "complete":
                job.do()
        except Exception as error:
            _log.exception("%s failed", job.label)
            return str(error) if isinstance(error, ConfigError | RunError) else f"{type(error).__name__}: {error}"
    return None


def _load_sources(job: Job) -> None:
    restore_registrations(job.registrations, job.config)
    if changed := job.sources.changes(sources_of(job.config)):
        raise RunError(
            f"{listing(changed)} changed after the study had started. Call the study again, in a notebook after "
            "reloading any edited module. Data that is drawn anew at each import needs a fixed seed."
        )


def _train(job: Job) -> None:
    folder = RunFolder(job.path)
    if not folder.holds_run():
        api.train(job.config, job.path)
        return
    with folder.locked():
        stored = folder.read_config()
        if (present := stored | {key: job.config[key] for key in MACHINE_KEYS}) != stored:
            write_text(folder.config, dump_yaml(present))
    api.resume(job.path)


def _play_randomly(job: Job) -> None:
    config, settings = job.config, job.config["evaluation"]
    tasks = Sequence(SequenceConfig.parse(config["sequence"], "sequence"), config["seed"]).tasks
    episodes, cap = max(settings["episodes"], _FEWEST_RANDOM_EPISODES), settings["max_episode_steps"]
    with EnvPool(1, config["env_timeout"]) as pool:
        played = [play_episodes(task, random_policy(task), episodes, config["seed"], cap, pool) for task in tasks]
    means, errors = zip(*map(mean_and_error, played), strict=True)
    results: State = {"tasks": [task.name for task in tasks], "returns": means, "standard_errors": errors}
    results["sources"] = asdict(job.sources)
    job.path.mkdir(exist_ok=True)
    write_json(job.path / RANDOM_RESULTS, {"format_version": FORMAT_VERSION, "seed": config["seed"]} | results)


@contextmanager
def _logged(path: Path) -> Iterator[None]:
    """Each job has a log of its own, since many share one terminal or have none."""
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    before = _log.handlers, _log.propagate, _log.level
    _log.handlers, _log.propagate = [handler], False
    _log.setLevel(logging.INFO)
    try:
        yield
    finally:
        _log.handlers, _log.propagate = before[:2]
        _log.setLevel(before[2])
        handler.close()
