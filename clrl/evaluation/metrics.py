"""Retention metrics, as pure functions.

`scores[i, j]` is the score on task j after i segments, so row 0 is the untrained agent. `order[i]` lists the tasks
that were trained between rows i and i + 1: one, or all of them in a joint run. Tasks that are never trained do not
count. A metric with nothing to average over is None, and one that needs a score that was not played is NaN.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Order = Sequence[Sequence[int]]
Row = list[float | None] | dict[int, float | None]
"""As it is stored: an entry for each task, or in a long sequence that played few of them, those by their index."""


def normalized(returns: Any, low: Any, high: Any) -> np.ndarray:
    """Returns as scores: 0 at `low` and 1 at `high`. NaN where the return or the range is not known."""
    values, lows, highs = (np.array(each, float) for each in (returns, low, high))
    return (values - lows) / np.where(highs > lows, highs - lows, np.nan)


def known(value: Any) -> float | None:
    """An entry that was not played is NaN in an array, and so is all that is computed from it. Elsewhere it is None."""
    return None if value is None or not np.isfinite(value) else float(value)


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


def isolated_forgetting(scores: np.ndarray, order: Order) -> np.ndarray:
    """Powers et al. 2022: what each segment (a row) cost each task that was trained before it (a column), or NaN."""
    drops, is_earlier = scores[:-1] - scores[1:], np.zeros(scores.shape[1], bool)
    for row, tasks in zip(drops, map(list, order), strict=True):
        is_earlier[tasks] = False
        row[~is_earlier] = np.nan
        is_earlier[tasks] = True
    return drops


def retention(learned: float, final: float, baseline: float) -> float:
    """The share of the gain over what needs no learning that is left. It does not depend on the task's range."""
    return (final - baseline) / (learned - baseline)


RETENTION_METRICS = (final_score, learned_score, forgetting, backward_transfer, forward_transfer)
NEEDS = {
    "final_score": "each trained task at the end",
    "learned_score": "each task just after its last visit",
    "forgetting": "each earlier task at every boundary",
    "backward_transfer": "each earlier task just after its last visit and at the end",
    "forward_transfer": "each task before training and just before its first visit",
}
"""The scores that each of them reads."""


def retention_metrics(scores: np.ndarray, order: Order) -> dict[str, float | None]:
    return {metric.__name__: metric(scores, order) for metric in RETENTION_METRICS}
