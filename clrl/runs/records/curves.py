"""A run's two tables, read once and kept as small arrays."""

import re
from dataclasses import dataclass

import numpy as np

from clrl.evaluation.catalog import USERS_PROBES
from clrl.runs.storage.contents import RunContents
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.tables import has_lost_rows, measured, read_episodes, read_scalars

PROBES = ("dormant_units", "policy_dormant_units", "critic_dormant_units", "stable_rank", "weight_magnitude")
_LOSSES = {
    f"plasticity_loss_{kind}": f"plasticity_loss/{kind}"
    for kind in ("fit", "dormant", "stable_rank", "weight_magnitude")
}
PLASTICITY_LOSSES = tuple(_LOSSES)
_RETURN, _REWARD = "train/return", "train/reward_per_step"
_POLICY = ("trunk", "actor")
_DORMANT, _RANK, _MAGNITUDE = (f"plasticity/{kind}/" for kind in ("dormant", "stable_rank", "weight_magnitude"))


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


def read_evaluations(run: RunContents) -> Evaluations | None:
    # Not through `run.evaluations`, which would keep the whole table.
    table = read_episodes(RunFolder(run.path), run.record)
    if table.empty or has_lost_rows(table, run.record):
        return None
    table["return"] = measured(table, run.record)
    means = table.groupby(["step", "boundary", "task_index"])["return"].mean().reset_index()
    # Twice the step, plus 1 at a boundary. One at which nothing was played still has a number.
    keys, ends = (2 * means["step"] + means["boundary"]).to_numpy(), np.array([0, *run.record.boundaries])
    moments = np.union1d(keys, 2 * ends[run.record.empty_rows] + 1)
    numbers, returns = np.searchsorted(moments, keys), means["return"].to_numpy()
    played = {task: (numbers[rows], returns[rows]) for task, rows in means.groupby("task_index").indices.items()}
    return Evaluations(moments // 2, np.flatnonzero(moments % 2), played)


def is_reported(tag: str) -> bool:
    """Whether a report reads the curve, so that an archive must keep it."""
    return tag in (_RETURN, _REWARD) or tag.startswith((_DORMANT, _RANK, _MAGNITUDE, USERS_PROBES, *_LOSSES.values()))


def read_training(run: RunContents) -> dict[str, Curve]:
    """The training return and the probes, as far as the run logged them. A user's probe is named by its tag.

    A probe is a mean over the hidden layers, but the raw rank is that of the layer that the policy reads.
    """
    table = read_scalars(RunFolder(run.path))
    if table.empty:
        return {}
    rows = table.groupby("tag", sort=False).indices
    dormant, ranks, magnitudes, users = (
        [tag for tag in table["tag"].unique() if str(tag).startswith(prefix)]
        for prefix in (_DORMANT, _RANK, _MAGNITUDE, USERS_PROBES)
    )
    wanted = {
        "training_return": [_RETURN] if _RETURN in rows else [],
        # An env that never ends has no returns.
        "reward_per_step": [_REWARD] if _REWARD in rows and _RETURN not in rows else [],
        "dormant_units": dormant,
        "policy_dormant_units": _of_parts(dormant, _POLICY),
        "critic_dormant_units": _of_parts(dormant, "critic"),
        # Without clrl's names, the policy's layers are taken to be those named like the first.
        "stable_rank": _of_parts(ranks, _POLICY) or [tag for tag in ranks if _part(tag) == _part(ranks[0])],
        "weight_magnitude": magnitudes,
        **{name: [tag for tag in rows if str(tag).startswith(prefix)] for name, prefix in _LOSSES.items()},
    } | {tag: [tag] for tag in users}
    curves = {}
    for name, tags in wanted.items():
        if tags:
            by_step = table.iloc[np.sort(np.concatenate([rows[tag] for tag in tags]))].groupby("step")["value"]
            # Layers are logged in order.
            series = by_step.last() if name == "stable_rank" else by_step.mean()
            curves[name] = Curve(series.index.to_numpy(), series.to_numpy())
    return curves


def _part(tag: str) -> str:
    """The part of the network that a layer is in. A method with a network for each task puts that task in front."""
    return re.sub(r"^task\d+\.", "", tag.split("/", 2)[2]).rpartition(".")[0]


def _of_parts(tags: list[str], parts: str | tuple[str, ...]) -> list[str]:
    return [tag for tag in tags if _part(tag).startswith(parts)]
