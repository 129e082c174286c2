"""Variants that played the same sequence, measured on one scale and summarised over their seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from clrl.analysis import measures
from clrl.analysis.gathering import Gathered, Trial, Variant
from clrl.analysis.measures import VisitCurve
from clrl.analysis.scales import common_scale
from clrl.analysis.statistics import Estimate, estimate, probability_of_improvement
from clrl.common.errors import ConfigError, unknown
from clrl.common.state import State
from clrl.evaluation.blocks import Block, blocks_of
from clrl.evaluation.catalog import MEANS_OF_SCORES, USERS_PROBES, Quantity, quantity
from clrl.evaluation.metrics import known
from clrl.runs.records.curves import read_evaluations, read_training
from clrl.runs.records.measures import Metrics, cost_metrics, final_metrics, probe_metrics
from clrl.runs.storage.results import Entries, Results
from clrl.runs.stored_run import Run
from clrl.studies.config import Statistic
from clrl.studies.identity import digest, experiment_of, problem_of, without
from clrl.studies.naming import describe, differences, distinct, flattened, listing

T = TypeVar("T")
_REFERENCE_NAMES = {"scratch": "from scratch", "joint": "joint", "random": "random"}


@dataclass(eq=False)
class Row:
    """A variant or a reference, with the metrics of each finished seed."""

    name: str
    variant: Variant | None
    metrics: dict[int, Metrics] = field(default_factory=dict)
    by_task: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """For a metric that is a mean of the tasks' scores, each seed's scores."""
    baseline: "Row | None" = None

    def add_scores(self, metric: str, scores: np.ndarray, results: Results) -> None:
        if np.isfinite(trained := scores[sorted(results.last_rows)]).all():
            self.by_task.setdefault(metric, []).append(trained)

    @property
    def names(self) -> list[str]:
        """Of the metrics that any seed has."""
        return list(dict.fromkeys(name for each in self.metrics.values() for name in each))

    def values(self, metric: str) -> list[float]:
        return [value for each in self.metrics.values() if (value := each.get(metric)) is not None]


class Comparison:
    def __init__(self, title: str, variants: list[Variant], statistic: Statistic) -> None:
        self.title, self.variants, self.statistic = title, variants, statistic
        self.baseline = next((variant for variant in variants if variant.is_baseline), variants[0])
        self.scale = common_scale(variants, self.baseline)
        self.counts_from_low = any(trial.results.counts_from_low for each in variants for trial in each.finished)
        # References are shared, so each run is read once.
        self.evaluations = _by_path(read_evaluations)
        self.training = _by_path(read_training)
        self.visits: dict[Trial, list[VisitCurve]] = {
            trial: measures.visits_of(trial, self.scale, self.evaluations)
            for variant in variants
            for trial in variant.finished
        }
        firsts = (visit for visits in self.visits.values() for visit in visits if visit.is_first)
        counts = [len(visit.scores) for visit in firsts if visit.area is not None]
        self.beta = min(counts, default=1) - 1
        """The most evaluations after its start that every task of every run has."""
        self.rows = [self._variant_row(variant) for variant in variants]
        self._compare_with_baseline()
        self.references = self._reference_rows()

    @cached_property
    def _layout(self) -> Results:
        started = (trial.results for variant in self.variants for trial in variant.trials)
        return next((results for results in started if results.tasks), Results(status="running"))

    @property
    def tasks(self) -> list[str]:
        return self._layout.tasks

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of(self.tasks, self._layout.order)

    @property
    def is_long(self) -> bool:
        """Whether its tasks are shown in blocks."""
        return len(self.blocks) < len(self.tasks)

    @property
    def users_probes(self) -> list[str]:
        """Their tags, which are also the names of their metrics and curves."""
        runs = (trial.run for variant in self.variants for trial in variant.trials if trial.run)
        return sorted({name for run in runs for name in self.training(run) if name.startswith(USERS_PROBES)})

    @cached_property
    def _score_ends(self) -> np.ndarray:
        """Two rows: the least and the most that each task can score in any run. Only a success rate has such ends."""
        ends = [
            self.scale.scores(results, np.where(np.array(results.measures) == "success", [[0], [1]], np.nan))
            for results in (trial.results for variant in self.variants for trial in variant.trials)
            if results.returns and results.measures
        ]
        least, most = np.array(ends or np.full((1, 2, len(self.tasks)), np.nan)).swapaxes(0, 1)
        return np.array([np.nan_to_num(least.min(0), nan=-np.inf), np.nan_to_num(most.max(0), nan=np.inf)])

    def score_range(self, tasks: Sequence[int]) -> Quantity:
        """Of any mean of these tasks' scores."""
        least, most = self._score_ends[:, tasks]
        return Quantity(least=least.min(), most=most.max()) if len(tasks) else Quantity()

    def return_range(self, tasks: Sequence[int]) -> Quantity:
        measures = self._layout.measures
        return Quantity(least=0, most=1) if measures and all(measures[t] == "success" for t in tasks) else Quantity()

    def retention(self, results: Results) -> Entries:
        """From one kind of zero for all runs, so that no mean mixes two."""
        return results.retention_from(results.low) if self.counts_from_low else results.retention

    def keep_only(self, names: Sequence[str]) -> None:
        """In the order given. The scale, the baseline and so every number stay those of the whole comparison."""
        rows = {row.name: (variant, row) for variant, row in zip(self.variants, self.rows, strict=True)}
        kept = [rows[name] for name in dict.fromkeys(names) if name in rows]
        self.variants, self.rows = [variant for variant, _ in kept], [row for _, row in kept]

    def estimate(self, row: Row, metric: str) -> Estimate:
        if metric != "probability_of_improvement":
            within = quantity(metric)
            if metric in MEANS_OF_SCORES:
                scores = self.score_range(list(self._layout.last_rows))
                within = Quantity(least=scores.least, most=min(scores.most, within.most))
            return estimate(row.by_task.get(metric) or row.values(metric), self.statistic, within)
        if row.baseline is None:
            return Estimate(None)
        own, other = (each.by_task.get("final_score", []) for each in (row, row.baseline))
        return Estimate(probability_of_improvement(own, other), seeds=len(own))

    @property
    def baseline_names(self) -> str:
        names = list(dict.fromkeys(row.baseline.name for row in self.rows if row.baseline))
        return f"the nearest of {listing(names)}" if len(names) > 1 else next(iter(names), self.baseline.name)

    def _variant_row(self, variant: Variant) -> Row:
        row, ideal = Row(variant.name, variant), "joint" if "joint" in variant.references else "scratch"
        visits = {trial.seed: self.visits[trial] for trial in variant.finished}
        transfers = {} if self.scale.is_raw else measures.pooled_transfers(visits)
        for trial in variant.finished:
            learned, final = self.scale.scores(trial.results, trial.results.learned_and_final())
            row.add_scores("learned_score", learned, trial.results)
            row.add_scores("final_score", final, trial.results)
            row.metrics[trial.seed] = (
                measures.matrix_metrics(trial, self.scale, ideal)
                | measures.curve_metrics(visits[trial.seed], self.beta, self.scale)
                | {"pooled_scratch_transfer": transfers.get(trial.seed)}
                | cost_metrics(trial.results)
                | probe_metrics(self.training(trial.run))
            )
        return row

    def _compare_with_baseline(self) -> None:
        """Seed by seed, since a seed fixes the physics and the order of the tasks for all variants."""
        rows = dict(zip(self.variants, self.rows, strict=True))
        # In a grid over agents the baseline has several rows, and each variant gets the one that is most like it.
        baselines = [variant for variant in self.variants if variant.is_baseline] or [self.baseline]
        chosen = {variant: _nearest(variant, baselines) for variant in self.variants if variant not in baselines}
        for variant, row in rows.items():
            if variant not in (self.baseline, *chosen.values()):
                row.baseline = rows[chosen.get(variant, self.baseline)]
            for seed, metrics in row.metrics.items():
                other = row.baseline.metrics.get(seed, {}).get("final_score") if row.baseline else None
                own = metrics["final_score"]
                metrics["gain_over_baseline"] = None if own is None or other is None else own - other

    def _reference_rows(self) -> list[Row]:
        rows: list[Row] = []
        for kind, name in _REFERENCE_NAMES.items():
            shared: dict[str, Row] = {}
            for variant in self.variants:
                for trial in variant.trials if kind in variant.references else []:
                    # The ranges are those that the seed's own run measured.
                    scores = measures.reference_scores(trial, kind, self.scale) if trial.results.returns else None
                    if scores is not None:
                        row = shared.setdefault(_reference_key(variant.config, kind), Row(variant.name, None))
                        if trial.seed not in row.metrics:
                            row.metrics[trial.seed] = self._reference_metrics(trial, kind, scores)
                            row.add_scores("final_score", scores, trial.results)
            for row in shared.values():
                row.name = f"reference: {name}" + (f", agent of {row.name}" if len(shared) > 1 else "")
            rows += shared.values()
        return rows

    def _reference_metrics(self, trial: Trial, kind: str, scores: np.ndarray) -> Metrics:
        metrics = final_metrics(scores[list(trial.results.last_rows)], self.scale.is_raw)
        runs = trial.scratch.values() if kind == "scratch" else [trial.joint] if kind == "joint" else []
        seconds = [run.record.train_seconds for run in runs if run is not None]
        return metrics | ({"train_seconds": known(np.array(seconds, float).sum())} if seconds else {})


def _nearest(variant: Variant, others: list[Variant]) -> Variant:
    def distance(other: Variant) -> int:
        mine, theirs = (dict(flattened(experiment_of(each.config))) for each in (variant, other))
        return len(variant.conflicts(other)) + sum(mine.get(key) != theirs.get(key) for key in mine | theirs)

    return min(others, key=distance) if len(others) > 1 else others[0]


def _reference_key(config: State, kind: str) -> str:
    config = experiment_of(config)
    sequence = without(config["sequence"], ["joint", "hide_boundaries"])
    return kind if kind == "random" else digest([sequence, config["agent"], config["evaluation"]])


def _by_path(read: Callable[[Run], T]) -> Callable[[Any], T]:
    known: dict[Path, T] = {}

    def remembering(run: Run) -> T:
        if run.path not in known:
            known[run.path] = read(run)
        return known[run.path]

    return remembering


def compare(gathered: Gathered, statistic: Statistic | None = None, baseline: str | None = None) -> list[Comparison]:
    """A comparison for each sequence. Runs on different tasks, or different versions of them, never share one."""
    if baseline is not None:
        # A variant's name stands for all the points of its grid.
        chosen = [variant for variant in gathered.variants if variant.name == baseline] or [
            variant for variant in gathered.variants if variant.name.startswith(f"{baseline} (")
        ]
        if not chosen:
            raise ConfigError(f"baseline: {unknown('variant', baseline, [each.name for each in gathered.variants])}")
        for variant in gathered.variants:
            variant.is_baseline = variant in chosen
    groups: dict[tuple[str, int], list[Variant]] = {}
    for variant in gathered.variants:
        keys = ((digest(problem_of(variant.config)), version) for version in count())
        key = next(key for key in keys if not any(variant.conflicts(each, True) for each in groups.get(key, [])))
        groups.setdefault(key, []).append(variant)
    titles = _titles([variants[0].config for variants in groups.values()])
    return [
        Comparison(title, variants, statistic or gathered.statistic)
        for title, variants in zip(titles, groups.values(), strict=True)
    ]


def _titles(configs: list[State]) -> list[str]:
    """Each sequence's tasks, and where several have the same, the first settings in which they differ."""
    names = []
    for config in configs:
        sequence = config.get("sequence")
        tasks = sequence.get("tasks", []) if isinstance(sequence, dict) else []
        stems = [
            f"{task.get('name') or task.get('env')}" + (f" × {task['repeat']}" if task.get("repeat", 1) > 1 else "")
            for task in tasks
        ]
        names.append(listing(stems, 4) or "sequence")
    titles = list(names)
    for name in set(names):
        alike = [index for index, each in enumerate(names) if each == name]
        for index, own in zip(alike, differences([problem_of(configs[each]) for each in alike]), strict=True):
            titles[index] += f" ({describe(dict([*own.items()][:2]), short=True)})" if own else ""
    return distinct(titles)
