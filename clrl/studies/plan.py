"""Which jobs a study needs, where each is kept, and the manifest that says so."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from clrl.common.state import State
from clrl.evaluation.catalog import quantity
from clrl.runs.records.measures import own_metrics
from clrl.runs.sources.record import Sources, sources_of
from clrl.runs.stored_run import load_run
from clrl.studies.config import StudyConfig
from clrl.studies.folder import StudyFolder
from clrl.studies.identity import digest, essence, placeless, without
from clrl.studies.jobs import Job
from clrl.studies.naming import describe, flattened, listing
from clrl.studies.references import joint_config, random_config, scratch_configs
from clrl.studies.registrations import registrations_of
from clrl.studies.run_names import RunNames
from clrl.studies.variants import Candidate, Cell


class Plan:
    """Equal configs share one job and its folder, and a changed config gets a new one."""

    def __init__(self, study: StudyConfig, cells: list[Cell], folder: StudyFolder) -> None:
        self.study, self.cells, self.folder = study, cells, folder
        self.choices: dict[str, Candidate] = {cell.name: cell.candidates[0] for cell in cells if not cell.is_tuned}
        self._names, self._earlier = RunNames(folder), folder.earlier()
        self.episodes: int | None = self._earlier["episodes"]
        """With which `clrl evaluate` has had the runs played again."""
        self._jobs: dict[str, Job] = {}
        self._sources: dict[str, tuple[Sources, bytes]] = {}

    def _job(self, label: str, config: State) -> Job:
        """The code is read once, so that an edit while the study runs does not change which jobs it has."""
        if (experiment := digest(without(config, ["seed"]))) not in self._sources:
            self._sources[experiment] = sources_of(config), registrations_of(config)
        sources, registrations = self._sources[experiment]
        if (key := digest([essence(config), sources.digests])) not in self._jobs:
            name, changes = self._names.name(label, config, sources)
            place = f"{label}, seed {config['seed']}", config, self.folder.path.resolve(), name
            self._jobs[key] = Job(*place, sources=sources, changes=changes, registrations=registrations)
        return self._jobs[key]

    def news(self) -> Iterator[str]:
        """Why runs that the folder held for the last call do not serve this one."""
        by_cause: dict[str, list[str]] = {}
        for job in (*self.tuning_jobs(), *self.reporting_jobs()):
            if job.changes and job.status() == "pending":
                by_cause.setdefault(listing(job.changes), []).append(f"({job.label})")
        for cause, labels in by_cause.items():
            yield f"Since {cause} changed, these are new runs: {listing(labels, 12)}. The old ones stay on disk."
        for variant in self._earlier["variants"]:
            if (chosen := self.choices.get(variant["name"])) and not variant["candidates"]:
                then, now = (dict(flattened(placeless(each))) for each in (variant["config"], chosen.config))
                if keys := sorted(key for key in then | now if then.get(key) != now.get(key)):
                    yield f"Since {listing(keys)} changed, {variant['name']} has other runs. The old ones stay on disk."

    def _tuning_jobs(self, cell: Cell, candidate: Candidate) -> list[Job]:
        label = f"tuning {cell.name} ({describe(candidate.settings, short=True)})"
        return [self._job(label, candidate.config | {"seed": seed}) for seed in self.study.settings.tuning.seeds]

    def tuning_jobs(self) -> list[Job]:
        tuned = [cell for cell in self.cells if cell.is_tuned]
        return _unique(job for cell in tuned for each in cell.candidates for job in self._tuning_jobs(cell, each))

    def _tuning_values(self, cell: Cell, candidate: Candidate) -> list[float] | None:
        """A candidate with a seed missing is out: its mean would be over its luckier seeds."""
        jobs = self._tuning_jobs(cell, candidate)
        if any(job.status() != "complete" for job in jobs):
            return None
        values = [own_metrics(load_run(job.path)).get(self.study.settings.tuning.metric) for job in jobs]
        return None if None in values else np.array(values, float).tolist()

    def choose(self) -> None:
        """Settle each tuned variant on its best whole candidate. The first of equals wins."""
        tuning = self.study.settings.tuning
        best = min if (tuning.goal or quantity(tuning.metric).goal) == "lowest" else max
        for cell in self.cells:
            if cell.is_tuned:
                scored = [(values, each) for each in cell.candidates if (values := self._tuning_values(cell, each))]
                if scored:
                    self.choices[cell.name] = best(scored, key=lambda pair: np.mean(pair[0]))[1]

    def trial(self, label: str, candidate: Candidate, seed: int) -> tuple[Job, dict[str, Job], dict[str, Job]]:
        """One seed's run, its from-scratch references by task, and its other references by kind."""
        config, wanted = candidate.config | {"seed": seed}, self.study.settings.references
        run = self._job(label, config)
        alone = scratch_configs(config) if "scratch" in wanted else {}
        scratch = {task: self._job(f"scratch {task}", each) for task, each in alone.items()}
        makers = {"joint": joint_config, "random": random_config}
        return run, scratch, {kind: self._job(kind, make(config)) for kind, make in makers.items() if kind in wanted}

    def reporting_jobs(self) -> list[Job]:
        """Seed by seed, so that a study that is cut short has every variant. The short references fill the end."""
        trials = [
            self.trial(cell.name, self.choices[cell.name], seed)
            for seed in self.study.settings.seeds
            for cell in self.cells
            if cell.name in self.choices
        ]
        runs = [run for run, _, _ in trials]
        others = [job for _, _, by_kind in trials for job in by_kind.values()]
        return _unique([*runs, *others, *(job for _, scratch, _ in trials for job in scratch.values())])

    def manifest(self, failures: Mapping[str, str]) -> State:
        settings, variants = self.study.settings, [self._describe(cell) for cell in self.cells]
        needed = {file for sources, _ in self._sources.values() for file in sources.files}
        return {
            "name": self.study.name,
            "description": settings.description,
            "statistic": settings.statistic,
            "references": settings.references,
            "episodes": self.episodes,
            "overrides": self.study.arguments,
            "files": sorted({*self.study.presets, *needed}),
            "variants": variants,
            "failures": dict(failures),
        }

    def _describe(self, cell: Cell) -> State:
        settings, chosen = self.study.settings, self.choices.get(cell.name)
        trials: list[State] = [{"seed": seed} for seed in settings.seeds]
        for trial in trials if chosen else []:
            run, scratch, others = self.trial(cell.name, chosen or cell.candidates[0], trial["seed"])
            trial |= {"run": run.name, "scratch": {task: job.name for task, job in scratch.items()}}
            trial |= {kind: job.name for kind, job in others.items()}
        candidates = [
            {
                "settings": each.settings,
                "metric": settings.tuning.metric,
                "chosen": each is chosen,
                "trials": [{"seed": job.config["seed"], "run": job.name} for job in self._tuning_jobs(cell, each)],
            }
            for each in (cell.candidates if cell.is_tuned else [])
        ]
        return {
            "name": cell.name,
            "baseline": (settings.baseline or self.cells[0].variant) in (cell.name, cell.variant),
            "grid": cell.point,
            "config": (chosen or cell.candidates[0]).config,
            "trials": trials,
            "candidates": candidates,
        }


def _unique(jobs: Iterable[Job]) -> list[Job]:
    return list({job.name: job for job in jobs}.values())
