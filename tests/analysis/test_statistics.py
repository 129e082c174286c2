import itertools

import numpy as np
import pytest
from scipy import stats

from clrl.analysis.statistics import Estimate, band, estimate, probability_of_improvement


@pytest.mark.parametrize(
    ("statistic", "draw", "seeds", "least", "most"),
    [
        ("mean", "normal", 3, 0.93, 0.97),
        ("mean", "normal", 5, 0.93, 0.97),
        ("mean", "normal", 10, 0.93, 0.97),
        ("mean", "exponential", 3, 0.85, 0.97),
        ("mean", "exponential", 10, 0.88, 0.97),
        pytest.param("iqm", "normal", 5, 0.93, 0.99, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_a_known_mean(statistic, draw, seeds, least, most):
    truth = {"normal": 0, "exponential": 1}[draw]
    samples = getattr(np.random.default_rng(1), draw)(size=(1000, seeds))
    found = [estimate(sample, statistic) for sample in samples]
    assert least <= np.mean([each.low <= truth <= each.high for each in found]) <= most


def test_many_seeds_give_scipys_percentile_interval():
    values = np.random.default_rng(0).exponential(size=200)
    theirs = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    ours = estimate(values)
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.01)


def test_an_estimate_is_the_same_every_time_and_in_any_order():
    assert estimate([0.3, 0.9, 0.1, 0.5]) == estimate([0.9, 0.5, 0.3, 0.1])


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimate([-100, 1, 2, 3, 4, 5, 6, 1000], "iqm").value == pytest.approx(3.5)


def test_too_few_seeds_give_no_interval_and_undefined_values_do_not_count():
    assert estimate([1, None, 3, np.nan]) == Estimate(2, None, None, 2)
    assert estimate([None]) == Estimate(None, None, None, 0)
    assert band(np.ones((2, 4))) is None


def test_a_band_is_the_interval_at_each_point():
    curves = np.random.default_rng(0).normal(size=(8, 3))
    expected = [(each.low, each.high) for each in map(estimate, curves.T)]
    np.testing.assert_allclose(band(curves).T, expected, atol=0.08)


def test_probability_of_improvement_counts_pairs():
    own, baseline = [1, 2, 3, 5], [0, 2, 4]
    wins = [1 if a > b else 0.5 if a == b else 0 for a, b in itertools.product(own, baseline)]
    assert probability_of_improvement(own, baseline) == pytest.approx(np.mean(wins))
    assert probability_of_improvement(own, baseline[:2]) is None
