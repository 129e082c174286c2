"""A visit's envs start together, so its short episodes end first."""

from types import SimpleNamespace

import pytest

import clrl
from clrl.envs.vector.vector_env import Finished, RolloutMetrics
from clrl.evaluation.training_scores import TrainingScores
from clrl.runs.records.training_sums import TrainingSums

TASK = SimpleNamespace(index=0, is_scored_by_step=False, measured=lambda total, *_: total)


def rollout(*episodes):
    """Of two envs. Each episode is a row and a return."""
    return RolloutMetrics(TASK, 10, 5.0, [Finished(total, -total, None, row) for row, total in episodes], 2)


def test_each_env_counts_once_with_its_latest_episodes():
    sums, points = TrainingSums({}), []
    for episodes in ([(0, -100), (0, -120)], [(1, -500)], [], [(0, -80), (0, -100)]):
        sums.add(rollout(*episodes))
        points.append(sums.take_means(["a"]))
    assert [point.get("train/a/return") for point in points] == [None, -305, None, -295]
    assert [point.get("train/unfinished") for point in points] == [0.5, None, None, None]
    assert points[1]["train/a/length"] == 305 and "train/success" not in points[1]
    assert {point["train/reward_per_step"] for point in points} == {0.5}


def test_a_training_score_waits_for_every_env_and_weighs_them_alike():
    scores = TrainingScores(0)
    scores.add(rollout(*[(0, -100)] * 20), 100)
    assert scores.latest(TASK) == [] and scores.episodes(TASK) == []
    scores.add(rollout(*[(1, -500)] * 5), 100)
    assert scores.latest(TASK) == [-100] * 5 + [-500] * 5


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_acrobots_early_successes_give_no_curve_and_no_warning(out):
    task = {"env": "Acrobot-v1", "name": "acrobot", "low": -500, "high": -85}
    config = {"sequence": {"steps_per_task": 6000, "tasks": [task]}, "agent": "dqn-classic", "seed": 1, "threads": 1}
    run = clrl.train(config | {"evaluation": {"episodes": 3, "every": 0, "probe_states": 0}}, out())
    assert 0 < run.scalars.query("tag == 'train/unfinished'")["value"].iloc[-1] < 1
    assert "train/acrobot/return" not in set(run.scalars["tag"]) and "drifts" not in str(run.results["warnings"])
