import numpy as np
import pytest

from clrl.evaluation import references

SCORES = np.array([[0.1, 0.1, 0.1], [0.8, 0.2, 0.1], [0.5, 0.9, 0.3], [0.6, 0.7, 0.85]])
ORDER = [[0], [1], [2]]


def omegas(scores, order, ideal):
    ideal = np.array(ideal)
    return (
        references.omega_base(scores, order, ideal),
        references.omega_new(scores, order),
        references.omega_all(scores, order, ideal),
    )


def test_omegas_of_the_worked_example():
    assert omegas(SCORES, ORDER, [0.8] * 3) == pytest.approx((0.6875, 0.875, 0.885417), abs=1e-6)


def test_omegas_compare_each_set_of_tasks_with_the_reference_on_the_same_set():
    base, _, every = omegas(SCORES, ORDER, [1.0, 0.5, 0.3])
    assert base == pytest.approx(0.55)
    assert every == pytest.approx((1.4 / 1.5 + 2.15 / 1.8) / 2)


def test_omegas_follow_the_order_over_cycles_and_ignore_untrained_tasks():
    scores = np.array([[0, 0, np.nan], [0.1, 0.9, np.nan], [0.8, 0.4, np.nan], [0.3, 1, np.nan], [0.6, 0.7, np.nan]])
    found = omegas(scores, [[1], [0], [1], [0]], [1, 0.5, np.nan])
    assert found == pytest.approx((0.7 / 0.5, 0.8, (1.2 + 1.3 + 1.3) / 3 / 1.5))


@pytest.mark.parametrize("order", [[[0]], [[0, 1, 2]]])
def test_one_segment_has_no_omegas(order):
    assert omegas(SCORES[:2], order, [0.8] * 3) == (None, None, None)


@pytest.mark.parametrize("ideal", [0.0, 0.01, -0.5])
def test_a_reference_that_learned_nothing_gives_no_ratio(ideal):
    assert omegas(SCORES, ORDER, [ideal] * 3) == (None, pytest.approx(0.875), None)


def test_learning_curve_area_takes_the_first_evaluations_of_each_task():
    curves = [np.array([0, 0.3, 0.6, 9]), np.array([0.2, 0.2, 0.8])]
    assert references.learning_curve_area(curves, 2) == pytest.approx(0.35)
    assert references.learning_curve_area(curves, 0) == pytest.approx(0.1)
    assert references.learning_curve_area(curves, 3) is None


def test_area_weighs_evaluations_by_the_steps_between_them():
    assert references.area_under(np.array([100, 110, 200]), np.array([0, 1, 1])) == pytest.approx(0.95)


def test_transfer_and_gap_have_opposite_signs():
    assert references.transfer_against_scratch(0.8, 0.6) == pytest.approx(0.5)
    assert references.plasticity_gap(0.8, 0.6) == pytest.approx(-0.2)
    assert references.transfer_against_scratch(0.8, 1.0) is None
    assert references.transfer_against_scratch(1.2, 0.6) == pytest.approx(1.5)


def test_costs():
    assert references.model_size_efficiency([100, 200, 400]) == pytest.approx(1.75 / 3)
    assert references.model_size_efficiency([100, 50]) == 1
    assert references.storage_efficiency([0, 30, 60], [100, 200, 300]) == pytest.approx(0.9)
    assert references.storage_efficiency([900], [100]) == 0
    assert references.compute_efficiency([40, 140], [10, 20]) == pytest.approx((10 / 40 + 10 / 100) / 2)
    assert references.compute_efficiency([5], [10]) == 1
    assert references.compute_efficiency([0, 10], [10, 20]) is None
