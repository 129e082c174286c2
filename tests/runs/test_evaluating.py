"""Playing a stored run again."""

import numpy as np
import pytest

import clrl
from clrl.evaluation.blind import ActionLog
from tests.helpers import toy

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_a_blind_agent_earns_only_what_needs_no_sight(tmp_path, cli):
    # One of the two actions pays in each state, so any blind policy earns half of the steps.
    run = clrl.train(toy(tasks=1, steps=5000, env={"actions": 2}, evaluation={"episodes": 100}), tmp_path)
    final, blind = run.evaluations.query("step == step.max()"), clrl.evaluate(tmp_path, blind=True)["tasks"]["t0"]
    assert blind["sighted_return"] == pytest.approx(final["return"].mean())
    assert blind["sighted_return"] > 0.8 * final["length"].mean()
    assert blind["return"] == pytest.approx(0.5 * final["length"].mean(), rel=0.1)
    assert f"{blind['return']:.2f}" in cli("evaluate", tmp_path, "--blind")[1]


def test_a_blind_agent_takes_whole_actions_as_often_as_the_sighted_one_did():
    log, rng = ActionLog(lambda observations, _: observations), np.random.default_rng(0)
    log(np.array([[1.0, 2.0]] * 3), [])
    log(np.array([[3.0, 4.0]]), [])
    actions, counts = np.unique(log.blind_policy()(None, [rng] * 4000), axis=0, return_counts=True)
    assert actions.tolist() == [[1, 2], [3, 4]]
    assert counts == pytest.approx([3000, 1000], rel=0.1)
