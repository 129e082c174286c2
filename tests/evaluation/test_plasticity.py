"""The network against its untrained self, on the same states."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import clrl
from clrl.evaluation import plasticity
from clrl.evaluation.baselines import UntrainedWeights
from clrl.runs.records.measures import own_metrics
from tests.helpers import IMAGE, build, digest, outcome, random_states, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
PROBED = {"probe_states": 64, "every": 32}


def losses(run):
    return run.scalars[run.scalars["tag"].str.startswith("plasticity_loss/")]


def measured(change, env=None):
    learner = build(toy("dqn", env=env)).learner
    (untrained := UntrainedWeights(0)).take(learner.network)
    with torch.no_grad():
        change(learner.network.hidden_layers())
    before, states = learner.parameters.values.clone(), random_states(learner, 200).numpy()
    figures = plasticity.measure(learner, untrained, states, 0, np.random.default_rng(0))
    assert torch.equal(learner.parameters.values, before)
    return figures, learner.network


def test_a_loss_is_the_share_of_what_the_untrained_network_has():
    untrained, _ = measured(lambda layers: None)
    worn, _ = measured(lambda layers: (layers[0].bias[:4].fill_(-1000), layers[1].weight.mul_(4)))
    assert worn["plasticity_loss/dormant/dense1"] == 0.25
    assert worn["plasticity_loss/weight_magnitude/dense2"] == pytest.approx(0.75)
    rank = "plasticity/effective_rank/trunk.dense1"
    assert worn["plasticity_loss/effective_rank/dense1"] == pytest.approx(1 - worn[rank] / untrained[rank])
    assert (plasticity.share_lost(1, 4), plasticity.share_lost(0, 0)) == (-0.75, 0)


@pytest.mark.parametrize("env", [None, IMAGE], ids=["dense", "convolution"])
def test_a_dead_layer_loses_the_whole_fit_and_is_named(env):
    figures, network = measured(lambda layers: layers[-1].bias.fill_(-1000), env)
    assert figures["plasticity_loss/fit"] == pytest.approx(1)
    assert plasticity.worn_layer(figures, network) == "dense2"
    assert plasticity.worn_layer(figures | {"plasticity_loss/fit": 0.1}, network) is None


def test_the_fit_is_adam_on_a_new_head():
    learner = build(toy("dqn")).learner
    inputs, targets = random_states(learner, 64), torch.randn(64, 8, generator=torch.Generator().manual_seed(0))
    network, head, errors = copy.deepcopy(learner.network), torch.zeros(16, 8, requires_grad=True), []
    adam = torch.optim.Adam([*network.parameters(), head], 0.01)
    for _ in range(10):
        features = network(inputs, 0).activations["trunk.dense2"]
        error = (
            (
                (features - features.mean(0)) @ head / (features - features.mean(0)).std().item()
                - targets
                + targets.mean(0)
            )
            .square()
            .mean()
        )
        adam.zero_grad(set_to_none=False)
        error.backward()
        adam.step()
        errors.append(error.item())
    progress = plasticity.fit_progress(learner, inputs, targets, 0, {"trunk.dense2": torch.tensor(0.0)})
    assert progress == pytest.approx(1 - errors[-1] / errors[0], rel=0.02) and progress > 0.02


class BatchNormed(clrl.Network):
    def __init__(self, blueprint, rng):
        super().__init__()
        self.dense, self.norm, self.drop, self.head = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3)

    def forward(self, observations, task):
        hidden = self.norm(self.dense(observations)).relu()
        return clrl.Prediction({"q": clrl.QValues(self.head(self.drop(hidden)))}, {"dense": hidden})

    def units(self):
        return [clrl.Units("dense", "relu", self.dense.weight, [self.head.weight], None)]


@pytest.mark.parametrize(
    "settings",
    [{"normalize_observations": True, "task_identity": "none"}, {"network": f"{__name__}:BatchNormed"}],
    ids=["statistics that move", "BatchNorm"],
)
def test_at_a_learning_rate_of_0_nothing_is_lost_though_the_task_changes(settings, out):
    config = toy("dqn", steps=32, settings={"learning_rate": 0} | settings, evaluation=PROBED)
    config["sequence"]["tasks"][1]["kwargs"]["offset"] = 30
    run = clrl.train(config, out())
    assert len(losses(run)) > 15 and (losses(run)["value"] == 0).all()
    assert losses(run).query("tag == 'plasticity_loss/fit'")["step"].tolist() == [32, 64]
    assert run.scalars[run.scalars["tag"].str.startswith("plasticity/effective_rank")]["value"].nunique() > 1
    assert own_metrics(run)["plasticity_loss_dormant"] == 0 and "plasticity" not in str(run.results["warnings"])


def test_the_probes_use_the_states_own_statistics_and_not_a_batch_norms_running_ones():
    learner = build(toy("dqn", settings={"network": f"{__name__}:BatchNormed"})).learner
    (untrained := UntrainedWeights(0)).take(learner.network)
    states = np.random.default_rng(0).normal(size=(251, 4)).astype(np.float32)
    assert plasticity.measure(learner, untrained, states[:1], 0, np.random.default_rng(0))["plasticity_loss/fit"] == 0
    before = plasticity.measure(learner, untrained, states, 0, None)
    learner.network.norm.running_mean.fill_(100)
    assert plasticity.measure(learner, untrained, states, 0, None) == before
    assert before["plasticity/dormant/dense"] == 0 and not learner.network.norm.training


class Aliased(BatchNormed):
    def __init__(self, blueprint, rng):
        super().__init__(blueprint, rng)
        self.body = nn.Sequential(self.dense)


def test_the_fit_leaves_a_layer_with_two_names_to_its_training(out):
    config = toy("dqn", steps=32, settings={"network": f"{__name__}:Aliased"})
    probed = toy("dqn", steps=32, settings={"network": f"{__name__}:Aliased"}, evaluation=PROBED)
    assert digest(probed, out()) == digest(config, out())


def test_a_continued_run_compares_with_its_parents_untrained_network(out):
    parent = clrl.train(toy(steps=32, settings={"learning_rate": 0}, evaluation=PROBED), out())
    config = toy(tasks=1, steps=32, settings={"learning_rate": 0}, evaluation=PROBED, continue_from=str(parent.path))
    config["sequence"]["tasks"][0]["name"] = "new"
    child = clrl.train(config, out())
    assert losses(child)["step"].max() == 96 and (losses(child)["value"] == 0).all()


@pytest.mark.parametrize("methods", [(), ("vcl",), pytest.param(("hat",), marks=pytest.mark.slow)], ids=str)
def test_probes_change_no_training_and_resume_exactly(methods, out):
    probed = toy(methods=methods, evaluation=PROBED)
    run = clrl.train(probed, out())
    assert run.results["weights_sha256"] == clrl.train(toy(methods=methods), out()).results["weights_sha256"]
    train_until(probed, broken := out(), 100)
    assert outcome(clrl.resume(broken).path) == outcome(run.path) and losses(run)["value"].any()


def test_a_finished_life_keeps_none_of_the_probes_states(out):
    config = toy(tasks=1, steps=128, evaluation={"probe_states": 37}, checkpoint={"every": 32})
    config["sequence"]["tasks"][0]["measure"] = "training_reward"
    run = clrl.train(config, out())
    assert len(losses(run)) and (checkpoints := list(run.path.glob("checkpoints/*/arrays.safetensors")))
    assert not any(b"[37,4]" in path.read_bytes() for path in checkpoints)


@pytest.mark.parametrize(("methods", "advice"), [((), "continual_backprop"), (("continual_backprop",), "l2_init")])
def test_the_warning_names_the_layer_and_advises_no_method_that_is_on(methods, advice, out, monkeypatch):
    monkeypatch.setattr(
        plasticity, "worn_layer", lambda figures, _: "critic.dense2" if plasticity.FIT in figures else None
    )
    run = clrl.train(toy(methods=methods, steps=32, evaluation=PROBED), out())
    (warning,) = [each for each in run.results["warnings"] if "plasticity" in each]
    assert "layer critic.dense2" in warning and warning.endswith(f"add {advice}.")
    assert not any(method in warning for method in methods)


def test_an_unstable_ppo_is_advised_no_resets(out, monkeypatch):
    monkeypatch.setattr(plasticity, "worn_layer", lambda figures, _: "critic.dense2")
    run = clrl.train(toy(steps=200, settings={"learning_rate": 0.5}, evaluation=PROBED, log_every=32), out())
    (warning,) = [each for each in run.results["warnings"] if "plasticity" in each]
    assert warning.endswith("add l2_init.")


@pytest.mark.slow
def test_a_worn_network_shows_its_loss_and_continual_backprop_lowers_it(out):
    worn, figures = ["sequence.tasks.0.repeat=4", "agent.learning_rate=2e-2", "threads=1", "seed=100"], []
    for methods in ("[]", "{continual_backprop: {replacement_rate: 2e-3}}"):
        table = losses(clrl.train("lifelong", out(), overrides=[*worn, f"methods={methods}"])).query("step > 0")
        figures.append([table[table["tag"].str.contains(f"/{kind}")]["value"].mean() for kind in ("dormant", "fit")])
    without, with_it = np.array(figures)
    assert (without > 0.3).all() and (with_it < without - 0.1).all()
