import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import special, stats

import clrl
from clrl.analysis.drift import played_states
from clrl.runs.player import Player
from tests.helpers import toy

pytestmark = pytest.mark.usefixtures("no_pictures")


def first_tasks_policy(path, states):
    weights = load_file(path)
    for name in ("towers.actor.layers.0", "towers.actor.layers.1"):
        states = np.maximum(states @ weights[f"{name}.weight"].T + weights[f"{name}.bias"], 0)
    head = "towers.actor.heads.policy.0"
    return special.softmax(states @ weights[f"{head}.weight"].T + weights[f"{head}.bias"], axis=1)


def test_drift_is_the_divergence_from_the_earlier_policy_to_the_final_one(out):
    path = clrl.train(toy("ppo", settings={"activation_fn": "relu"}, steps=2000), out()).path
    (row,) = clrl.load_study(path).policy_drift().itertuples()
    run = Player(path, 1)
    states = played_states(run.experiment, run.sequence.tasks[0]).astype(float)
    then, now = (first_tasks_policy(run.folder.weights_after(visits), states) for visits in (1, 2))
    assert (row.variant, row.seed, row.position, row.task) == ("fine-tuning", 0, 1, "t0")
    assert row.drift > 0.01
    assert row.drift == pytest.approx(stats.entropy(then, now, axis=1).mean(), rel=1e-3)


@pytest.mark.parametrize("method", ["packnet", "progressive"])
def test_a_policy_that_is_frozen_does_not_drift(out, method):
    path = clrl.train(toy("ppo", [method]), out()).path
    assert clrl.load_study(path).policy_drift()["drift"].tolist() == pytest.approx([0], abs=1e-6)


def test_missing_weights_are_named(out):
    path = clrl.train(toy("ppo"), out()).path
    (path / "weights" / "segment-001.safetensors").unlink()
    with pytest.raises(clrl.ConfigError, match=r"segment-001\.safetensors.* cannot be read"):
        clrl.load_study(path).policy_drift()


def test_a_recurrent_policy_is_refused(out):
    path = clrl.train(toy("ppo", settings={"recurrent": "gru"}), out()).path
    with pytest.raises(clrl.ConfigError, match="recurrent policy"):
        clrl.load_study(path).policy_drift()
