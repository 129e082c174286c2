"""One scale for all the runs of a comparison: normalised if every trained task has a range, and raw if not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clrl.analysis.gathering import Trial, Variant
from clrl.evaluation.metrics import normalized
from clrl.runs.storage.results import Results
from clrl.studies.identity import digest
from clrl.studies.naming import listing


@dataclass(frozen=True)
class Scale:
    is_raw: bool = False
    note: str | None = None
    highs: dict[str, float] = field(default_factory=dict)
    """From the from-scratch references, for the tasks that state none."""

    def scores(self, results: Results, returns: Any = None, tasks: int | np.ndarray | None = None) -> np.ndarray:
        """Returns as scores, with NaN where a task has no range. By default, the retention matrix.

        Without `tasks`, there is one return for each task, in order.
        """
        returns = results.matrix() if returns is None else returns
        if self.is_raw:
            return np.array(returns, float)
        if isinstance(tasks, int):
            return normalized(returns, *self.range(results, tasks))
        ranges = np.array([self.range(results, task) for task in range(len(results.tasks))], float)
        return normalized(returns, *(ranges if tasks is None else ranges[tasks]).T)

    def range(self, results: Results, task: int) -> tuple[float | None, float | None]:
        high = results.high[task]
        return results.low[task], self.highs.get(_key(results, task)) if high is None else high


def _key(results: Results, task: int) -> str:
    """Seeds that draw different physics play different tasks under one name."""
    physics, parameters = (values[task] if values else {} for values in (results.physics, results.parameters))
    return digest([results.tasks[task], physics | parameters])


def common_scale(variants: Sequence[Variant], baseline: Variant) -> Scale:
    started = [trial.results for variant in variants for trial in variant.trials if trial.results.returns]
    # One variant's references serve all, or variants with different agents would be scored on different scales.
    source = next((each for each in (baseline, *variants) if "scratch" in each.references), None)
    scale = Scale(highs=_scratch_highs(source.trials) if source else {})
    unscaled: dict[str, None] = {}
    borrowed: dict[str, None] = {}
    for results in started:
        for task in results.last_rows:
            low, high = scale.range(results, task)
            if low is None or high is None or low >= high:
                unscaled[results.tasks[task]] = None
            elif results.high[task] is None:
                borrowed[results.tasks[task]] = None
    if unscaled:
        advice = (
            "The from-scratch reference is unfinished there, or it did not learn the task."
            if source
            else "Give each task a high, or run a study with references: [scratch]."
        )
        return Scale(True, f"Scores are raw returns: no high above low is known for {listing([*unscaled])}. {advice}")
    if source is None or not borrowed:
        return scale
    note = (
        f"A score of 1 on {listing([*borrowed])} is the final return from scratch with the agent of {source.name}, "
        "averaged over the seeds that play the same task. The intervals take that value as exact."
    )
    return Scale(False, note, scale.highs)


def _scratch_highs(trials: Sequence[Trial]) -> dict[str, float]:
    """A mean over seeds, since a ratio to one run's return would carry all of that run's luck."""
    names = {name for trial in trials for name in trial.scratch}
    # Otherwise the scale would shift as more seeds finish.
    if any(trial.scratch.keys() != names for trial in trials):
        return {}
    by_task: dict[str, list[Results]] = {}
    for trial in trials:
        for run in trial.scratch.values():
            by_task.setdefault(_key(run.record, 0), []).append(run.record)
    highs = {}
    for key, runs in by_task.items():
        high = float(np.mean([each.row(-1)[0] for each in runs]))
        # Only the runs' own verdicts say that a task was learned.
        if any(each.learned[0] for each in runs) and high > np.mean(np.array([each.baseline for each in runs], float)):
            highs[key] = high
    return highs
