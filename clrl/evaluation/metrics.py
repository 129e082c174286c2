"""Retention metrics, as pure functions.

`scores[i, j]` is the score on task j after i segments, so row 0 is the untrained agent. `order[i]` lists the tasks
that were trained between rows i and i + 1: one, or all of them in a joint run. Tasks that are never trained do not
count. A metric with nothing to average over is None.
"""

from collections.abc import Iterable, Sequence

import numpy as np

Order = Sequence[Sequence[int]]


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return float(np.mean(listed)) if listed else None


def last_rows(order: Order) -> dict[int, int]:
    """For each trained task, the row after its last visit."""
    return {task: row for row, tasks in enumerate(order, 1) for task in tasks}


def _left_behind(order: Order) -> dict[int, int]:
    return {task: row for task, row in last_rows(order).items() if row < len(order)}


def final_score(scores: np.ndarray, order: Order) -> float | None:
    """Lopez-Paz and Ranzato 2017."""
    return _mean(scores[-1, task] for task in last_rows(order))


def learned_score(scores: np.ndarray, order: Order) -> float | None:
    return _mean(scores[row, task] for task, row in last_rows(order).items())


def backward_transfer(scores: np.ndarray, order: Order) -> float | None:
    """Lopez-Paz and Ranzato 2017."""
    return _mean(scores[-1, task] - scores[row, task] for task, row in _left_behind(order).items())


def forward_transfer(scores: np.ndarray, order: Order) -> float | None:
    """Lopez-Paz and Ranzato 2017: the gain on a task before its first visit."""
    before = {task: row for row, tasks in reversed(list(enumerate(order))) for task in tasks}
    return _mean(scores[row, task] - scores[0, task] for task, row in before.items() if row > 0)


def forgetting(scores: np.ndarray, order: Order) -> float | None:
    """Chaudhry et al. 2018: the drop from a task's best earlier score."""
    return _mean(scores[1:-1, task].max() - scores[-1, task] for task in _left_behind(order))


def isolated_forgetting(scores: np.ndarray, order: Order) -> list[list[float | None]]:
    """Powers et al. 2022: what each segment (a row) cost each task that was trained before it (a column)."""
    seen: set[int] = set()
    table = []
    for row, tasks in enumerate(order):
        drops = scores[row] - scores[row + 1]
        table.append([float(drop) if j in seen and j not in tasks else None for j, drop in enumerate(drops)])
        seen.update(tasks)
    return table


def was_learned(mean: float, standard_error: float, low: float, high: float | None) -> bool:
    """Above a random policy by two standard errors, and by a twentieth of the task's range if that is known."""
    return mean - low > max(2 * standard_error, 0.0 if high is None else 0.05 * (high - low))


def retention(learned: float, final: float, low: float) -> float:
    """The share of the gain over a random policy that is left. It does not depend on `high`."""
    return (final - low) / (learned - low)


RETENTION_METRICS = (final_score, learned_score, forgetting, backward_transfer, forward_transfer)


def retention_metrics(scores: np.ndarray, order: Order) -> dict[str, float | None]:
    return {metric.__name__: metric(scores, order) for metric in RETENTION_METRICS}
