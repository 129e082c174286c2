"""From folders of studies and runs to variants, each with a trial for every seed. No config's code is imported."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.runs.project import stored_sources, trained_config
from clrl.runs.records.measures import own_metrics
from clrl.runs.sources.record import Sources
from clrl.runs.storage.archives import is_archive, unpacked
from clrl.runs.storage.folder import RunFolder, read_json
from clrl.runs.storage.results import Results
from clrl.runs.stored_run import Run, load_run
from clrl.studies.config import Statistic
from clrl.studies.folder import RANDOM_RESULTS, StudyFolder, reevaluated, reported_runs
from clrl.studies.identity import digest, experiment_of, placeless, problem_of, without
from clrl.studies.naming import describe, differences, distinct, listing

_NO_METHODS = "fine-tuning"
_NOT_STARTED = Results(status="running")


@dataclass(eq=False)
class Trial:
    """One seed of a variant, and those of its references that are complete."""

    seed: int
    run: Run | None = None
    error: str | None = None
    scratch: dict[str, Run] = field(default_factory=dict)
    joint: Run | None = None
    random: State | None = None
    reevaluated: Run | None = None

    @property
    def scored(self) -> Run | None:
        """Where its results and its episodes are. So are those of `scratch` and `joint`."""
        return self.reevaluated or self.run

    @property
    def status(self) -> str:
        stored = "pending" if self.run is None else self.run.status
        # A process that was killed could not write that it had failed.
        return "failed" if self.error and stored != "complete" else stored

    @property
    def results(self) -> Results:
        return _NOT_STARTED if self.scored is None else self.scored.record

    @cached_property
    def sources(self) -> Sources:
        return Sources() if self.run is None else stored_sources(RunFolder(self.run.path), self.run.config)

    def differences(self, other: "Trial") -> list[str]:
        if not (self.run and other.run):
            return []
        precisions = _precisions(self.run) + _precisions(other.run)
        is_mixed = "float32" in precisions and "bfloat16" in precisions
        return self.sources.differences(other.sources) + ["precision"] * is_mixed

    def own_metric(self, name: str) -> float | None:
        """As tuning reads it."""
        return own_metrics(self.run).get(name) if self.run and self.status == "complete" else None


def _precisions(run: Run) -> list[object]:
    """The one that was asked for, and bfloat16 if `auto` chose it. Runs under `auto` are pooled across processors."""
    chosen = run.record.choices.get("agent.precision")
    return [(run.config.get("agent") or {}).get("precision"), *[chosen] * (chosen == "bfloat16")]


@dataclass(eq=False)
class Variant:
    name: str
    config: State
    trials: list[Trial]
    origin: str = ""
    """The name of its study, if it has one."""
    is_baseline: bool = False
    references: tuple[str, ...] = ()
    """Those that its study asks for."""
    grid: State = field(default_factory=dict)
    candidates: list[State] = field(default_factory=list)
    """What was tuned: each candidate's `settings`, `metric`, `trials`, and whether it was `chosen`."""

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == "complete"]

    def conflicts(self, other: "Variant", tasks_only: bool = False) -> list[str]:
        """The user's code and data that both ran with, in different versions."""
        mine, theirs = ([trial.sources for trial in each.trials if trial.run][:1] for each in (self, other))
        return mine[0].conflicts(theirs[0], tasks_only) if mine and theirs else []


@dataclass
class Gathered:
    variants: list[Variant] = field(default_factory=list)
    manifests: list[State] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def statistic(self) -> Statistic:
        return self.manifests[0]["statistic"] if self.manifests else "mean"


def gather(paths: Sequence[str | Path]) -> Gathered:
    """Each path is a study, a run, an archive, or a folder with some of those below it."""
    gathered, loose = Gathered(), []
    folders = {folder.resolve(): folder for path in paths for folder in folders_in(Path(path)).values()}
    for folder in folders.values():
        if not (study := StudyFolder(folder)).holds_study():
            loose.append(load_as_trained(folder, gathered.notes))
            continue
        manifest = study.read()
        try:
            gathered.variants += _StudyReader(study, manifest, gathered.notes).variants()
        except (KeyError, TypeError, AttributeError) as error:
            raise ConfigError(f"{study.manifest}: was not written by clrl: {error!r}") from None
        gathered.manifests.append(manifest)
    gathered.variants = _merged([*gathered.variants, *_loose_variants(loose)], gathered.notes)
    return gathered


def load_as_trained(path: Path, notes: list[str]) -> Run:
    run, folder = load_run(path), RunFolder(path)
    if (config := trained_config(folder, run.config)) is run.config:
        return run
    notes.append(f"{folder.config} was edited after training. The run is reported with the settings that it had.")
    return replace(run, config=config)


def folders_in(path: Path) -> dict[Path, Path]:
    """The studies and runs at or below `path`, by their places within it."""
    if not (folder := unpacked(path)).is_dir():
        raise ConfigError(f"{path} is neither a folder nor an archive" if folder.exists() else f"{path} does not exist")
    if not (found := dict(_walk(folder, opens_archives=path.expanduser().is_dir()))):
        raise ConfigError(f"{path} holds no study and no run")
    return found


def _walk(path: Path, opens_archives: bool) -> Iterator[tuple[Path, Path]]:
    seen = set()
    for top, inner, files in os.walk(path, followlinks=True):
        folder = Path(top)
        inner[:] = [] if folder.resolve() in seen else sorted(name for name in inner if not name.startswith("."))
        seen.add(folder.resolve())
        if StudyFolder(folder).holds_study() or RunFolder(folder).holds_run():
            inner.clear()
            yield folder.relative_to(path), folder
        elif opens_archives:
            for file in filter(is_archive, (folder / name for name in sorted(files))):
                yield from ((file.relative_to(path) / name, each) for name, each in _walk(unpacked(file), False))


class _StudyReader:
    def __init__(self, folder: StudyFolder, manifest: State, notes: list[str]) -> None:
        self.folder, self.manifest, self.notes = folder, manifest, notes
        self._runs: dict[str | None, Run | None] = {None: None}
        self._reevaluated: dict[str | None, Run] = {}
        if manifest["episodes"]:
            self._reevaluated = self._read_reevaluated(manifest["episodes"])

    def _read_reevaluated(self, episodes: int) -> dict[str | None, Run]:
        """For all finished runs or for none."""
        runs = {name: run for name in reported_runs(self.manifest) if (run := self._complete(name))}
        folders = {name: reevaluated(run.path, episodes) for name, run in runs.items()}
        if not all(each.results.is_file() for each in folders.values()):
            self.notes.append(f"The first evaluations are shown, since some runs have yet to play {episodes} episodes.")
            return {}
        self.notes.append(
            f"The stored weights of {self.manifest['name']} were evaluated and judged again, with {episodes} episodes. "
            "The first episodes still give each measured low, the random reference, and the points without weights, "
            "such as those within a visit."
        )
        return {name: Run(each.path, runs[name].config, read_json(each.results)) for name, each in folders.items()}

    def variants(self) -> list[Variant]:
        return [
            Variant(
                name=entry["name"],
                config=self._as_scored(entry["config"]),
                trials=[self._trial(trial, entry) for trial in entry["trials"]],
                origin=self.manifest["name"],
                is_baseline=entry["baseline"],
                references=tuple(self.manifest["references"]),
                grid=entry["grid"],
                candidates=[
                    candidate | {"trials": [self._trial(trial, None) for trial in candidate["trials"]]}
                    for candidate in entry["candidates"]
                ],
            )
            for entry in self.manifest["variants"]
        ]

    def _as_scored(self, config: State) -> State:
        """Forgetting is a drop from a best score, which fewer episodes inflate. So other counts are not pooled."""
        if not self._reevaluated:
            return config
        return config | {"evaluation": config["evaluation"] | {"episodes": self.manifest["episodes"]}}

    def _trial(self, entry: State, variant: State | None) -> Trial:
        run = self._run(entry.get("run"))
        if run and variant and placeless(run.config) != placeless(variant["config"]):
            self.notes.append(f"{run.path} is left out: its config is not that of {variant['name']}.")
            run = None
        scratch = {task: self._complete(name) for task, name in entry.get("scratch", {}).items()}
        random = self.folder.runs / entry.get("random", "") / RANDOM_RESULTS
        return Trial(
            seed=entry["seed"],
            run=run,
            error=self.manifest["failures"].get(entry.get("run")),
            scratch={task: each for task, each in scratch.items() if each is not None},
            joint=self._complete(entry.get("joint")),
            random=read_json(random) if random.is_file() else None,
            reevaluated=self._reevaluated.get(entry.get("run")) if run and variant else None,
        )

    def _run(self, name: str | None) -> Run | None:
        if name not in self._runs:
            path = self.folder.runs / str(name)
            self._runs[name] = None
            try:
                self._runs[name] = load_as_trained(path, self.notes) if RunFolder(path).holds_run() else None
            except ConfigError as error:
                self.notes.append(f"A run is left out: {error}")
        return self._runs[name]

    def _complete(self, name: str | None) -> Run | None:
        run = self._reevaluated.get(name) or self._run(name)
        return run if run is not None and run.status == "complete" else None


def _loose_variants(runs: list[Run]) -> list[Variant]:
    """Runs that differ only in their seed are one variant, named after what sets it apart."""
    groups: dict[str, Variant] = {}
    for run in runs:
        is_joint = (run.config.get("sequence") or {}).get("joint")
        name = "+".join([*(["joint"] if is_joint else []), *(run.config.get("methods") or ())]) or _NO_METHODS
        variant = groups.setdefault(digest(experiment_of(run.config)), Variant(name, run.config, []))
        variant.trials.append(Trial(run.config.get("seed", 0), run, run.record.error))
    namesakes: dict[tuple[str, str], list[Variant]] = {}
    for variant in groups.values():
        variant.is_baseline = variant.name == _NO_METHODS
        namesakes.setdefault((variant.name, digest(problem_of(variant.config))), []).append(variant)
    for alike in namesakes.values():
        for variant, own in zip(alike, differences([experiment_of(each.config) for each in alike]), strict=True):
            # The algorithm explains most other differences, so it goes first.
            keys = sorted(own, key=lambda key: not key.endswith("algorithm"))[:2]
            if keys:
                variant.name += f" ({describe(without(own, own.keys() - keys), short=True)[:60]})"
    return sorted(groups.values(), key=lambda variant: not variant.is_baseline)


def _merged(variants: list[Variant], notes: list[str]) -> list[Variant]:
    """Pool the seeds of an experiment that was found in several places, and give every variant its own name."""
    kept: list[Variant] = []
    alike: dict[str, list[Variant]] = {}
    for variant in variants:
        earlier = alike.setdefault(digest(experiment_of(variant.config)), [])
        if twin := next((each for each in earlier if each.name == variant.name or not variant.origin), None):
            twin.trials += variant.trials
            twin.references = tuple(dict.fromkeys(twin.references + variant.references))
        else:
            earlier.append(variant)
            kept.append(variant)
    kept = [version for variant in kept for version in _versions(variant, notes)]
    origins: dict[str, set[str]] = {}
    for variant in kept:
        origins.setdefault(variant.name, set()).add(variant.origin)
    names = [f"{v.origin}: {v.name}" if v.origin and len(origins[v.name]) > 1 else v.name for v in kept]
    for variant, name in zip(kept, distinct(names), strict=True):
        variant.name = name
        _drop_repeats(variant, notes)
    return kept


def _versions(variant: Variant, notes: list[str]) -> list[Variant]:
    """Equal settings are not one experiment if the code, the data or the precision differed."""
    groups: list[list[Trial]] = []
    causes: dict[str, None] = {}
    for trial in variant.trials:
        for group in groups:
            if not (found := [cause for each in group for cause in trial.differences(each)]):
                group.append(trial)
                break
            causes |= dict.fromkeys(found)
        else:
            groups.append([trial])
    if len(groups) < 2:
        return [variant]
    examples = listing(
        [f"version {n} has {next(t.run.path.name for t in each if t.run)}" for n, each in enumerate(groups, 1)]
    )
    notes.append(f"The runs of {variant.name} are not pooled, since they differ in {listing([*causes])}: {examples}.")
    return [replace(variant, name=f"{variant.name} (version {n})", trials=group) for n, group in enumerate(groups, 1)]


def _drop_repeats(variant: Variant, notes: list[str]) -> None:
    """A seed that was run twice is no second sample."""
    by_seed: dict[int, list[Trial]] = {}
    for trial in variant.trials:
        by_seed.setdefault(trial.seed, []).append(trial)
    if repeats := [
        seed for seed, trials in by_seed.items() if len({t.run.path.resolve() for t in trials if t.run}) > 1
    ]:
        notes.append(f"{variant.name} has several runs of a seed, and each seed counts once: {listing(repeats)}.")
    variant.trials = [
        max(by_seed[seed], key=lambda t: (t.status == "complete", t.run is not None, t.results.steps, len(t.scratch)))
        for seed in sorted(by_seed)
    ]
