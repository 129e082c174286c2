"""The retention matrix as it fills, and everything that follows from it."""

from collections.abc import Sequence as Listed

import numpy as np

from clrl.common.state import State
from clrl.envs.batch import EnvPool
from clrl.envs.sequence import Sequence, Task
from clrl.evaluation import metrics
from clrl.evaluation.episodes import Episode, play_episodes, random_policy
from clrl.evaluation.settings import EvaluationSettings

_FEWEST_RANDOM_EPISODES = 10


def mean_and_error(episodes: Listed[Episode]) -> tuple[float, float]:
    """The mean return and its standard error, which one episode cannot give."""
    totals = np.array([episode.total for episode in episodes])
    return float(totals.mean()), float(totals.std(ddof=1) / len(totals) ** 0.5) if len(totals) > 1 else 0.0


class Scoreboard:
    def __init__(self, sequence: Sequence) -> None:
        self._tasks = sequence.tasks
        self._order = [[task.index for task in segment.tasks] for segment in sequence.segments]
        self._lows, self._highs = map(list, zip(*(task.score_range() for task in self._tasks), strict=True))
        self._low_errors = [0.0] * len(self._tasks)
        self.returns: list[list[float]] = []
        self._errors: list[list[float]] = []
        self._episodes = 0

    def measure_random_policy(self, settings: EvaluationSettings, seed: int, pool: EnvPool) -> None:
        """For the tasks that state no `low`."""
        count = max(settings.episodes, _FEWEST_RANDOM_EPISODES)
        for task in self._tasks:
            if self._lows[task.index] is None:
                episodes = play_episodes(task, random_policy(task), count, seed, settings.max_episode_steps, pool)
                self._lows[task.index], self._low_errors[task.index] = mean_and_error(episodes)

    def add_row(self, episodes: Listed[Listed[Episode]]) -> None:
        means, errors = zip(*map(mean_and_error, episodes), strict=True)
        self.returns.append(list(means))
        self._errors.append(list(errors))
        self._episodes = len(episodes[0])

    def _has_range(self, task: Task) -> bool:
        low, high = self._lows[task.index], self._highs[task.index]
        return high is not None and (low is None or low < high)

    def unscaled(self) -> list[str]:
        """The trained tasks without a range. A single one makes all scores raw, so that no mean mixes scales."""
        return [task.name for task in self._tasks if not task.config.eval_only and not self._has_range(task)]

    def normalized(self, task: Task, total: float) -> float | None:
        low, high = self._lows[task.index], self._highs[task.index]
        return (total - low) / (high - low) if self._has_range(task) else None

    def scores(self) -> list[list[float | None]]:
        if self.unscaled():
            return [list(row) for row in self.returns]
        return [[self.normalized(task, row[task.index]) for task in self._tasks] for row in self.returns]

    def was_learned(self, task: int, row: int) -> bool:
        error = float(np.hypot(self._errors[row][task], self._low_errors[task]))
        high = self._highs[task] if self._has_range(self._tasks[task]) else None
        return metrics.was_learned(self.returns[row][task], error, self._lows[task], high)

    def never_learned(self) -> list[str]:
        """The tasks that are no better than a random policy after every one of their visits."""
        learned = {
            task
            for row, tasks in enumerate(self._order[: len(self.returns) - 1], 1)
            for task in tasks
            if self.was_learned(task, row)
        }
        over = [task for task, row in metrics.last_rows(self._order).items() if row < len(self.returns)]
        return [self._tasks[task].name for task in over if task not in learned]

    def results(self) -> State:
        complete = len(self.returns) == len(self._order) + 1
        scores, unscaled = self.scores(), self.unscaled()
        matrix, last = np.array(scores, dtype=float), metrics.last_rows(self._order)
        summary: State = dict.fromkeys(metric.__name__ for metric in metrics.RETENTION_METRICS)
        kept: list[float | None] = [None] * len(self._tasks)
        if complete:
            summary = metrics.retention_metrics(matrix, self._order)
            for task, row in last.items():
                if self.was_learned(task, row):
                    kept[task] = metrics.retention(self.returns[row][task], self.returns[-1][task], self._lows[task])
        names = ", ".join(unscaled[:3]) + (f" and {len(unscaled) - 3} more" if len(unscaled) > 3 else "")
        return {
            "tasks": [task.name for task in self._tasks],
            "order": self._order,
            "low": self._lows,
            "high": self._highs,
            "returns": self.returns,
            "standard_errors": self._errors if self._episodes > 1 else None,
            "scores": scores,
            "score_scale": "raw" if unscaled else "normalized",
            "score_note": f"Scores are raw returns: no `high` above `low` is known for {names}." if unscaled else None,
            "metrics": summary,
            "retention": kept,
            "isolated_forgetting": [[*map(metrics.known, r)] for r in metrics.isolated_forgetting(matrix, self._order)]
            if complete
            else None,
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
