"""A run's two tables, read once and kept as small arrays."""

from dataclasses import dataclass

import numpy as np

from clrl.runs.loading import Run
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.tables import read_episodes, read_scalars


@dataclass(frozen=True)
class Curve:
    steps: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Evaluations:
    """Evaluations are numbered from 0. A long sequence plays only some tasks at each, so each task has its own list."""

    steps: np.ndarray
    boundaries: np.ndarray
    """The numbers of those that are rows of the retention matrix too."""
    played: dict[int, tuple[np.ndarray, np.ndarray]]
    """For each task, the numbers of the evaluations that played it, and its mean returns there."""

    def curve(self, task: int) -> Curve | None:
        if task not in self.played:
            return None
        numbers, returns = self.played[task]
        return Curve(self.steps[numbers], returns)

    def visit(self, segment: int, task: int) -> Curve | None:
        """A task's returns from just before a segment to its end, by the steps into it, if both ends were played."""
        if task not in self.played or segment + 1 >= len(self.boundaries):
            return None
        (numbers, returns), (first, last) = self.played[task], self.boundaries[segment : segment + 2]
        inside = slice(*np.searchsorted(numbers, [first, last + 1]))
        if first not in numbers[inside] or last not in numbers[inside]:
            return None
        return Curve(self.steps[numbers[inside]] - self.steps[first], returns[inside])


def read_evaluations(run: Run) -> Evaluations | None:
    # Not through `run.evaluations`, which would keep the whole table.
    table = read_episodes(RunFolder(run.path), run.record)
    if table.empty:
        return None
    means = table.groupby(["step", "boundary", "task_index"])["return"].mean().reset_index()
    moments = means.drop_duplicates(["step", "boundary"])
    numbers, returns = means.groupby(["step", "boundary"]).ngroup().to_numpy(), means["return"].to_numpy()
    played = {task: (numbers[rows], returns[rows]) for task, rows in means.groupby("task_index").indices.items()}
    return Evaluations(moments["step"].to_numpy(), np.flatnonzero(moments["boundary"]), played)


def read_training(run: Run) -> dict[str, Curve]:
    """The training return and the probes, as far as the run logged them.

    Dormancy and weight magnitude are means over the hidden layers. Rank is that of the layer that the policy reads.
    """
    table = read_scalars(RunFolder(run.path))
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
