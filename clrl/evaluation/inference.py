"""Scoring inferred tasks against the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Changes = Sequence[Sequence[int]]
"""The step at which each stretch starts, and its task."""


@dataclass(frozen=True)
class InferenceScore:
    accuracy: float
    """The share of steps that are right, under the best one-to-one naming of the inferred tasks."""
    true_task_of: list[int | None]
    """That naming. An inferred task that is left over has none."""
    delays: list[int | None]
    """For each true change of task, the steps until the inferred one changed to it. None if the change was missed."""
    false_alarms: int
    """Inferred changes other than those that ended a delay."""


def score_inference(true: Changes, inferred: Changes, steps: int) -> InferenceScore:
    # Every run imports this module, and only those that infer tasks should wait for scipy's optimizers.
    from scipy.optimize import linear_sum_assignment

    (true_starts, true_tasks), (inferred_starts, inferred_tasks) = (np.array(each).T for each in (true, inferred))
    starts = np.union1d(true_starts, inferred_starts)
    starts = starts[starts < steps]
    truths = true_tasks[np.searchsorted(true_starts, starts, "right") - 1]
    guesses = inferred_tasks[np.searchsorted(inferred_starts, starts, "right") - 1]
    overlap = np.zeros((inferred_tasks.max() + 1, true_tasks.max() + 1))
    np.add.at(overlap, (guesses, truths), np.diff(starts, append=steps))
    names = {int(g): int(t) for g, t in zip(*linear_sum_assignment(-overlap), strict=True) if overlap[g, t]}
    is_right = np.array([names.get(guess) for guess in guesses]) == truths
    visits = np.cumsum(np.diff(truths, prepend=truths[0]) != 0)
    delays: list[int | None] = []
    detections: set[int] = set()
    for visit in range(1, visits[-1] + 1):
        first_right = starts[(visits == visit) & is_right][:1]
        # If the true task merely came round to a stale guess, nothing was detected.
        detected = np.intersect1d(first_right, inferred_starts)
        delays.append(int(detected[0] - starts[visits == visit][0]) if len(detected) else None)
        detections.update(detected)
    return InferenceScore(
        sum(overlap[pair] for pair in names.items()) / steps,
        [names.get(guess) for guess in range(len(overlap))],
        delays,
        sum(start not in detections for start in inferred_starts[1:] if start < steps),
    )
