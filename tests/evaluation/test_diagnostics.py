"""The scripts in benchmarks/ that examine stored networks, whose figures docs/results.md quotes."""

import importlib

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import special, stats

import clrl
from tests.helpers import ROOT, toy

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def stored(script, out):
    def train(agent="ppo", methods=(), activation="relu", **more):
        folder = out()
        clrl.train(toy(agent, methods, settings={"activation_fn": activation}, **more), folder)
        return script("stored_runs").StoredRun(folder)

    return train


def layers(weights, tower, states):
    for number in range(2):
        name = f"towers.{tower}.layers.{number}"
        states = np.maximum(states @ weights[f"{name}.weight"].T + weights[f"{name}.bias"], 0)
        yield states


def first_policy(run, visits, states):
    weights, head = load_file(run.folder.weights_after(visits)), "towers.actor.heads.policy.0"
    *_, hidden = layers(weights, "actor", states.astype(float))
    return special.softmax(hidden @ weights[f"{head}.weight"].T + weights[f"{head}.bias"], axis=1)


def drift_in_numpy(run):
    run.rewind(1)
    states = run.play(run.experiment.sequence.tasks[0]).numpy()
    return stats.entropy(first_policy(run, 1, states), first_policy(run, 2, states), axis=1).mean()


def test_the_fisher_predicts_the_drift_of_a_random_move(script, stored, monkeypatch):
    monkeypatch.setattr(script("ewc_blind_spot"), "SIGN_DRAWS", 400)
    run = stored(methods={"ewc": {"strength": 1, "states": 16}}, steps=600)
    (row,) = script("ewc_blind_spot").parts_of_the_move(run)
    assert row["random_signs"] == pytest.approx(row["predicted"], rel=0.15)
    assert row["whole"] == pytest.approx(drift_in_numpy(run), rel=1e-3)


@pytest.mark.parametrize(("maturity", "young"), [(0, 0), (10_000, 16)])
def test_dormant_units_are_counted_with_their_ages(script, stored, maturity, young):
    run = stored(methods={"continual_backprop": {"replacement_rate": 0, "maturity": maturity}}, tasks=4)
    rows = list(script("dormant_ages").count_by_layer(run))
    states, weights = run.play(run.experiment.sequence.tasks[-1]).numpy(), load_file(run.folder.weights_after(4))
    hidden = [*layers(weights, "actor", states), *layers(weights, "critic", states)]
    dormant = [((each > 0).mean(0) <= 0.01).sum() for each in hidden]
    assert sum(dormant) > 0
    counted = [(row["young"], row["dormant"], row["dormant_and_young"]) for row in rows]
    assert counted == [(young, count, count if young else 0) for count in dormant]


@pytest.mark.parametrize(
    ("name", "measure", "changes", "need"),
    [
        ("ewc_blind_spot", "parts_of_the_move", {"methods": {"ewc": {"fisher": "empirical"}}}, "EWC's default"),
        ("dormant_ages", "count_by_layer", {"methods": ["continual_backprop"], "activation": "tanh"}, "ReLU"),
    ],
)
def test_a_run_that_would_be_measured_wrongly_is_refused(script, stored, name, measure, changes, need):
    run = stored(**changes)
    with pytest.raises(clrl.ConfigError, match=f"this measure needs {need}"):
        list(getattr(script(name), measure)(run))
