"""Format 1: evaluation settings, scores and results."""

import math
from collections.abc import Mapping
from typing import Any

from clrl.common.state import State
from clrl.migrations.sections import sections

NEWER_COLUMNS = ("success",)
"""The last columns of evaluations.csv, which a table that the first release began does not have."""


def upgrade_config(config: State) -> None:
    pass


def upgrade_checkpoint(state: State) -> None:
    training = state.pop("training_scores", {"counts": (0, 0, 0), "sums": {}, "states": None})
    training |= dict(zip(("steps", "part", "seen"), training.pop("counts"), strict=True), latest={})
    state["evaluator"] = {"training": training, "untrained": None}
    recorder, board = state["recorder"], state["recorder"]["scoreboard"]
    recorder |= {"episodes": {}, "episode_rows": None, "worn_layer": None}
    recorder["warnings"] = [each for each in recorder["warnings"] if " never learned" not in each]
    board["verdicts"], low_errors = {}, board.pop("low_errors")
    for row, returns in enumerate(board["returns"][1:], 1):
        for task, mean in _entries(returns).items():
            if (low := board["lows"][task]) is not None:
                error = math.hypot(_entry(board["errors"], row, task) or 0, low_errors[task])
                learned = mean - low > 2 * error and _beats_first_row(board["returns"], board["errors"], row, task)
                board["verdicts"][row, task] = (None, None, low, learned)


def corrections(config: Mapping[str, Any]) -> list[str]:
    for task in sections(config, "sequence", "tasks"):
        values = [value for key in ("physics", "parameters") for value in (task.get(key) or {}).values()]
        if task.get("low") is None and any(isinstance(value, dict) and "to" in value for value in values):
            return ["a ramp's low is measured at its end"]
    return []


def upgraded_results(results: State) -> State:
    """Retention was measured from `low`, and stays so. It is dropped where the untrained agent did as well."""
    try:
        last = {task: row for row, tasks in enumerate(results["order"], 1) for task in tasks}
        returns, errors = results["returns"], results.get("standard_errors")
        learned_at = [
            last[task] if share is not None and _beats_first_row(returns, errors, last[task], task) else None
            for task, share in enumerate(results["retention"])
        ]
        is_over = len(returns) > len(results["order"])
        baseline = [low if is_over and task in last else None for task, low in enumerate(results["low"])]
    except (LookupError, TypeError, ValueError):
        # The record has only a status, or a fault that its validation will name.
        return results
    return results | {"untrained": [None] * len(baseline), "baseline": baseline, "learned_at": learned_at}


def _entries(row: Any) -> dict[int, float]:
    pairs = row.items() if isinstance(row, dict) else enumerate(row)
    return {int(task): value for task, value in pairs if value is not None}


def _entry(rows: Any, row: int, task: int) -> float | None:
    if rows is None:
        return None
    return rows[row][task] if isinstance(rows[row], list) else _entries(rows[row]).get(task)


def _beats_first_row(returns: Any, errors: Any, row: int, task: int) -> bool:
    first, later = _entry(returns, 0, task), _entry(returns, row, task)
    error = math.hypot(*(_entry(errors, each, task) or 0 for each in (0, row)))
    return first is not None and later is not None and later - first > 2 * error
