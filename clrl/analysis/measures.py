"""The metrics of a finished trial that depend on its comparison: on the common scale, and against references."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clrl.analysis.gathering import Trial
from clrl.analysis.scales import Scale
from clrl.evaluation import references
from clrl.runs.records import measures
from clrl.runs.records.curves import Evaluations
from clrl.runs.records.measures import Metrics
from clrl.runs.storage.results import known
from clrl.runs.stored_run import Run

Reader = Callable[[Run], Evaluations | None]


@dataclass(frozen=True)
class VisitCurve:
    """How a task's score went during one visit to it."""

    position: int
    """In the sequence, from 1."""
    task: str
    is_first: bool
    scores: np.ndarray
    area: float | None
    """None, and no scores, if the task was not played both just before the visit and at its end."""
    scratch_area: float | None

    @property
    def plasticity_gap(self) -> float | None:
        if self.area is None or self.scratch_area is None:
            return None
        return references.plasticity_gap(self.area, self.scratch_area)

    @property
    def scratch_transfer(self) -> float | None:
        if self.area is None or self.scratch_area is None:
            return None
        return references.transfer_against_scratch(self.area, self.scratch_area)


def visits_of(trial: Trial, scale: Scale, read: Reader) -> list[VisitCurve]:
    results, own = trial.results, read(trial.scored) if trial.scored else None
    order = results.order
    if own is None or len(own.boundaries) <= len(order) or any(len(tasks) > 1 for tasks in order):
        return []
    visits, seen = [], set()
    for segment, (task,) in enumerate(order):
        name, scores, area, scratch_area = results.tasks[task], np.zeros(0), None, None
        if curve := own.visit(segment, task):
            scores = scale.scores(results, curve.values, task)
            area = known(references.area_under(curve.steps, scores))
            if name in trial.scratch and (alone := read(trial.scratch[name])) and alone.visit(0, 0):
                # Read at this agent's steps, so that the two areas share their grid and its error. A task's return
                # may last longer than its first visit, so the fresh agent's whole run serves.
                numbers, means = alone.played[0]
                returns = np.interp(curve.steps, alone.steps[numbers], means)
                scratch_area = known(references.area_under(curve.steps, scale.scores(results, returns, task)))
        visits.append(VisitCurve(segment + 1, name, task not in seen, scores, area, scratch_area))
        seen.add(task)
    return visits


def _mean_of_all(values: list[float | None]) -> float | None:
    """A mean over only the tasks where it is defined would not be comparable between variants."""
    return None if not values or None in values else float(np.mean(np.array(values, float)))


def curve_metrics(visits: list[VisitCurve], beta: int, scale: Scale) -> Metrics:
    firsts = [visit for visit in visits if visit.is_first]
    gains = [None if (gap := visit.plasticity_gap) is None else 0 - gap for visit in firsts]
    return {
        "learning_curve_area": known(references.learning_curve_area([visit.scores for visit in firsts], beta)),
        "scratch_transfer": None if scale.is_raw else _mean_of_all([visit.scratch_transfer for visit in firsts]),
        "scratch_difference": _mean_of_all(gains),
        # In the first segment the agent is itself fresh.
        "plasticity_gap": _mean_of_all([visit.plasticity_gap for visit in visits[1:]]),
    }


def pooled_transfers(by_seed: dict[int, list[VisitCurve]]) -> dict[int, float]:
    """Of the seeds that have both areas for every task's first visit, or of none if the transfer is undefined."""
    areas = {
        seed: [(v.area, v.scratch_area) for v in sorted(visits, key=lambda visit: visit.task) if v.is_first]
        for seed, visits in by_seed.items()
    }
    whole = {seed: pairs for seed, pairs in areas.items() if pairs and not any(None in pair for pair in pairs)}
    if not whole:
        return {}
    own, fresh = np.array(list(whole.values()), float).transpose(2, 0, 1)
    shares = references.pooled_transfer_against_scratch(own, fresh)
    return {} if shares is None else dict(zip(whole, shares.tolist(), strict=True))


def reference_scores(trial: Trial, kind: str, scale: Scale) -> np.ndarray | None:
    """A reference's final score on each task, if it is complete."""
    results = trial.results
    if kind == "joint":
        return scale.scores(results, trial.joint.record.row(-1)) if trial.joint else None
    if kind == "random":
        return scale.scores(results, trial.random["returns"]) if trial.random else None
    if any(results.tasks[task] not in trial.scratch for task in results.last_rows):
        return None
    finals = {task: run.record.returns[-1][0] for task, run in trial.scratch.items()}
    return scale.scores(results, [finals.get(task) for task in results.tasks])


def matrix_metrics(trial: Trial, scale: Scale, ideal_kind: str) -> Metrics:
    results = trial.results
    scores, order = scale.scores(results), results.order
    ideal = None if scale.is_raw else reference_scores(trial, ideal_kind, scale)
    return measures.matrix_metrics(results, scores, scale.is_raw) | {
        "omega_base": None if ideal is None else known(references.omega_base(scores, order, ideal)),
        "omega_all": None if ideal is None else known(references.omega_all(scores, order, ideal)),
    }
