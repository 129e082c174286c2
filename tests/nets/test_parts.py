"""Activations, encoders and users' networks, as people really write them."""

import random

import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiDiscrete
from torch import nn

import clrl
from clrl.evaluation.probes import probe
from clrl.nets.registry import ACTIVATIONS
from clrl.runs.start.restoring import restore
from tests.envs.odd_envs import Echo, register
from tests.helpers import IMAGE, build, digest, nudge, outcome, random_states, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")


class Plain(clrl.Network):
    """torch's default initialisation, and layers that have modes and draw from all three global generators."""

    def __init__(self, blueprint, rng):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2))
        self.actor, self.critic = nn.Linear(16, 3), nn.LazyLinear(1)

    def forward(self, observations, task):
        hidden = self.body(observations) + 0.01 * (random.random() + np.random.rand() + torch.rand(()))
        return clrl.Prediction(
            {"policy": clrl.Categorical(self.actor(hidden)), "value": clrl.Value(self.critic(hidden))}
        )


class Doubling(clrl.Network):
    def __init__(self, blueprint, rng):
        super().__init__()
        self.first, self.last = nn.Linear(4, 8), nn.Linear(16, 3)

    def forward(self, observations, task):
        hidden = torch.cat((before := self.first(observations), -before), 1).relu()
        return clrl.Prediction({"q": clrl.QValues(self.last(hidden))}, {"first": hidden})

    def units(self):
        return [clrl.Units("first", "relu", self.first.weight, [self.last.weight], None)]


class Squashing(clrl.Network):
    """Three of its eight units are saturated at 0."""

    activation = "sigmoid"

    def __init__(self, blueprint, rng):
        super().__init__()
        self.first, self.last = nn.Linear(4, 8), nn.Linear(8, 3)
        self.first.bias.data[:3] = -50

    def forward(self, observations, task):
        hidden = self.first(observations).sigmoid()
        return clrl.Prediction({"q": clrl.QValues(self.last(hidden))}, {"first": hidden})

    def units(self):
        return [clrl.Units("first", self.activation, self.first.weight, [self.last.weight], None)]


class FromNumPy(clrl.Network):
    def __init__(self, blueprint, rng):
        super().__init__()
        self.weight = nn.Parameter(torch.from_numpy(rng.normal(size=(4, 3))))

    def forward(self, observations, task):
        return clrl.Prediction({"q": clrl.QValues(observations @ self.weight)})


class Choices(clrl.Network):
    order = 1

    def __init__(self, blueprint, rng):
        super().__init__()
        self.sizes = blueprint.actions[0].nvec[:: self.order]
        self.layer = nn.Linear(blueprint.observations.shape[0], self.sizes.sum() + 1)

    def forward(self, observations, task):
        raw = self.layer(observations)
        return clrl.Prediction(
            {"policy": clrl.MultiCategorical(raw[:, 1:], self.sizes), "value": clrl.Value(raw[:, :1])}
        )


class Viewing(nn.Conv2d):
    def __init__(self, space):
        super().__init__(space.shape[0], 3, 9, 8)

    def forward(self, observations):
        return super().forward(observations).view(len(observations), -1)


class Convolution(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Conv2d(space.shape[0], 3, 9, 8), nn.BatchNorm2d(3), nn.ReLU())


def assert_resumes_exactly(config, out):
    whole, broken = out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.parametrize("name", ACTIVATIONS.built_in)
def test_a_unit_is_dormant_where_it_no_longer_follows_its_input(name):
    learner = build(toy("dqn", settings={"activation_fn": name})).learner
    layer = learner.network.hidden_layers()[0]
    layer.bias.data[:4] = -50
    layer.weight.data[4:6] = layer.bias.data[4:6] = 0
    # CReLU answers to negative inputs too, and tanh follows its input best at zero.
    expected = {"crelu": 2, "tanh": 4}.get(name, 6)
    assert probe(learner, random_states(learner, 500).numpy(), 0)["plasticity/dormant/trunk.dense1"] == expected / 16


@pytest.mark.parametrize("name", ["elu", "gelu", "silu", "leaky_relu", "crelu", "torch.nn:PReLU"])
def test_every_activation_carries_the_three_main_methods(name, out):
    methods, settings = (
        ["ewc", "pseudo_rehearsal", "continual_backprop"],
        {"activation_fn": name, "encoder": "small_cnn"},
    )
    assert_resumes_exactly(toy("ppo", methods, env=IMAGE, settings=settings), out)


@pytest.mark.parametrize("encoder", ["impala", f"{__name__}:Convolution"])
def test_a_module_as_the_encoder_is_trained_and_carries_methods(encoder, out):
    methods = ["ewc", "pseudo_rehearsal", "continual_backprop"]
    config = toy("ppo", methods, env=IMAGE, settings={"encoder": encoder})
    assert_resumes_exactly(config, out)
    with pytest.raises(clrl.ConfigError, match="reaches into every layer"):
        build(config | {"methods": ["packnet"]})


def test_an_encoder_that_leaves_pixels_unread_says_so(out):
    run = clrl.train(toy(env={"image": [1, 28, 27]}, settings={"encoder": "small_cnn"}, steps=8), out())
    assert any("never reads the last 3 rows and 2 columns" in warning for warning in run.results["warnings"])
    assert not build(toy(env={"image": [1, 42, 42]}, settings={"encoder": "patch_cnn"})).warnings


def test_global_generators_are_seeded_saved_and_kept_apart_from_evaluation(out):
    config = toy("ppo", ["ewc", "shrink_perturb"], settings={"network": f"{__name__}:Plain"})
    before = torch.get_rng_state()
    first = digest(config, out())
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(3), random.random()
    assert digest(config | {"evaluation": {"episodes": 3, "every": 20}}, out()) == first
    assert digest(config | {"seed": 1}, out()) != first
    assert_resumes_exactly(config, out)


def test_only_the_agents_gradient_pass_moves_a_batchnorms_statistics(out):
    config = toy("ppo", ["ewc", "pseudo_rehearsal"], steps=64, settings={"network": f"{__name__}:Plain"})
    clrl.train(config, folder := out())
    learner = restore(folder)[0].learner
    assert learner.network.body[1].num_batches_tracked == learner.updates > 0


def test_activations_that_are_not_one_for_each_unit_are_refused_with_a_remedy(out):
    config = toy("dqn", ["continual_backprop"], settings={"network": f"{__name__}:Doubling"})
    with pytest.raises(clrl.ConfigError, match=r"it has 8 units, .* side by side"):
        build(config)
    run = clrl.train(config | {"methods": {}, "evaluation": {"episodes": 1, "probe_states": 10}}, out())
    assert any("leave out the layer first" in warning for warning in run.results["warnings"])


def test_a_plugin_is_charged_for_the_arrays_in_its_state():
    class Keeper(clrl.Method):
        def state_dict(self):
            return {"anchors": [torch.zeros(10), np.zeros(5)]}

    assert Keeper(None, None, None).stored_bytes() == 80


@pytest.mark.parametrize(("name", "dormant"), [("sigmoid", {3 / 8}), ("nn.Sigmoid", {3 / 8}), ("my squash", set())])
def test_a_users_units_may_name_their_activation_freely(name, dormant, out, monkeypatch):
    monkeypatch.setattr(Squashing, "activation", name)
    settings = {"network": f"{__name__}:Squashing"}
    run = clrl.train(toy("dqn", tasks=1, steps=16, settings=settings, evaluation={"probe_states": 20}), out())
    assert set(run.scalars.query("tag == 'plasticity/dormant/first'")["value"]) == dormant
    assert "plasticity/stable_rank/first" in set(run.scalars["tag"])
    assert any("has no dormant share" in warning for warning in run.results["warnings"]) == (not dormant)


@pytest.mark.parametrize(("typed", "name"), [("nn.LeakyReLU", "leaky_relu"), ("mish", "torch.nn:Mish")])
def test_torchs_activations_go_by_any_spelling(typed, name):
    assert build(toy(settings={"activation_fn": typed})).config.agent.activation_fn == name


def test_weights_in_numpys_double_precision_are_trained_as_float32():
    learner = build(toy("dqn", settings={"network": f"{__name__}:FromNumPy"})).learner
    before = learner.network.weight.detach().clone()
    nudge(learner)
    assert before.dtype == torch.float32 and (learner.network.weight != before).all()


def test_a_view_that_would_fail_in_training_fails_in_the_trial():
    with pytest.raises(clrl.ConfigError, match=r"agent.encoder: .*Use .reshape"):
        build(toy(env=IMAGE, settings={"encoder": f"{__name__}:Viewing"}))


def test_a_users_network_makes_several_choices_with_public_names(out, monkeypatch):
    task = {"env": register(Echo, actions=MultiDiscrete([2, 3])), "max_episode_steps": 5, "low": 0}
    config = toy(methods=["ewc"], settings={"network": f"{__name__}:Choices"}, sequence={"tasks": [task]})
    assert clrl.train(config, out()).status == "complete"
    monkeypatch.setattr(Choices, "order", -1)
    with pytest.raises(clrl.ConfigError, match=r"must have the sizes \[2, 3\], not \[3, 2\]"):
        build(config)


class FrozenPatches(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Conv2d(space.shape[0], 4, 10, 10).requires_grad_(False), nn.ReLU())


class Bump(nn.Module):
    def forward(self, inputs):
        return 1 / (1 + inputs**4)


PATCHES = {"env": {"image": [1, 26, 23]}, "settings": {"encoder": f"{__name__}:FrozenPatches"}}


def test_a_users_encoder_that_leaves_pixels_unread_says_so():
    (warning,) = build(toy(**PATCHES)).warnings
    assert "never reads the last 6 rows and 3 columns" in warning


@pytest.mark.parametrize("name", ["dmc", "repr", "gdumb"])
def test_a_frozen_encoder_stays_as_it_was_in_a_deployed_network(name, out):
    config = toy(methods=[name], **PATCHES)
    frozen, deployed = build(config).learner.frozen, clrl.train(config, out()).network()
    assert len(frozen) == 2 and all(torch.equal(deployed.get_parameter(key), frozen[key]) for key in frozen)


def test_a_bump_is_dormant_only_in_its_tails():
    learner = build(toy(settings={"activation_fn": f"{__name__}:Bump"})).learner
    learner.network.units()[0].biases[0].data[:4] = 50
    figures = probe(learner, np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32), 0)
    assert figures[f"plasticity/dormant/{learner.network.units()[0].name}"] == 4 / 16


class Pretrained(nn.Sequential):
    def __init__(self, space, width=5, frozen=True):
        super().__init__(nn.Linear(space.shape[0], width), nn.BatchNorm1d(width, affine=False))
        self.requires_grad_(not frozen)


@pytest.mark.parametrize("frozen", [True, False])
def test_an_encoder_takes_arguments_and_a_frozen_one_keeps_its_statistics(frozen):
    settings = {"encoder": f"{__name__}:Pretrained", "encoder_kwargs": {"width": 7, "frozen": frozen}}
    learner = build(toy("dqn", settings=settings)).learner
    nudge(learner)
    means = learner.network.towers["trunk"].encoder.module[1].running_mean
    assert len(means) == 7 and means.any() != frozen


class Flattening(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.dense = nn.Linear(int(np.prod(space.shape)), 8)

    def forward(self, images):
        return self.dense(images.view(len(images), -1))


def test_an_encoder_may_take_a_view_of_standardised_frames():
    settings = {"encoder": f"{__name__}:Flattening", "normalize_observations": True}
    learner = build(toy(env=IMAGE, settings=settings)).learner
    assert learner.infer(random_states(learner, 3), 0).outputs["value"].raw.shape == (3, 1)
