"""Estimates over seeds, with seeded bootstrap intervals."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import stats

from clrl.common.seeding import stream
from clrl.evaluation.catalog import Quantity
from clrl.studies.config import Statistic

FEWEST_SEEDS = 3
RESAMPLES = 10_000
_CURVE_RESAMPLES = 2_000
_TAIL = 0.025
UNBOUNDED = Quantity()


@dataclass(frozen=True)
class Estimate:
    value: float | None
    low: float | None = None
    """The 95% interval, unless there are too few seeds."""
    high: float | None = None
    seeds: int = 0


def centre(values: np.ndarray, statistic: Statistic) -> np.ndarray:
    """Along the last axis. The interquartile mean drops a whole number of values, so below four it is the mean."""
    return values.mean(-1) if statistic == "mean" else stats.trim_mean(values, 0.25, axis=-1)


@lru_cache(maxsize=32)
def _draws(seeds: int) -> np.ndarray:
    return stream(0, "bootstrap", seeds).integers(seeds, size=(RESAMPLES, seeds))


@lru_cache(maxsize=32)
def _widening(seeds: int) -> float:
    """A plain percentile interval from three seeds misses one time in four.

    It takes the seeds' spread as known, and with divisor n. This is the factor from that to Student's interval.
    """
    return float(stats.t.ppf(1 - _TAIL, seeds - 1) / stats.norm.ppf(1 - _TAIL) * np.sqrt(seeds / (seeds - 1)))


def _interval(value: np.ndarray, resampled: np.ndarray, seeds: int) -> np.ndarray:
    """The resamples lie along the last axis. Sorting them is several times as fast as `np.quantile`."""
    cut = round(_TAIL * resampled.shape[-1])
    ordered = np.sort(resampled)
    return value + _widening(seeds) * (np.array([ordered[..., cut], ordered[..., -1 - cut]]) - value)


def estimate(values: Iterable[Any], statistic: Statistic = "mean", within: Quantity = UNBOUNDED) -> Estimate:
    """Each seed gives a number, or one for each task. Agarwal et al. 2021 take the statistic over runs and tasks.

    Whole runs are resampled, since one agent played all of a run's tasks. Those with an undefined value are left out,
    and the rest are sorted, so that their order changes nothing.
    """
    rows = (np.array(value, float, ndmin=1) for value in values)
    known = np.array(sorted(row.tolist() for row in rows if np.isfinite(row).all()))
    if not len(known):
        return Estimate(None)
    known = known.mean(1, keepdims=True) if statistic == "mean" else known
    value = centre(known.ravel(), statistic)
    if len(known) < FEWEST_SEEDS:
        return Estimate(float(value), seeds=len(known))
    batches = np.array_split(_draws(len(known)), 1 + known.size // 1000)
    resampled = np.concatenate([centre(known[draws].reshape(len(draws), -1), statistic) for draws in batches])
    low, high = _interval(value, resampled, len(known)).clip(within.least, within.most)
    return Estimate(float(value), float(min(low, value)), float(max(high, value)), len(known))


@lru_cache(maxsize=32)
def _weights(seeds: int) -> np.ndarray:
    return np.array([np.bincount(row, minlength=seeds) for row in _draws(seeds)[:_CURVE_RESAMPLES]]) / seeds


def band(curves: np.ndarray, within: Quantity = UNBOUNDED) -> np.ndarray | None:
    """The interval of the mean at each point, for curves with a row for each seed."""
    if len(curves) < FEWEST_SEEDS:
        return None
    return _interval(curves.mean(0), curves.T @ _weights(len(curves)).T, len(curves)).clip(within.least, within.most)


def probability_of_improvement(values: Any, baseline: Any) -> float | None:
    """Agarwal et al. 2021: the share of all pairs of runs in which the baseline's is lower, averaged over the tasks.

    Both have a row for each run and a column for each task. A tie counts half.
    """
    if min(len(values), len(baseline)) < FEWEST_SEEDS:
        return None
    return float((np.sign(np.array(values)[:, None] - np.array(baseline)).mean() + 1) / 2)
