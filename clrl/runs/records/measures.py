"""The metrics that follow from one finished run alone."""

from collections.abc import Callable

import numpy as np

from clrl.evaluation import references
from clrl.evaluation.catalog import USERS_PROBES
from clrl.evaluation.metrics import known, retention_metrics
from clrl.runs.records.curves import PLASTICITY_LOSSES, PROBES, Curve, read_evaluations, read_training
from clrl.runs.storage.contents import RunContents
from clrl.runs.storage.results import Results

Metrics = dict[str, float | None]
_BYTES_PER_WEIGHT = 4


def own_metrics(run: RunContents) -> Metrics:
    """On the run's own scale. A report may put it on another, and adds the metrics that need other runs."""
    results = run.record
    return (
        matrix_metrics(results, results.scores(), bool(results.unscaled))
        | {"learning_curve_area": _learning_curve_area(run)}
        | cost_metrics(results)
        | probe_metrics(read_training(run))
    )


def _learning_curve_area(run: RunContents) -> float | None:
    results, evaluations = run.record, read_evaluations(run)
    if evaluations is None or any(len(tasks) > 1 for tasks in results.order):
        return None
    curves = []
    for task, segment in {task: segment for segment, (task,) in reversed([*enumerate(results.order)])}.items():
        if (curve := evaluations.visit(segment, task)) is None:
            return None
        curves.append(results.scores(curve.values, task))
    return known(references.learning_curve_area(curves, min(map(len, curves)) - 1))


def final_metrics(finals: np.ndarray, is_raw: bool) -> Metrics:
    """One task with a narrow range can carry a mean, so the median and a clipped mean stand beside it."""
    return {
        "final_score": known(finals.mean()),
        "median_final_score": known(np.median(finals)),
        "clipped_final_score": None if is_raw else known(np.minimum(finals, 1).mean()),
    }


def matrix_metrics(results: Results, scores: np.ndarray, is_raw: bool) -> Metrics:
    """With the metrics that the run stored, where the scores do not give them."""
    computed = (
        retention_metrics(scores, results.order)
        | final_metrics(scores[-1, list(results.last_rows)], is_raw)
        | {"omega_new": references.omega_new(scores, results.order)}
    )
    return results.metrics | {name: known(value) for name, value in computed.items()}


def cost_metrics(results: Results) -> Metrics:
    """A trainer that is not clrl's may count only some of these."""
    costs = results.costs or [{}]
    series = {key: [cost.get(key) for cost in costs] for key in costs[0]}
    counted = {key: values for key, values in series.items() if None not in values}
    metrics: Metrics = {
        key: counted[key][-1] if key in counted else None for key in ("parameters", "updates", "operations")
    }

    def given(formula: Callable[..., float | None], *keys: str) -> float | None:
        return formula(*(counted[key] for key in keys)) if counted.keys() >= set(keys) else None

    def memory(stored: list[int], parameters: list[int]) -> float:
        return float(np.max(np.array(stored) + _BYTES_PER_WEIGHT * np.array(parameters)))

    return metrics | {
        "train_seconds": results.train_seconds,
        "stored_bytes": given(max, "stored_bytes"),
        "memory_bytes": given(memory, "stored_bytes", "parameters"),
        "model_size_efficiency": given(references.model_size_efficiency, "parameters"),
        "storage_efficiency": given(references.storage_efficiency, "stored_bytes", "experience_bytes"),
        "compute_efficiency": given(references.compute_efficiency, "operations", "one_pass_operations"),
    }


def probe_metrics(training: dict[str, Curve]) -> Metrics:
    names = [*PLASTICITY_LOSSES, *PROBES, *(name for name in training if name.startswith(USERS_PROBES))]
    return {name: known(training[name].values[-1]) if name in training else None for name in names}
