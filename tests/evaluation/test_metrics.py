import numpy as np
import pytest

from clrl.evaluation import metrics

EXAMPLE = np.array([[0.1, 0.1, 0.1], [0.8, 0.2, 0.1], [0.5, 0.9, 0.3], [0.6, 0.7, 0.85]])


def values(scores, order):
    return list(metrics.retention_metrics(np.array(scores), order).values())


def test_the_worked_example():
    assert metrics.retention_metrics(EXAMPLE, [[0], [1], [2]]) == pytest.approx(
        {
            "final_score": 0.716667,
            "learned_score": 0.85,
            "forgetting": 0.2,
            "backward_transfer": -0.2,
            "forward_transfer": 0.15,
        },
        abs=1e-6,
    )
    drops = metrics.isolated_forgetting(EXAMPLE, [[0], [1], [2]])
    np.testing.assert_allclose(np.array(drops, float), [[np.nan] * 3, [0.3, np.nan, np.nan], [-0.1, 0.2, np.nan]])


def test_over_cycles_a_task_counts_from_its_last_visit_and_forgets_from_its_best():
    scores = [[0, 0.1], [0.9, 0.3], [0.2, 0.5], [0.7, 0.1], [0.4, 0.6]]
    assert values(scores, [[0], [1], [0], [1]]) == pytest.approx([0.5, 0.65, 0.5, -0.3, 0.2])


def test_a_single_task_and_a_joint_run_have_nothing_to_forget():
    assert values([[0.1], [0.8]], [[0]]) == [0.8, 0.8, None, None, None]
    assert values([[0, 0], [1, 0.5]], [[0, 1]]) == [0.75, 0.75, None, None, None]


def test_a_task_that_is_never_trained_does_not_count():
    wider = np.c_[EXAMPLE, np.full(4, np.nan)]
    assert values(wider, [[0], [1], [2]]) == values(EXAMPLE, [[0], [1], [2]])


def test_retention_is_the_share_of_the_gain_that_is_left():
    assert metrics.retention(learned=-100, final=-400, baseline=-500) == 0.25
