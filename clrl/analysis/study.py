"""A study, finished or not, as tidy tables. Only `policy_drift` imports what its configs name."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from clrl.analysis.comparison import Comparison, compare
from clrl.analysis.gathering import Trial, gather
from clrl.analysis.untrusted import reading_only
from clrl.common.state import State
from clrl.runs.storage.tables import measured
from clrl.runs.stored_run import Run
from clrl.studies.naming import describe


class Study:
    """The data behind a report. Only rows with the same `sequence` are on the same scale."""

    def __init__(self, comparisons: list[Comparison]) -> None:
        self._comparisons = comparisons

    def _trials(self) -> Iterator[tuple[Comparison, State, Trial]]:
        for comparison in self._comparisons:
            for variant in comparison.variants:
                for trial in variant.trials:
                    yield comparison, {"sequence": comparison.title, "variant": variant.name, "seed": trial.seed}, trial

    def _started(self) -> Iterator[tuple[Comparison, State, Run]]:
        return ((c, keys, trial.run) for c, keys, trial in self._trials() if trial.run and trial.results.returns)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each variant and seed, finished or not, with a column for each key of a grid."""
        grids = {variant.name: variant.grid for each in self._comparisons for variant in each.variants}
        return pd.DataFrame(
            keys
            | {"status": trial.status, "steps": trial.results.steps, "path": trial.run and trial.run.path}
            | {f"grid.{key}": value for key, value in grids[keys["variant"]].items()}
            for _, keys, trial in self._trials()
        )

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each finished seed of each variant and reference, with a column for each metric."""
        keys = ["sequence", "scale", "variant", "seed"]
        rows = [
            dict(zip(keys, (comparison.title, _scale(comparison), row.name, seed), strict=True))
            | {name: np.nan if value is None else value for name, value in metrics.items()}
            for comparison in self._comparisons
            for row in (*comparison.rows, *comparison.references)
            for seed, metrics in row.metrics.items()
        ]
        return pd.DataFrame(rows, columns=None if rows else keys)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each variant and metric: the report's estimate, its 95% interval and the number of seeds."""
        rows = [
            {"sequence": comparison.title, "scale": _scale(comparison), "variant": row.name, "metric": metric}
            | asdict(estimate)
            for comparison in self._comparisons
            for row in (*comparison.rows, *comparison.references)
            for metric in [*row.names, "probability_of_improvement"]
            if (estimate := comparison.estimate(row, metric)).value is not None
        ]
        columns = ["sequence", "scale", "variant", "metric", "value", "low", "high", "seeds"]
        return pd.DataFrame(rows, columns=columns).astype({"low": float, "high": float})

    @cached_property
    def visits(self) -> pd.DataFrame:
        """A row for each segment of each finished run: the area under its curve, a fresh agent's, and the gap."""
        columns = ["position", "task", "area", "scratch_area", "plasticity_gap"]
        rows = [
            keys | {name: getattr(visit, name) for name in columns}
            for comparison, keys, trial in self._trials()
            for visit in comparison.visits.get(trial, [])
        ]
        table = pd.DataFrame(rows, columns=["sequence", "variant", "seed", *columns])
        return table.astype(dict.fromkeys(columns[2:], float))

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """A row for each candidate and tuning seed. `value` is the run's own metric, which decided the choice."""
        rows = [
            (
                *(comparison.title, variant.name, describe(candidate["settings"]), candidate["chosen"], trial.seed),
                *(trial.status, candidate["metric"], trial.own_metric(candidate["metric"])),
            )
            for comparison in self._comparisons
            for variant in comparison.variants
            for candidate in variant.candidates
            for trial in candidate["trials"]
        ]
        columns = ["sequence", "variant", "candidate", "chosen", "seed", "status", "metric", "value"]
        return pd.DataFrame(rows, columns=columns).astype({"value": float})

    @cached_property
    def evaluations(self) -> pd.DataFrame:
        """The episodes of every run, with `score` on the report's scale."""
        tables = []
        for comparison, keys, trial in self._trials():
            if (run := trial.scored) is None:
                continue
            table = run.evaluations.copy()
            if len(table):
                values = measured(table, run.record)
                table["score"] = comparison.scale.scores(run.record, values, table["task_index"].to_numpy())
            tables.append((keys, table))
        return _stacked(tables)

    @cached_property
    def scalars(self) -> pd.DataFrame:
        """The TensorBoard curves of every run, as they were logged."""
        return _stacked([(keys, run.scalars) for _, keys, run in self._started()])

    def policy_drift(self) -> pd.DataFrame:
        """A row for each visit but the last of each finished run: the KL divergence from its policy to the final one.

        This rebuilds each run from its checkpoint, so it imports the code that the configs name.
        """
        from clrl.analysis.drift import policy_drift

        rows = [
            (*keys.values(), *visit)
            for _, keys, run in self._started()
            if run.status == "complete"
            for visit in policy_drift(run.path)
        ]
        return pd.DataFrame(rows, columns=["sequence", "variant", "seed", "position", "task", "drift"])


def _scale(comparison: Comparison) -> str:
    return "raw" if comparison.scale.is_raw else "normalized"


def _stacked(tables: list[tuple[State, pd.DataFrame]]) -> pd.DataFrame:
    labelled = [table.assign(**keys)[[*keys, *table.columns]] for keys, table in tables if len(table)]
    return pd.concat(labelled, ignore_index=True) if labelled else pd.DataFrame()


def load_study(path: str | Path, *more: str | Path) -> Study:
    """Read whatever `clrl report` takes: studies, runs, or folders of them."""
    with reading_only():
        return Study(compare(gather([path, *more])))
