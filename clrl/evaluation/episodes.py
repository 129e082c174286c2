"""Playing whole episodes in a batch, each from its own seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clrl.common.sampling import reservoir_slots
from clrl.common.seeding import derive_seed, stream
from clrl.envs.datasets.batches import held_out_batches
from clrl.envs.vector.vector_env import EnvPool, VectorEnv
from clrl.tasks.sequence import Task

Policy = Callable[[np.ndarray, Sequence[np.random.Generator]], np.ndarray]
"""Actions for a batch of observations, given a random stream for each row."""

_MOST_ENVS = 16
_FEWEST_ALIKE = 5


class _FirstEpisodesOnly(Exception):
    """All seeds gave one start, yet a copy's next episode has another. A short trial cannot find that in a long one."""


@dataclass(frozen=True)
class Episode:
    total: float
    """The raw, undiscounted return."""
    length: int
    capped: bool
    """Stopped by the evaluation's cap, rather than by the env."""
    success: float | None
    """1 or 0, if the env reported it."""
    measured: float
    """What the episode counts for, by its task's measure. NaN if no episode got far enough to report a success."""
    hits: Sequence[bool] = ()
    """Of a classifier, for each example."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    """The standard error, or 0 from a single value."""
    count: int


def estimate(values: Sequence[float] | np.ndarray) -> Estimate:
    count = len(values)
    return Estimate(float(np.mean(values)), float(np.std(values, ddof=1) / count**0.5) if count > 1 else 0.0, count)


class StateSample:
    """A uniform sample of the states that were played."""

    def __init__(self, size: int, task: Task, rng: np.random.Generator) -> None:
        self._states = np.zeros((size, *task.observations.shape), task.observations.dtype)
        self._rng, self._seen = rng, 0

    def add(self, states: np.ndarray) -> None:
        entering, slots = reservoir_slots(self._seen, len(states), len(self._states), self._rng)
        self._states[slots] = states[entering]
        self._seen += len(states)

    @property
    def is_full(self) -> bool:
        return self._seen >= len(self._states)

    @property
    def states(self) -> np.ndarray:
        return self._states[: self._seen]


def episode_seeds(seed: int, task: Task, episode: int) -> tuple[int, np.random.Generator]:
    """The env's seed and the actions' stream. They are the same at every evaluation."""
    names = ("evaluation", task.name, episode)
    return derive_seed(seed, *names, "env"), stream(seed, *names, "actions")


def play_episodes(
    task: Task,
    policy: Policy,
    episodes: int,
    seed: int,
    cap: int,
    pool: EnvPool,
    sample: StateSample | None = None,
) -> list[Episode]:
    """If the episodes are too short to fill `sample`, more are played for it alone."""
    if task.recipe.dataset_name:
        return [_classify(task, policy, seed, sample)]
    one_by_one = task.trial.single_copy or task.trial.remembers_episodes
    envs = VectorEnv(task, 1 if one_by_one else min(episodes, _MOST_ENVS), pool)
    try:
        results = _play(envs, policy, range(episodes), seed, cap, sample)
    except _FirstEpisodesOnly:
        envs.close()
        task = replace(task, trial=replace(task.trial, remembers_episodes=True))
        return play_episodes(task, policy, episodes, seed, cap, pool, sample)
    first = episodes
    while sample is not None and not sample.is_full:
        _play(envs, policy, range(first, first + envs.size), seed, cap, sample)
        first += envs.size
    envs.close()
    if task.config.measure == "success" and all(each.capped and each.success is None for each in results):
        return [replace(each, measured=np.nan) for each in results]
    return results


def _classify(task: Task, policy: Policy, seed: int, sample: StateSample | None) -> Episode:
    """The whole test set counts as one episode, whose return is the accuracy."""
    rng, hits = episode_seeds(seed, task, 0)[1], list[bool]()
    for observations, labels in held_out_batches(task):
        if sample is not None:
            sample.add(observations)
        hits += (policy(observations, [rng] * len(labels)) == labels).tolist()
    accuracy = sum(hits) / len(hits)
    return Episode(accuracy, len(hits), False, None, accuracy, hits)


def _play(
    envs: VectorEnv, policy: Policy, numbers: range, seed: int, cap: int, sample: StateSample | None
) -> list[Episode]:
    waiting = iter(numbers)
    results: dict[int, Episode] = {}
    playing: dict[int, tuple[int, np.random.Generator]] = {}
    totals, lengths = np.zeros(envs.size), np.zeros(envs.size, np.int64)
    free, ended = list(range(envs.size)), list[int]()
    # An Atari game remembers nothing, though its random no-ops may change its first screen only rarely.
    may_remember, same_start = envs.task.config.wants("successive_episodes") and not envs.task.recipe.game, None
    while True:
        if same_start is not None and (envs.buffers.observations[ended] != same_start).any():
            raise _FirstEpisodesOnly
        if free:
            seeds = {}
            for row, number in zip(free, waiting, strict=False):
                seeds[row], rng = episode_seeds(seed, envs.task, number)
                playing[row], totals[row], lengths[row] = (number, rng), 0, 0
            # An env whose episode ended has begun its next one already, and a second reset would skip that.
            if not (ended and envs.task.trial.remembers_episodes):
                envs.reset(seeds)
        if not playing:
            return [results[number] for number in numbers]
        rows = list(playing)
        observations = envs.buffers.observations[rows]
        is_first = not (numbers.start or results or lengths.any())
        if may_remember and is_first and len(rows) >= _FEWEST_ALIKE and (observations == observations[0]).all():
            same_start = observations[0]
        if sample is not None:
            sample.add(observations)
        ended = envs.step(policy(observations, [rng for _, rng in playing.values()]), rows).tolist()
        totals += envs.buffers.rewards
        lengths += 1
        free = [row for row in rows if row in ended or lengths[row] >= cap]
        for row in free:
            total, length, success = float(totals[row]), int(lengths[row]), envs.success(row)
            measured = envs.task.measured(total, length, success)
            results[playing.pop(row)[0]] = Episode(total, length, row not in ended, success, measured)


def random_policy(task: Task) -> Policy:
    return lambda observations, rngs: np.array([*map(task.random_action, observations, rngs)])
