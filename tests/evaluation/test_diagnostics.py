"""The scripts in benchmarks/ whose figures docs/results.md quotes."""

import importlib
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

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


def test_a_run_that_would_be_measured_wrongly_is_refused(script, stored):
    run = stored(methods=["continual_backprop"], activation="tanh")
    with pytest.raises(clrl.ConfigError, match="this measure needs ReLU"):
        list(script("dormant_ages").count_by_layer(run))


def test_the_tables_of_results_are_those_of_the_archives(script):
    tables = script("result_tables")
    page = tables.PAGE.read_text(encoding="utf-8")
    stale = re.sub(r"(-->\n\n)(\|.*\n)+", r"\1| old |\n| rows |\n", page)
    assert stale != page == tables.with_fresh_tables(stale)
