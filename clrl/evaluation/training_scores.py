"""Scores from the training rewards themselves, for envs that fresh copies cannot stand in for.

A visit's envs start together, so its shortest episodes end first. No episode counts until every env has ended one.
"""

import numpy as np

from clrl.envs.vector.vector_env import RolloutMetrics
from clrl.evaluation.episodes import Episode
from clrl.learning.stateful import Stateful
from clrl.tasks.sequence import Task

_PARTS = 100
_PARTS_SCORED = 20
_FEWEST_LATEST = 10


class TrainingScores(Stateful):
    """Keeps a figure for each hundredth of the visit. The latest twenty stand in for an evaluation's episodes.

    Successive rewards are correlated, so the spread between parts gives a truer error than that between steps.
    """

    kept = ("_steps", "_part", "_seen", "_sums", "_latest", "_states")

    def __init__(self, probe_states: int) -> None:
        self._probe_states = probe_states
        self.clear()

    def clear(self) -> None:
        self._steps = self._part = self._seen = 0
        self._sums: dict[int, dict[int, tuple[float, int, int]]] = {}
        """By task and part: the sum of the measure, what it is divided by, and the steps."""
        self._latest: dict[int, list[list[float]]] = {}
        """By task and env: the measures of the latest episodes."""
        self._states: np.ndarray | None = None

    def add(self, rollout: RolloutMetrics, visit_steps: int) -> None:
        self._steps += rollout.steps
        self._part = (self._steps - 1) * _PARTS // visit_steps
        task, parts = rollout.task, self._sums.setdefault(rollout.task.index, {})
        total, count, steps = parts.get(self._part, (0.0, 0, 0))
        if task.is_scored_by_step:
            total, count = total + rollout.reward, count + rollout.steps
        if task.index not in self._latest:
            self._latest[task.index] = [[] for _ in range(rollout.n_envs)]
        latest = self._latest[task.index]
        for episode in () if task.is_scored_by_step else rollout.episodes:
            measured = task.measured(episode.total, episode.length, episode.success)
            total, count = total + measured, count + 1
            latest[episode.row] = [*latest[episode.row], measured][-_FEWEST_LATEST // rollout.n_envs :]
        parts[self._part] = (total, count, steps + rollout.steps)

    def latest(self, task: Task) -> list[float]:
        """The measures of each env's latest episodes, at least ten in all, or none while that cannot be had."""
        if task.is_scored_by_step:
            return [part.measured for part in self.episodes(task)]
        envs = self._latest.get(task.index, [[]])
        each = min(map(len, envs))
        return [value for env in envs for value in env[-each:]] if each * len(envs) >= _FEWEST_LATEST else []

    def episodes(self, task: Task) -> list[Episode]:
        """Empty unless the task is in training, and has had something to measure."""
        if not (task.is_scored_by_step or all(self._latest.get(task.index, ()))):
            return []
        return [
            Episode(total / count, steps, False, None, total / count)
            for part, (total, count, steps) in self._sums.get(task.index, {}).items()
            if count and part > self._part - _PARTS_SCORED
        ]

    def share_scored(self, task: Task) -> float:
        """Of the task's steps so far. A round is never split, so long ones make it more than a fifth."""
        steps = {part: steps for part, (_, _, steps) in self._sums[task.index].items()}
        return sum(count for part, count in steps.items() if part > self._part - _PARTS_SCORED) / sum(steps.values())

    def keep_states(self, observations: np.ndarray) -> None:
        """The newest, for the probes."""
        if not self._probe_states:
            return
        if self._states is None:
            self._states = np.zeros((self._probe_states, *observations.shape[1:]), observations.dtype)
        newest = observations[-self._probe_states :]
        self._states[(self._seen + np.arange(len(newest))) % self._probe_states] = newest
        self._seen += len(newest)

    @property
    def states(self) -> np.ndarray | None:
        return None if self._states is None else self._states[: self._seen]

    def drop_states(self) -> None:
        self._states, self._seen = None, 0
