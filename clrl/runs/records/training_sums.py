"""What training has earned since it was last logged."""

from collections.abc import Sequence

from clrl.envs.vector.vector_env import RolloutMetrics

_EPISODES, _RETURN, _LENGTH, _STEPS, _REWARD, _REPORTS, _SUCCESSES = range(_WIDTH := 7)


class TrainingSums:
    def __init__(self, saved: dict[int, list[float]] | None = None) -> None:
        # Checkpoints of the first release hold only the first three sums.
        self.sums = {task: [*sums, *[0] * (_WIDTH - len(sums))] for task, sums in (saved or {}).items()}

    def add(self, play: RolloutMetrics) -> None:
        sums = self.sums.setdefault(play.task.index, [0] * _WIDTH)
        sums[_STEPS] += play.steps
        sums[_REWARD] += play.reward
        for total, length, success, _ in play.episodes:
            sums[_EPISODES] += 1
            sums[_RETURN] += total
            sums[_LENGTH] += length
            sums[_REPORTS] += success is not None
            sums[_SUCCESSES] += success or 0

    def take_means(self, tags: Sequence[str] | None) -> dict[str, float]:
        """By TensorBoard tag: over all tasks, and for each if they have tags."""
        means: dict[str, float] = {}
        if tags is not None:
            for task, sums in self.sums.items():
                means |= {f"train/{tags[task]}/{name}": mean for name, mean in _means(sums).items()}
        if self.sums:
            overall = _means([sum(column) for column in zip(*self.sums.values(), strict=True)])
            means |= {f"train/{name}": mean for name, mean in overall.items() if name != "length"}
        self.sums = {}
        return means


def _means(sums: Sequence[float]) -> dict[str, float]:
    means: dict[str, float] = {}
    if episodes := sums[_EPISODES]:
        means |= {"return": sums[_RETURN] / episodes, "length": sums[_LENGTH] / episodes}
    if sums[_REPORTS]:
        means["success"] = sums[_SUCCESSES] / episodes
    if sums[_STEPS]:
        means["reward_per_step"] = sums[_REWARD] / sums[_STEPS]
    return means
