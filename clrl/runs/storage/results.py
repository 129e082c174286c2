"""results.json as one typed record, which the writer builds and every reader gets."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.evaluation import metrics as formulas
from clrl.runs.storage.folder import FORMAT_VERSION, check_version

Entries = list[float | None]
"""One number for each task, or None where there is none."""
# These follow from the other fields. They are written for people who open the file, and are never read.
_DERIVED = ("scores", "score_scale", "score_note", "isolated_forgetting")
_MOST_NAMED = 3


def normalized(returns: Any, low: Any, high: Any) -> np.ndarray:
    """Returns as scores: 0 at `low` and 1 at `high`. NaN where the return or the range is not known."""
    values, lows, highs = (np.array(each, float) for each in (returns, low, high))
    return (values - lows) / np.where(highs > lows, highs - lows, np.nan)


def known(value: Any) -> float | None:
    """An entry that was not played is NaN in an array, and so is all that is computed from it. Elsewhere it is None."""
    return None if value is None or not np.isfinite(value) else float(value)


class Results(BaseModel):
    """A run that was killed in its first moments has only a status. Unlisted fields are carried along."""

    model_config = ConfigDict(frozen=True, extra="allow")

    seed: int | None = None
    status: Literal["running", "interrupted", "failed", "complete"]
    steps: int = 0
    total_steps: int | None = None
    train_seconds: float | None = None
    tasks: list[str] = []
    order: list[list[int]] = []
    """The tasks that each segment trains: one, or all of them in a joint run."""
    low: Entries = []
    high: Entries = []
    returns: list[Entries] = []
    """A row before training, and one after each finished segment. A task that was not played then has None."""
    standard_errors: list[Entries] | None = None
    metrics: dict[str, float | None] = {}
    """A writer gives only those that do not follow from the returns."""
    retention: Entries = []
    physics: list[State] = []
    boundaries: list[int] = []
    """The step at which each segment ends."""
    costs: list[State] = []
    """Running totals after each finished segment."""
    warnings: list[str] = []
    weights_sha256: str | None = None
    error: str | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        count = len(self.tasks)
        if any(len(row) != count for row in (self.low, self.high, *self.returns, *(self.standard_errors or ()))):
            raise ValueError(f"low, high and each row of returns must have an entry for each of the {count} tasks")
        if any(not 0 <= task < count for tasks in self.order for task in tasks):
            raise ValueError("order names a task that is not in tasks")
        if self.status == "complete" and not self.has_every_row:
            raise ValueError(f"a complete run has {len(self.order) + 1} rows of returns, not {len(self.returns)}")
        return self

    @property
    def has_every_row(self) -> bool:
        return len(self.returns) == len(self.order) + 1

    @cached_property
    def last_rows(self) -> dict[int, int]:
        """For each trained task, the row of `returns` after its last visit."""
        return formulas.last_rows(self.order)

    @cached_property
    def unscaled(self) -> list[str]:
        """The trained tasks without a range. A single one makes all scores raw, so that no mean mixes scales."""
        ranges = ((task, self.low[task], self.high[task]) for task in sorted(self.last_rows))
        # A `low` of None is still to be measured.
        return [self.tasks[task] for task, low, high in ranges if high is None or (low is not None and low >= high)]

    def matrix(self) -> np.ndarray:
        """The returns, with NaN where a task was not played."""
        return np.array(self.returns, float).reshape(len(self.returns), len(self.tasks))

    def learned_and_final(self) -> np.ndarray:
        """Two rows: each task's return just after its last visit, and at the end."""
        returns, learned = self.matrix(), np.full(len(self.tasks), np.nan)
        learned[list(self.last_rows)] = returns[list(self.last_rows.values()), list(self.last_rows)]
        return np.array([learned, returns[-1]])

    def scores(self, returns: Any = None, task: int | None = None) -> np.ndarray:
        """On the run's own scale: the retention matrix, or other returns of one task."""
        returns = self.matrix() if returns is None else returns
        if self.unscaled:
            return np.array(returns, float)
        return normalized(returns, *((self.low, self.high) if task is None else (self.low[task], self.high[task])))

    def to_json(self) -> State:
        """The contents of results.json: the fields that were given, and what follows from them."""
        scores, unscaled = self.scores(), self.unscaled
        summary: State = dict.fromkeys(metric.__name__ for metric in formulas.RETENTION_METRICS)
        drops = None
        if self.has_every_row:
            summary = formulas.retention_metrics(scores, self.order)
            drops = [list(map(known, row)) for row in formulas.isolated_forgetting(scores, self.order)]
        more = len(unscaled) - _MOST_NAMED
        names = ", ".join(unscaled[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
        return {
            "format_version": FORMAT_VERSION,
            **self.model_dump(exclude_unset=True),
            "scores": np.where(np.isfinite(scores), scores, None).tolist(),  # type: ignore[call-overload]
            "score_scale": "raw" if unscaled else "normalized",
            "score_note": f"Scores are raw returns: no `high` above `low` is known for {names}." if unscaled else None,
            "metrics": {name: known(value) for name, value in summary.items()} | self.metrics,
            "isolated_forgetting": drops,
        }


def parse_results(data: State, path: Path) -> Results:
    """The record in a results.json of any format version so far. When the format changes, migrate here."""
    check_version(data, path)
    fields = {key: value for key, value in data.items() if key not in ("format_version", *_DERIVED)}
    try:
        return Results.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"][:1])
        raise ConfigError(f"{path}: is damaged: {where}{first['msg'].removeprefix('Value error, ')}") from None
