"""Scores from the training rewards themselves, for envs that fresh copies cannot stand in for."""

import numpy as np

from clrl.common.state import State
from clrl.envs.vector.vector_env import RolloutMetrics
from clrl.evaluation.episodes import Episode
from clrl.tasks.sequence import Task

_PARTS = 100
_PARTS_SCORED = 20


class TrainingScores:
    """Keeps a figure for each hundredth of the visit. The latest twenty stand in for an evaluation's episodes.

    Successive rewards are correlated, so the spread between parts gives a truer error than that between steps.
    """

    def __init__(self, probe_states: int) -> None:
        self._probe_states = probe_states
        self.clear()

    def clear(self) -> None:
        self._steps = self._part = self._seen = 0
        self._sums: dict[int, dict[int, tuple[float, int, int]]] = {}
        """By task and part: the sum of the measure, what it is divided by, and the steps."""
        self._states: np.ndarray | None = None

    def add(self, play: RolloutMetrics, visit_steps: int) -> None:
        self._steps += play.steps
        self._part = (self._steps - 1) * _PARTS // visit_steps
        task, parts = play.task, self._sums.setdefault(play.task.index, {})
        total, count, steps = parts.get(self._part, (0.0, 0, 0))
        if task.is_scored_by_step:
            total, count = total + play.reward, count + play.steps
        else:
            total, count = total + sum(task.measured(*each[:3]) for each in play.episodes), count + len(play.episodes)
        parts[self._part] = (total, count, steps + play.steps)

    def episodes(self, task: Task) -> list[Episode]:
        """Empty unless the task is in training, and has had something to measure."""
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

    def state_dict(self) -> State:
        return {"counts": (self._steps, self._part, self._seen), "sums": self._sums, "states": self._states}

    def load_state_dict(self, state: State) -> None:
        self._steps, self._part, self._seen = state["counts"]
        self._sums, self._states = state["sums"], state["states"]
