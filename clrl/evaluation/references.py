"""Metrics of learning curves, references and costs, as pure functions.

`scores` and `order` are as in `metrics`. `ideal[j]` is the score on task j of a reference that was not trained in
sequence. A metric that is undefined for its input is None.
"""

from collections.abc import Sequence

import numpy as np

from clrl.evaluation.metrics import Order

# A ratio to a reference that learned next to nothing says more about the reference than about the agent.
LEAST_IDEAL = 0.05


def omega_base(scores: np.ndarray, order: Order, ideal: np.ndarray) -> float | None:
    """Kemker et al. 2018: how much of the first task is there after each later segment."""
    first = order[0][0]
    if len(order) < 2 or ideal[first] < LEAST_IDEAL:
        return None
    return float(scores[2:, first].mean() / ideal[first])


def omega_new(scores: np.ndarray, order: Order) -> float | None:
    """Kemker et al. 2018: the score on the task that was just trained, after each segment but the first."""
    newest = [scores[row, list(tasks)].mean() for row, tasks in enumerate(order, 1) if row > 1]
    return float(np.mean(newest)) if newest else None


def omega_all(scores: np.ndarray, order: Order, ideal: np.ndarray) -> float | None:
    """Kemker et al. 2018: the score on all tasks so far, over the reference's on the same tasks."""
    seen, ratios = set(order[0]), []
    for row, tasks in enumerate(order[1:], 2):
        seen.update(tasks)
        columns = sorted(seen)
        if ideal[columns].mean() < LEAST_IDEAL:
            return None
        ratios.append(scores[row, columns].mean() / ideal[columns].mean())
    return float(np.mean(ratios)) if ratios else None


def learning_curve_area(curves: Sequence[np.ndarray], beta: int) -> float | None:
    """Chaudhry et al. 2019. Each curve holds a task's evaluations, from the one just before it is first trained."""
    if not curves or any(len(curve) <= beta for curve in curves):
        return None
    return float(np.mean([curve[: beta + 1].mean() for curve in curves]))


def area_under(steps: np.ndarray, scores: np.ndarray) -> float:
    """The mean height of a curve, by the trapezoid rule, so that unevenly spaced evaluations weigh fairly."""
    return float(np.trapezoid(scores, steps) / (steps[-1] - steps[0]))


def transfer_against_scratch(area: float, scratch_area: float) -> float | None:
    """Wołczyk et al. 2021: the share of the room above the fresh agent's curve that was gained."""
    return (area - scratch_area) / (1 - scratch_area) if scratch_area < 1 else None


def pooled_transfer_against_scratch(areas: np.ndarray, scratch_areas: np.ndarray) -> np.ndarray | None:
    """The same, averaged over tasks as the authors' code does it: it averages the seeds before it divides.

    Both have a row for each seed and a column for each task. Each seed's gain is divided by the room above the mean of
    all seeds, so the mean of the results is the authors' number.
    """
    room = 1 - scratch_areas.mean(0)
    return ((areas - scratch_areas) / room).mean(1) if (room > 0).all() else None


def plasticity_gap(area: float, scratch_area: float) -> float:
    """Positive where a fresh agent would have learned the task better."""
    return scratch_area - area


def model_size_efficiency(parameters: Sequence[float]) -> float:
    """Díaz-Rodríguez et al. 2018, as are the next two. Each takes a running total after every segment."""
    return min(1.0, float(np.mean(parameters[0] / np.asarray(parameters))))


def storage_efficiency(stored_bytes: Sequence[float], experience_bytes: Sequence[float]) -> float:
    return 1 - min(1.0, float(np.mean(stored_bytes)) / experience_bytes[-1])


def compute_efficiency(operations: Sequence[float], one_pass_operations: Sequence[float]) -> float | None:
    spent, one_pass = (np.diff(np.asarray(totals, float), prepend=0) for totals in (operations, one_pass_operations))
    return min(1.0, float(np.mean(one_pass / spent))) if spent.all() else None
