"""What training has earned since it was last logged."""

from collections.abc import Sequence

import numpy as np

from clrl.common.state import State
from clrl.envs.vector.vector_env import RolloutMetrics


class TrainingSums:
    """Each env counts once, with its latest episodes, or the short episodes that end first would pass for all."""

    def __init__(self, saved: dict[int, State]) -> None:
        self.sums = saved
        """By task. `envs` holds each env's episodes as (return, length, success), and `fresh` the rows that are new."""

    @property
    def is_logged(self) -> bool:
        """Whether any point has been taken in this visit."""
        return any(sums["is_logged"] for sums in self.sums.values())

    def add(self, rollout: RolloutMetrics) -> None:
        if rollout.task.index not in self.sums:
            envs: list[list[tuple[float, int, float | None]]] = [[] for _ in range(rollout.n_envs)]
            self.sums[rollout.task.index] = {"steps": 0, "reward": 0.0, "envs": envs, "fresh": [], "is_logged": False}
        sums = self.sums[rollout.task.index]
        sums["steps"] += rollout.steps
        sums["reward"] += rollout.reward
        for episode in rollout.episodes:
            if episode.row not in sums["fresh"]:
                sums["fresh"].append(episode.row)
                sums["envs"][episode.row] = []
            sums["envs"][episode.row].append((episode.total, episode.length, episode.success))

    def take_means(self, tags: Sequence[str] | None) -> dict[str, float]:
        """By TensorBoard tag: over all tasks, and for each if they have tags."""
        means = {f"train/{name}": mean for name, mean in _means([*self.sums.values()]).items() if name != "length"}
        for task, sums in self.sums.items():
            if tags is not None:
                means |= {f"train/{tags[task]}/{name}": v for name, v in _means([sums]).items() if name != "unfinished"}
            sums |= {"steps": 0, "reward": 0.0, "fresh": [], "is_logged": True}
        return means


def _means(tasks: list[State]) -> dict[str, float]:
    envs = [episodes for sums in tasks for episodes in sums["envs"]]
    if not (steps := sum(sums["steps"] for sums in tasks)):
        return {}
    means = {"reward_per_step": sum(sums["reward"] for sums in tasks) / steps}
    if not all(envs):
        return means | {"unfinished": envs.count([]) / len(envs)}
    if any(sums["fresh"] for sums in tasks):
        by_env = [np.nan_to_num(np.array(episodes, float)).mean(0) for episodes in envs]
        means |= zip(("return", "length", "success"), np.mean(by_env, 0).tolist(), strict=True)
        if all(success is None for episodes in envs for *_, success in episodes):
            del means["success"]
    return means
