"""What a comparison shows, in a plain sentence for each variant."""

import numpy as np

from clrl.analysis.comparison import Comparison
from clrl.reports.table import number
from clrl.runs.storage.results import Results

_MOST_VARIANTS = 8
_MOST_TASKS = 3


def findings_of(comparison: Comparison) -> list[str]:
    """None for a comparison so large that its table is the plainer."""
    found = []
    for variant in comparison.variants if len(comparison.variants) <= _MOST_VARIANTS else []:
        if runs := [trial.results for trial in variant.finished]:
            tasks = sorted(runs[0].last_rows)
            phrases = [_of_task(runs, task) for task in tasks] if len(tasks) <= _MOST_TASKS else [_of_all(runs)]
            found.append(f"{variant.name}: {'; '.join(phrases)}.")
    return found


def _of_task(runs: list[Results], task: int) -> str:
    name, verdicts = runs[0].tasks[task], [run.learned[task] for run in runs]
    if not (learned := [run for run in runs if run.learned[task]]):
        return f"{name} was not {'learned' if False in verdicts else 'judged'}"
    seeds = "" if len(learned) == len(runs) else f" in {len(learned)} of {len(runs)} seeds"
    reached = np.mean([run.row(run.learned_at[task] or 0)[task] for run in learned])
    shares = [run.retention[task] for run in learned if run.learned_at[task] != len(run.order)]
    return f"learned {name}{seeds} (return {number(reached)}){_kept(shares)}"


def _of_all(runs: list[Results]) -> str:
    learned, trained = np.mean([run.learned.count(True) for run in runs]), len(runs[0].last_rows)
    if not (judged := max(len(run.learned) - run.learned.count(None) for run in runs)):
        return f"none of the {trained} tasks was judged"
    shares = [run.retention[task] for run in runs for task, row in enumerate(run.learned_at) if row != len(run.order)]
    return f"learned {round(learned, 1):g} of {judged} {'judged ' * (judged < trained)}tasks{_kept(shares)}"


def _kept(shares: list[float | None]) -> str:
    if not (known := [share for share in shares if share is not None]):
        return ""
    percent = round(100 * float(np.mean(known)))
    return f" and kept {f'{percent}%' if percent > 0 else 'none'} of the gain"
