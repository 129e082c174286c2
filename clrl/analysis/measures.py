"""Every metric of one finished trial, on its comparison's scale."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clrl.analysis.curves import Curve, Evaluations
from clrl.analysis.gathering import Trial
from clrl.analysis.scales import Scale
from clrl.common.state import State
from clrl.evaluation import references
from clrl.evaluation.metrics import last_rows, retention_metrics
from clrl.runs.loading import Run

Metrics = dict[str, float | None]
Reader = Callable[[Run], Evaluations | None]
_BYTES_PER_WEIGHT = 4


@dataclass(frozen=True)
class Visit:
    position: int
    """In the sequence, from 1."""
    task: str
    is_first: bool
    scores: np.ndarray
    area: float
    scratch_area: float | None

    @property
    def plasticity_gap(self) -> float | None:
        return None if self.scratch_area is None else references.plasticity_gap(self.area, self.scratch_area)


def visits_of(trial: Trial, scale: Scale, read: Reader) -> list[Visit]:
    results, own = trial.results, read(trial.run) if trial.run else None
    order = results["order"]
    if own is None or len(own.boundaries) <= len(order) or any(len(tasks) > 1 for tasks in order):
        return []
    visits, seen = [], set()
    for segment, (task,) in enumerate(order):
        name, curve = results["tasks"][task], own.visit(segment, task)
        scores, scratch_area = scale.scores(results, curve.values, task), None
        if name in trial.scratch and (alone := read(trial.scratch[name])):
            # Read at this agent's steps, so that the two areas share their grid and its error.
            fresh = alone.visit(0, 0)
            returns = np.interp(curve.steps, fresh.steps, fresh.values)
            scratch_area = references.area_under(curve.steps, scale.scores(results, returns, task))
        area = references.area_under(curve.steps, scores)
        visits.append(Visit(segment + 1, name, task not in seen, scores, area, scratch_area))
        seen.add(task)
    return visits


def _mean_of_all(values: list[float | None]) -> float | None:
    """A mean over only the tasks where it is defined would not be comparable between variants."""
    return None if not values or None in values else float(np.mean(np.array(values, float)))


def curve_metrics(visits: list[Visit], beta: int, scale: Scale) -> Metrics:
    firsts = [visit for visit in visits if visit.is_first]
    shares = [
        None if scale.is_raw or v.scratch_area is None else references.transfer_against_scratch(v.area, v.scratch_area)
        for v in firsts
    ]
    return {
        "learning_curve_area": references.learning_curve_area([visit.scores for visit in firsts], beta),
        "scratch_transfer": _mean_of_all(shares),
        "scratch_difference": _mean_of_all(
            [None if v.scratch_area is None else v.area - v.scratch_area for v in firsts]
        ),
        # In the first segment the agent is itself fresh.
        "plasticity_gap": _mean_of_all([visit.plasticity_gap for visit in visits[1:]]),
    }


def reference_scores(trial: Trial, kind: str, scale: Scale) -> np.ndarray | None:
    """A reference's final score on each task, if it is complete."""
    results = trial.results
    if kind == "joint":
        return scale.scores(results, trial.joint.results["returns"][-1]) if trial.joint else None
    if kind == "random":
        return scale.scores(results, trial.random["returns"]) if trial.random else None
    if any(results["tasks"][task] not in trial.scratch for task in last_rows(results["order"])):
        return None
    finals = {task: run.results["returns"][-1][0] for task, run in trial.scratch.items()}
    return scale.scores(results, [finals.get(task) for task in results["tasks"]])


def final_metrics(finals: np.ndarray, scale: Scale) -> Metrics:
    """One task with a narrow range can carry a mean, so the median and a clipped mean stand beside it."""
    return {
        "final_score": float(finals.mean()),
        "median_final_score": float(np.median(finals)),
        "clipped_final_score": None if scale.is_raw else float(np.minimum(finals, 1).mean()),
    }


def matrix_metrics(trial: Trial, scale: Scale, ideal_kind: str) -> Metrics:
    results = trial.results
    scores, order = scale.scores(results, results["returns"]), results["order"]
    ideal = None if scale.is_raw else reference_scores(trial, ideal_kind, scale)
    return (
        retention_metrics(scores, order)
        | final_metrics(scores[-1, list(last_rows(order))], scale)
        | {
            "omega_base": None if ideal is None else references.omega_base(scores, order, ideal),
            "omega_new": references.omega_new(scores, order),
            "omega_all": None if ideal is None else references.omega_all(scores, order, ideal),
        }
    )


def cost_metrics(results: State) -> Metrics:
    """A trainer that is not clrl's may count only some of these."""
    costs = results.get("costs") or [{}]
    series = {key: [cost.get(key) for cost in costs] for key in costs[0]}
    known = {key: values for key, values in series.items() if None not in values}
    metrics: Metrics = {
        key: known[key][-1] if key in known else None for key in ("parameters", "updates", "operations")
    }

    def given(formula: Callable[..., float | None], *keys: str) -> float | None:
        return formula(*(known[key] for key in keys)) if known.keys() >= set(keys) else None

    def memory(stored: list[int], parameters: list[int]) -> float:
        return float(np.max(np.array(stored) + _BYTES_PER_WEIGHT * np.array(parameters)))

    return metrics | {
        "train_seconds": results.get("train_seconds"),
        "stored_bytes": given(max, "stored_bytes"),
        "memory_bytes": given(memory, "stored_bytes", "parameters"),
        "model_size_efficiency": given(references.model_size_efficiency, "parameters"),
        "storage_efficiency": given(references.storage_efficiency, "stored_bytes", "experience_bytes"),
        "compute_efficiency": given(references.compute_efficiency, "operations", "one_pass_operations"),
    }


def probe_metrics(training: dict[str, Curve]) -> Metrics:
    names = ("dormant_units", "stable_rank", "weight_magnitude")
    return {name: float(training[name].values[-1]) if name in training else None for name in names}
