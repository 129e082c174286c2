"""A run's two tables, read once and kept as small arrays."""

from dataclasses import dataclass, replace

import numpy as np

from clrl.runs.loading import Run


@dataclass(frozen=True)
class Curve:
    steps: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Evaluations:
    steps: np.ndarray
    returns: np.ndarray
    """A row for each evaluation, and a column for each task."""
    boundaries: np.ndarray
    """The rows that are rows of the retention matrix too."""

    def visit(self, segment: int, task: int) -> Curve:
        """A task's returns from just before a segment to its end, by the steps into it."""
        rows = slice(self.boundaries[segment], self.boundaries[segment + 1] + 1)
        return Curve(self.steps[rows] - self.steps[rows][0], self.returns[rows, task])


def read_evaluations(run: Run) -> Evaluations | None:
    # From a copy of the run, so that the whole table is not kept.
    table = replace(run).evaluations if "tasks" in run.results else None
    if table is None or table.empty:
        return None
    means = table.groupby(["step", "boundary", "task_index"])["return"].mean().unstack()
    # A run in progress may have written only some tasks of its last evaluation.
    means = means.reindex(columns=range(len(run.results["tasks"]))).dropna()
    if means.empty:
        return None
    steps, at_boundary = (means.index.get_level_values(level).to_numpy() for level in ("step", "boundary"))
    return Evaluations(steps, means.to_numpy(), np.flatnonzero(at_boundary))


def read_training(run: Run) -> dict[str, Curve]:
    """The training return and the probes, as far as the run logged them.

    Dormancy and weight magnitude are means over the hidden layers. Rank is that of the layer that the policy reads.
    """
    table = replace(run).scalars
    if table.empty:
        return {}
    tags = [str(tag) for tag in table["tag"].unique()]
    ranks = [tag for tag in tags if tag.startswith("plasticity/stable_rank/")]
    # Layers are logged in order, the acting tower's first.
    acting = [tag for tag in ranks if tag.rpartition(".")[0] == ranks[0].rpartition(".")[0]]
    wanted = {
        "training_return": ["train/return"],
        "dormant_units": [tag for tag in tags if tag.startswith("plasticity/dormant/")],
        "stable_rank": acting[-1:],
        "weight_magnitude": [tag for tag in tags if tag.startswith("plasticity/weight_magnitude/")],
    }
    series = {name: table[table["tag"].isin(own)].groupby("step")["value"].mean() for name, own in wanted.items()}
    return {name: Curve(each.index.to_numpy(), each.to_numpy()) for name, each in series.items() if len(each)}
