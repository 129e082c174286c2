"""Estimates over seeds, with seeded bootstrap intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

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
    """Along the last axis. The interquartile mean drops a whole number of seeds, so below four it is the mean."""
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


def estimate(values: Iterable[float | None], statistic: Statistic = "mean", within: Quantity = UNBOUNDED) -> Estimate:
    """Of the values that are defined. They are sorted, so that the order of the runs changes nothing."""
    known = np.sort([float(value) for value in values if value is not None and np.isfinite(value)])
    if not len(known):
        return Estimate(None)
    value = centre(known, statistic)
    if len(known) < FEWEST_SEEDS:
        return Estimate(float(value), seeds=len(known))
    low, high = _interval(value, centre(known[_draws(len(known))], statistic), len(known)).clip(
        within.least, within.most
    )
    return Estimate(float(value), float(min(low, value)), float(max(high, value)), len(known))


@lru_cache(maxsize=32)
def _weights(seeds: int) -> np.ndarray:
    return np.array([np.bincount(row, minlength=seeds) for row in _draws(seeds)[:_CURVE_RESAMPLES]]) / seeds


def band(curves: np.ndarray, within: Quantity = UNBOUNDED) -> np.ndarray | None:
    """The interval of the mean at each point, for curves with a row for each seed."""
    if len(curves) < FEWEST_SEEDS:
        return None
    return _interval(curves.mean(0), curves.T @ _weights(len(curves)).T, len(curves)).clip(within.least, within.most)


def probability_of_improvement(values: Sequence[float], baseline: Sequence[float]) -> float | None:
    """Agarwal et al. 2021: the share of all pairs of runs in which the baseline's is lower. A tie counts half."""
    if min(len(values), len(baseline)) < FEWEST_SEEDS:
        return None
    return float((np.sign(np.subtract.outer(values, baseline)).mean() + 1) / 2)
