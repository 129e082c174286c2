"""results.json as one typed record, which the writer builds and every reader gets."""

from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.evaluation import metrics as formulas
from clrl.evaluation.metrics import Row, known, normalized
from clrl.migrations import FORMAT_VERSION, upgraded_results
from clrl.runs.storage.folder import check_version
from clrl.tasks.config import Ramp

Entries = list[float | None]
"""One number for each task, or None where there is none."""
# These follow from the other fields. They are written for people who open the file, and are never read.
_DERIVED = ("scores", "score_scale", "score_note", "isolated_forgetting", "null_reasons", "learned", "retention")
_MOST_NAMED = 3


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
    returns: list[Row] = []
    """A row before training, and one after each finished segment. A task that was not played then has None."""
    standard_errors: list[Row] | None = None
    metrics: dict[str, float | None] = {}
    """A writer gives only those that do not follow from the returns."""
    random: Entries = []
    """What a random policy earned where the visit of `learned_at` ended, or else the latest visit."""
    untrained: Entries = []
    """The same for the untrained weights."""
    baseline: Entries = []
    """The higher of those two, and the zero of retention."""
    learned_at: list[int | None] = []
    """The row after the latest visit that learned each task."""
    episode_rows: int | None = None
    """How many rows evaluations.csv was given."""
    choices: State = {}
    """What the settings that say `auto` became."""
    physics: list[State] = []
    parameters: list[State] = []
    ramps: list[dict[str, Ramp]] = []
    measures: list[str] = []
    """What each task is scored by. `low`, `high` and `returns` are in its units."""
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
        rows = (self.low, self.high, *self.returns, *(self.standard_errors or ()))
        if any(not 0 <= task < count for row in rows if isinstance(row, dict) for task in row):
            raise ValueError("a row of returns names a task that is not in tasks")
        if any(len(row) != count for row in rows if isinstance(row, list)):
            raise ValueError(f"low, high and each row of returns must have an entry for each of the {count} tasks")
        if len(self.baseline) != len(self.learned_at) or len(self.baseline) not in (0, count):
            raise ValueError(f"baseline and learned_at must have an entry for each of the {count} tasks")
        if any(not 0 <= row < len(self.returns) for row in filter(None, self.learned_at)):
            raise ValueError("learned_at names a row that is not in returns")
        if any(not 0 <= task < count for tasks in self.order for task in tasks):
            raise ValueError("order names a task that is not in tasks")
        if self.status == "complete" and not self.has_every_row:
            raise ValueError(f"a complete run has {len(self.order) + 1} rows of returns, not {len(self.returns)}")
        return self

    @property
    def has_every_row(self) -> bool:
        return len(self.returns) == len(self.order) + 1

    @property
    def empty_rows(self) -> list[int]:
        """Where every task is scored on its training rewards, the row before training holds nothing."""
        entries = (row.values() if isinstance(row, dict) else row for row in self.returns)
        return [number for number, row in enumerate(entries) if all(entry is None for entry in row)]

    @cached_property
    def last_rows(self) -> dict[int, int]:
        """For each trained task, the row of `returns` after its last visit."""
        return formulas.last_rows(self.order)

    @cached_property
    def learned(self) -> list[bool | None]:
        """None for a task that was not judged."""
        judged = zip(self.baseline, self.learned_at, strict=True)
        return [None if baseline is None else row is not None for baseline, row in judged] or [None] * len(self.tasks)

    @property
    def counts_from_low(self) -> bool:
        """Whether a baseline is only `low`, as for the visits that were stored in format 1."""
        pairs = zip(self.baseline, self.untrained, strict=False)
        return any(baseline is not None and untrained is None for baseline, untrained in pairs)

    @cached_property
    def retention(self) -> Entries:
        return self.retention_from(self.baseline)

    def retention_from(self, zeros: Entries) -> Entries:
        shares: Entries = [None] * len(self.tasks)
        for task, (zero, row) in enumerate(zip(zeros, self.learned_at, strict=False)):
            if self.has_every_row and row and zero is not None and (learned := self.row(row)[task]) > zero:
                shares[task] = known(formulas.retention(learned, self.row(-1)[task], zero))
        return shares

    @cached_property
    def unscaled(self) -> list[str]:
        """The trained tasks without a range. A single one makes all scores raw, so that no mean mixes scales."""
        ranges = ((task, self.low[task], self.high[task]) for task in sorted(self.last_rows))
        # A `low` of None is still to be measured.
        return [self.tasks[task] for task, low, high in ranges if high is None or (low is not None and low >= high)]

    @property
    def score_note(self) -> str | None:
        names = _listed(self.unscaled)
        return f"Scores are raw returns: no `high` above `low` is known for {names}." if self.unscaled else None

    @property
    def measure_note(self) -> str | None:
        """Tables and figures say "return" for every measure."""
        meanings = {"success": "the share of episodes that succeed", "training_reward": "earned during training"}
        notes = [
            f"For {_listed(names)}, a return here is {meaning}."
            for measure, meaning in meanings.items()
            if (names := [task for task, its in zip(self.tasks, self.measures, strict=False) if its == measure])
        ]
        return " ".join(notes) or None

    def row(self, number: int) -> np.ndarray:
        """Of the returns, with NaN where a task was not played."""
        if isinstance(row := self.returns[number], list):
            return np.array(row, float)
        whole = np.full(len(self.tasks), np.nan)
        whole[list(row)] = np.array([*row.values()], float)
        return whole

    def matrix(self) -> np.ndarray:
        return np.array([*map(self.row, range(len(self.returns)))]).reshape(len(self.returns), len(self.tasks))

    def learned_and_final(self) -> np.ndarray:
        """Two rows: each task's return just after its last visit, and at the end."""
        last = self.last_rows
        learned = [self.row(last[task])[task] if task in last else np.nan for task in range(len(self.tasks))]
        return np.array([learned, self.row(-1)])

    def scores(self, returns: Any = None, task: int | None = None) -> np.ndarray:
        """On the run's own scale: the retention matrix, other rows like its own, or returns of one task."""
        returns = self.matrix() if returns is None else returns
        if self.unscaled:
            return np.array(returns, float)
        return normalized(returns, *((self.low, self.high) if task is None else (self.low[task], self.high[task])))

    @cached_property
    def _retention_metrics(self) -> dict[str, float | None]:
        if not self.has_every_row:
            return dict.fromkeys(formulas.NEEDS)
        return formulas.retention_metrics(self.scores(), self.order)

    def all_metrics(self) -> dict[str, float | None]:
        return {name: known(value) for name, value in self._retention_metrics.items()} | self.metrics

    def null_reasons(self) -> dict[str, str]:
        """For the metrics that would have a value if every task had been played at every boundary."""
        return {
            name: f"It needs {formulas.NEEDS[name]}, and some were not played."
            for name, value in self._retention_metrics.items()
            if value is not None and np.isnan(value)
        }

    def to_json(self) -> State:
        """The contents of results.json: the fields that were given, and what follows from them."""
        scores, drops = self.scores(), None
        is_compact = [isinstance(row, dict) for row in self.returns]
        if self.has_every_row:
            pairs = map(any, pairwise(is_compact))
            drops = [*map(_stored, formulas.isolated_forgetting(scores, self.order), pairs)]
        return {
            "format_version": FORMAT_VERSION,
            **self.model_dump(exclude_unset=True),
            "scores": [*map(_stored, scores, is_compact)],
            "learned": self.learned,
            "retention": self.retention,
            "score_scale": "raw" if self.unscaled else "normalized",
            "score_note": self.score_note,
            "metrics": self.all_metrics(),
            **({"null_reasons": reasons} if (reasons := self.null_reasons()) else {}),
            "isolated_forgetting": drops,
        }


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _stored(values: np.ndarray, is_compact: bool) -> Row:
    if is_compact:
        return {task: float(values[task]) for task in np.flatnonzero(np.isfinite(values)).tolist()}
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]


def parse_results(data: State, path: Path) -> Results:
    """The record in a results.json of any format version so far."""
    check_version(data, path)
    fields = {key: value for key, value in upgraded_results(data).items() if key not in ("format_version", *_DERIVED)}
    try:
        return Results.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"][:1])
        raise ConfigError(f"{path}: is damaged: {where}{first['msg'].removeprefix('Value error, ')}") from None
