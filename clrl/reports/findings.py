"""What a comparison shows, in a plain sentence for each variant."""

from itertools import zip_longest

import numpy as np

from clrl.analysis.comparison import Comparison
from clrl.reports.table import number
from clrl.runs.storage.results import Entries, Results

_MOST_VARIANTS = 8
_MOST_TASKS = 3


def findings_of(comparison: Comparison) -> list[str]:
    """None for a comparison so large that its table is the plainer."""
    found = []
    for variant in comparison.variants if len(comparison.variants) <= _MOST_VARIANTS else []:
        if runs := [trial.results for trial in variant.finished]:
            tasks = sorted(runs[0].last_rows)
            kept = np.array([_retention_of_earlier(comparison, run) for run in runs], float)
            if len(tasks) <= _MOST_TASKS:
                phrases = [_of_task(runs, task) + _kept(kept[:, task]) for task in tasks]
            else:
                phrases = [_of_all(runs) + _kept(kept)]
            found.append(f"{variant.name}: {'; '.join(phrases)}.")
    return found


def _retention_of_earlier(comparison: Comparison, run: Results) -> Entries:
    """A task that was learned in the last visit has had no time to be lost."""
    pairs = zip_longest(comparison.retention(run), run.learned_at)
    return [None if row == len(run.order) else share for share, row in pairs]


def _of_task(runs: list[Results], task: int) -> str:
    name, verdicts = runs[0].tasks[task], [run.learned[task] for run in runs]
    if not (learned := [run for run in runs if run.learned[task]]):
        return f"{name} was not {'learned' if False in verdicts else 'judged'}"
    seeds = "" if len(learned) == len(runs) else f" in {len(learned)} of {len(runs)} seeds"
    reached = np.mean([run.row(run.learned_at[task] or 0)[task] for run in learned])
    return f"learned {name}{seeds} (return {number(reached)})"


def _of_all(runs: list[Results]) -> str:
    learned, trained = np.mean([run.learned.count(True) for run in runs]), len(runs[0].last_rows)
    if not (judged := max(len(run.learned) - run.learned.count(None) for run in runs)):
        return f"none of the {trained} tasks was judged"
    return f"learned {round(learned, 1):g} of {judged} {'judged ' * (judged < trained)}tasks"


def _kept(shares: np.ndarray) -> str:
    if np.isnan(shares).all():
        return ""
    percent = round(100 * float(np.nanmean(shares)))
    return f" and kept {f'{percent}%' if percent > 0 else 'none'} of the gain"
