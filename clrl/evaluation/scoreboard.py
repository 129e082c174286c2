"""The retention matrix as it fills, with each task's range, and the verdict on each visit."""

import math
from collections import defaultdict
from collections.abc import Mapping
from collections.abc import Sequence as Listed

from clrl.common.state import State
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation import metrics
from clrl.evaluation.baselines import FEWEST_RANDOM_EPISODES, Verdict
from clrl.evaluation.blocks import MOST_SINGLE_TASKS
from clrl.evaluation.episodes import Episode, Estimate, estimate, play_episodes, random_policy
from clrl.evaluation.metrics import Row
from clrl.evaluation.settings import EvaluationSettings
from clrl.tasks.sequence import Sequence, Task


def mean_and_error(episodes: Listed[Episode]) -> tuple[float, float]:
    """The mean of the task's measure and its standard error, which one episode cannot give."""
    found = estimate([episode.measured for episode in episodes])
    return found.mean, found.error


def _measured(played: Mapping[int, Listed[Episode]]) -> dict[int, tuple[float, float]]:
    measured = {task: mean_and_error(episodes) for task, episodes in played.items()}
    return {task: each for task, each in measured.items() if metrics.known(each[0]) is not None}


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
        self._sequence, self._tasks = sequence, sequence.tasks
        self.order = [[task.index for task in segment.tasks] for segment in sequence.segments]
        self._rows_after: dict[int, list[int]] = defaultdict(list)
        """For each trained task, the row after each of its visits."""
        for row, tasks in enumerate(self.order, 1):
            for task in tasks:
                self._rows_after[task].append(row)
        self._lows, self._highs = map(list, zip(*(task.score_range() for task in self._tasks), strict=True))
        self.verdicts: dict[tuple[int, int], Verdict] = {}
        """By row and task."""
        self.returns: list[Row] = []
        self._errors: list[Row] = []
        self._episodes = 0

    def measure_random_policy(self, settings: EvaluationSettings, seed: int, pool: EnvPool) -> None:
        """For the tasks that state no `low`. A ramp stands where training leaves it, since it is scored there."""
        count = max(settings.episodes, FEWEST_RANDOM_EPISODES)
        for task in self._tasks if None in self._lows else ():
            if self._lows[task.index] is None and not task.is_scored_in_training:
                ended = self._sequence.task_at(task, self._sequence.total_steps)
                episodes = play_episodes(ended, random_policy(task), count, seed, settings.max_episode_steps, pool)
                self._lows[task.index] = mean_and_error(episodes)[0]

    def add_row(self, played: Mapping[int, Listed[Episode]]) -> None:
        measured = _measured(played)
        self.returns.append(self._row({task: mean for task, (mean, _) in measured.items()}))
        self._errors.append(self._row({task: error for task, (_, error) in measured.items()}))
        self._episodes = max([self._episodes, *map(len, played.values())])

    def take_over(self, state: State) -> None:
        """Start from the scoreboard of a sequence that this one continues, whose tasks are this one's first."""
        known = len(state["lows"])
        self.load_state_dict(state | {"lows": state["lows"] + self._lows[known:]})
        self.returns, self._errors = ([self._row(_entries(row)) for row in state[key]] for key in ("returns", "errors"))

    def add_to_row(self, row: int, played: Mapping[int, Listed[Episode]]) -> None:
        for task, (mean, error) in _measured(played).items():
            self.returns[row][task], self._errors[row][task] = mean, error

    def row(self, boundary: int) -> dict[int, float | None]:
        """The mean return of each task that was played then."""
        return _entries(self.returns[boundary])

    def _row(self, entries: dict[int, float | None]) -> Row:
        count = len(self._tasks)
        is_compact = count > MOST_SINGLE_TASKS and len(entries) < count / 2
        return entries if is_compact else [entries.get(task) for task in range(count)]

    def normalized(self, task: Task, total: float) -> float | None:
        return metrics.known(metrics.normalized(total, self._lows[task.index], self._highs[task.index]))

    def span(self, task: int) -> float:
        """From `low` to `high`, or 0 if there is no such range."""
        low, high = self._lows[task], self._highs[task]
        return 0.0 if low is None or high is None else max(0.0, high - low)

    def _judged(self, task: int) -> list[int]:
        return [row for row in self._rows_after.get(task, ()) if (row, task) in self.verdicts]

    def _learned_at(self, task: int) -> int | None:
        return max((row for row in self._judged(task) if self.verdicts[row, task].learned), default=None)

    def never_learned(self) -> list[str]:
        """The tasks whose visits are over, of which none learned them."""
        return [
            self._tasks[task].name
            for task, rows in self._rows_after.items()
            if (rows[-1], task) in self.verdicts and self._learned_at(task) is None
        ]

    def is_far_below(self, task: int, training: Estimate) -> bool:
        """Whether the newest entry has under a quarter of the gain that training showed, beyond chance."""
        row = len(self.returns) - 1
        if (verdict := self.verdicts.get((row, task))) is None or (mean := _entry(self.returns[row], task)) is None:
            return False
        gain, error = training.mean - verdict.baseline, math.hypot(training.error, _entry(self._errors[row], task) or 0)
        has_gained = gain > max(4 * training.error, self.span(task) / 20)
        return has_gained and mean - verdict.baseline < gain / 4 and training.mean - mean > 4 * error

    def retention(self, task: int, mean: float) -> float | None:
        """Against the latest visit so far that learned the task."""
        if (row := self._learned_at(task)) is None or (learned := _entry(self.returns[row], task)) is None:
            return None
        return metrics.known(metrics.retention(learned, mean, self.verdicts[row, task].baseline))

    def results(self) -> State:
        """Its fields of the run's results. Scores and metrics follow from them."""
        learned_at = [self._learned_at(task.index) for task in self._tasks]
        verdicts = [
            self.verdicts.get((row or max(self._judged(task), default=0), task)) for task, row in enumerate(learned_at)
        ]
        return {
            "tasks": [task.name for task in self._tasks],
            "order": self.order,
            "low": self._lows,
            "high": self._highs,
            "returns": self.returns,
            "standard_errors": self._errors if self._episodes > 1 else None,
            **{
                name: [each and getattr(each, name) for each in verdicts]
                for name in ("random", "untrained", "baseline")
            },
            "learned_at": learned_at,
        }

    def state_dict(self) -> State:
        return {
            "lows": self._lows,
            "verdicts": self.verdicts,
            "returns": self.returns,
            "errors": self._errors,
            "episodes": self._episodes,
        }

    def load_state_dict(self, state: State) -> None:
        self._lows, self.verdicts = state["lows"], {key: Verdict(*each) for key, each in state["verdicts"].items()}
        self.returns, self._errors, self._episodes = state["returns"], state["errors"], state["episodes"]
