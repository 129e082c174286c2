"""The retention matrix as it fills, with each task's range, and whether a task was learned."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from collections.abc import Sequence as Listed

import numpy as np

from clrl.common.state import State
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation import metrics
from clrl.evaluation.blocks import MOST_SINGLE_TASKS
from clrl.evaluation.episodes import Episode, play_episodes, random_policy
from clrl.evaluation.metrics import Row
from clrl.evaluation.settings import EvaluationSettings
from clrl.tasks.sequence import Sequence, Task

_FEWEST_RANDOM_EPISODES = 10


def mean_and_error(episodes: Listed[Episode]) -> tuple[float, float]:
    """The mean of the task's measure and its standard error, which one episode cannot give."""
    totals = np.array([episode.measured for episode in episodes])
    return float(totals.mean()), float(totals.std(ddof=1) / len(totals) ** 0.5) if len(totals) > 1 else 0.0


def _entry(row: Row, task: int) -> float | None:
    return row.get(task) if isinstance(row, dict) else row[task]


def _entries(row: Row) -> dict[int, float | None]:
    return {
        task: value for task, value in (row.items() if isinstance(row, dict) else enumerate(row)) if value is not None
    }


def success_rate(episodes: Listed[Episode]) -> float | None:
    """None if no episode reported any."""
    reports = [episode.success for episode in episodes if episode.success is not None]
    return sum(reports) / len(episodes) if reports else None


class Scoreboard:
    def __init__(self, sequence: Sequence) -> None:
        self._tasks = sequence.tasks
        self._order = [[task.index for task in segment.tasks] for segment in sequence.segments]
        self._rows_after: dict[int, list[int]] = defaultdict(list)
        """For each trained task, the row after each of its visits."""
        for row, tasks in enumerate(self._order, 1):
            for task in tasks:
                self._rows_after[task].append(row)
        self._lows, self._highs = map(list, zip(*(task.score_range() for task in self._tasks), strict=True))
        self._low_errors = [0.0] * len(self._tasks)
        self.returns: list[Row] = []
        self._errors: list[Row] = []
        self._episodes = 0

    def measure_random_policy(self, settings: EvaluationSettings, seed: int, pool: EnvPool) -> None:
        """For the tasks that state no `low`."""
        count = max(settings.episodes, _FEWEST_RANDOM_EPISODES)
        for task in self._tasks if None in self._lows else ():
            if self._lows[task.index] is None and not task.is_scored_in_training:
                episodes = play_episodes(task, random_policy(task), count, seed, settings.max_episode_steps, pool)
                self._lows[task.index], self._low_errors[task.index] = mean_and_error(episodes)

    def add_row(self, played: Mapping[int, Listed[Episode]]) -> None:
        measured = {task: mean_and_error(episodes) for task, episodes in played.items()}
        self.returns.append(self._row({task: mean for task, (mean, _) in measured.items()}))
        self._errors.append(self._row({task: error for task, (_, error) in measured.items()}))
        self._episodes = max([self._episodes, *map(len, played.values())])

    def take_over(self, state: State) -> None:
        """Start from the scoreboard of a sequence that this one continues, whose tasks are this one's first."""
        known = len(state["lows"])
        self._lows[:known], self._low_errors[:known] = state["lows"], state["low_errors"]
        self.returns, self._errors = ([self._row(_entries(row)) for row in state[key]] for key in ("returns", "errors"))
        self._episodes = state["episodes"]

    def add_to_row(self, row: int, played: Mapping[int, Listed[Episode]]) -> None:
        for task, episodes in played.items():
            self.returns[row][task], self._errors[row][task] = mean_and_error(episodes)

    def row(self, boundary: int) -> dict[int, float | None]:
        """The mean return of each task that was played then."""
        return _entries(self.returns[boundary])

    def _row(self, entries: dict[int, float | None]) -> Row:
        count = len(self._tasks)
        is_compact = count > MOST_SINGLE_TASKS and len(entries) < count / 2
        return entries if is_compact else [entries.get(task) for task in range(count)]

    def normalized(self, task: Task, total: float) -> float | None:
        return metrics.known(metrics.normalized(total, self._lows[task.index], self._highs[task.index]))

    def was_learned(self, task: int, row: int) -> bool:
        mean, error = _entry(self.returns[row], task), _entry(self._errors[row], task)
        return mean is not None and error is not None and self.is_above_random(task, mean, error)

    def is_above_random(self, task: int, mean: float, error: float) -> bool:
        low, high = self._lows[task], self._highs[task]
        if low is None:
            return False
        error = float(np.hypot(error, self._low_errors[task]))
        return metrics.was_learned(mean, error, low, high if high is not None and low < high else None)

    def is_far_below(self, task: int, mean: float, error: float) -> bool:
        """Whether the task's newest entry has under a quarter of that mean's gain over random, beyond chance."""
        latest, latest_error, low = _entry(self.returns[-1], task), _entry(self._errors[-1], task), self._lows[task]
        if latest is None or not self.is_above_random(task, mean, error):
            return False
        return latest - low < (mean - low) / 4 and mean - latest > 4 * np.hypot(error, latest_error or 0)

    def never_learned(self, tasks: Iterable[Task]) -> list[str]:
        """Those whose visits are over, and which were no better than a random policy after every one."""
        return [
            task.name
            for task in tasks
            if (rows := self._rows_after.get(task.index)) and rows[-1] < len(self.returns)
            if self._lows[task.index] is not None and _entry(self.returns[rows[-1]], task.index) is not None
            if not any(self.was_learned(task.index, row) for row in rows)
        ]

    def _retention(self, task: int) -> float | None:
        if len(self.returns) <= len(self._order) or not (rows := self._rows_after.get(task)):
            return None
        learned, final = _entry(self.returns[rows[-1]], task), _entry(self.returns[-1], task)
        if learned is None or final is None or not self.was_learned(task, rows[-1]):
            return None
        return metrics.retention(learned, final, self._lows[task])

    def results(self) -> State:
        """Its fields of the run's results. Scores and metrics follow from them."""
        return {
            "tasks": [task.name for task in self._tasks],
            "order": self._order,
            "low": self._lows,
            "high": self._highs,
            "returns": self.returns,
            "standard_errors": self._errors if self._episodes > 1 else None,
            "retention": [self._retention(task.index) for task in self._tasks],
        }

    def state_dict(self) -> State:
        return {
            "lows": self._lows,
            "low_errors": self._low_errors,
            "returns": self.returns,
            "errors": self._errors,
            "episodes": self._episodes,
        }

    def load_state_dict(self, state: State) -> None:
        self._lows, self._low_errors = state["lows"], state["low_errors"]
        self.returns, self._errors, self._episodes = state["returns"], state["errors"], state["episodes"]
