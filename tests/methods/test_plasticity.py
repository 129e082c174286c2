import numpy as np
import pytest
import torch

import clrl
from clrl.evaluation.probes import probe
from clrl.learning.method import Step, Visit
from tests.helpers import build, nudge, random_states, scramble, toy

CNN = {"env": {"image": [2, 40, 40]}, "settings": {"encoder": "nature_cnn", "task_gains": True}}


def outputs(learner, states):
    return [output.raw for task in (0, 1) for output in learner.infer(states, task).outputs.values()]


@pytest.mark.parametrize("network", [{}, CNN, {"env": {"image": [2, 9, 9]}}], ids=["dense", "nature", "flatten"])
def test_a_replaced_unit_adds_nothing_to_any_output(network):
    learner = build(toy("ppo", ["continual_backprop"], **network)).learner
    scramble(learner, 0.05)
    method, states = learner.methods["continual_backprop"], random_states(learner, 6)
    old = {name: units.weight.clone() for name, units in method.layers.items()}
    learner.apply(method.reset({name: np.array([1, 3]) for name in method.layers}))
    before = outputs(learner, states)
    for name, units in method.layers.items():
        assert not torch.equal(units.weight[1], old[name][1]) and units.weight[1].any()
        assert all(bias[1] == 0 for bias in units.biases) and all(gain[1] == 1 for gain in units.gains)
        units.biases[0].data[[1, 3]] = 100
    for was, now in zip(before, outputs(learner, states), strict=True):
        assert torch.equal(was, now)
    next(iter(method.layers.values())).biases[0].data[2] = 100
    assert not torch.equal(before[0], outputs(learner, states)[0])


def test_continual_backprop_follows_its_definition_in_actor_and_critic():
    settings = {"replacement_rate": 0.025, "maturity": 2, "decay": 0.9, "max_utility": None}
    learner = build(toy("ppo", {"continual_backprop": settings}, settings={"activation_fn": "tanh"})).learner
    scramble(learner)
    method, towers = learner.methods["continual_backprop"], learner.network.towers
    readers = {
        "actor.dense1": towers["actor"].layers[1].weight,
        "actor.dense2": towers["actor"].heads["policy"][0].weight,
        "critic.dense1": towers["critic"].layers[1].weight,
        "critic.dense2": towers["critic"].heads["value"][0].weight,
    }
    utility = dict.fromkeys(readers, 0)
    # Units mature at the third update, and 0.4 replacements are owed for each from then on.
    for update in range(1, 6):
        prediction = learner.infer(random_states(learner, 16, update), 0)
        for name, reader in readers.items():
            contribution = prediction.activations[name].abs().mean(0) * reader.detach().abs().sum(0)
            utility[name] = 0.9 * utility[name] + 0.1 * contribution
        assert bool(method.after_step(Step([(0, prediction)]))) == (update == 5)
    for name, expected in utility.items():
        assert method.ages[name].tolist() == [0 if unit == expected.argmin() else 5 for unit in range(16)]
        torch.testing.assert_close(method.utilities[name], expected * (expected > expected.min()))
        assert method.owed[name] == pytest.approx(0.2)


def feed(learner, states, updates):
    """Updates that see these states and move no weight."""
    for _ in range(updates):
        learner.minimize(states, 0, lambda outputs: 0 * sum(output.raw.sum() for output in outputs.values()))


@pytest.mark.parametrize("activation", ["relu", "tanh", "crelu"])
@pytest.mark.parametrize("fold_mean", [False, True])
def test_the_next_bias_takes_over_a_replaced_units_mean_contribution(fold_mean, activation):
    settings = {"replacement_rate": 0.25, "maturity": 3, "max_utility": None, "fold_mean": fold_mean}
    agent = {"net_arch": [16], "activation_fn": activation}
    learner = build(toy("ppo", {"continual_backprop": settings}, settings=agent)).learner
    scramble(learner)
    states = random_states(learner, 32)
    before = outputs(learner, states)
    feed(learner, states, 4)
    assert learner.methods["continual_backprop"].replaced == {"actor.dense1": 4, "critic.dense1": 4}
    for was, now in zip(before, outputs(learner, states), strict=True):
        assert not torch.allclose(was, now, atol=1e-2)
        assert torch.allclose(was.mean(0), now.mean(0), atol=1e-5) == fold_mean


def test_a_constant_channel_is_replaced_without_changing_any_output():
    learner = build(toy("dqn", {"continual_backprop": {}}, env=CNN["env"], settings={"encoder": "nature_cnn"})).learner
    scramble(learner, 0.05)
    method, states = learner.methods["continual_backprop"], random_states(learner, 3)
    for units in method.layers.values():
        units.weight.data[1], units.biases[0].data[1] = 0, 2
    before = outputs(learner, states)
    means = {name: torch.full((units.size,), 2.0) for name, units in method.layers.items()}
    learner.apply(method.reset({name: np.array([1]) for name in method.layers}, means))
    torch.testing.assert_close(outputs(learner, states), before, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("max_utility", "replaced"), [(None, 16), (0.5, 2)])
def test_a_unit_that_is_of_use_is_spared(max_utility, replaced):
    settings = {"replacement_rate": 1, "maturity": 0, "max_utility": max_utility}
    learner = build(toy("dqn", {"continual_backprop": settings}, settings={"net_arch": [16]})).learner
    (units,) = learner.network.units()
    units.weight.data[:], units.consumers[0].data[:] = 0, 1
    # The mean is 0.9.
    units.biases[0].data[:] = torch.tensor([0, 0.44, 0.46, 1.5] + [1.0] * 12)
    feed(learner, random_states(learner, 4), 1)
    assert units.weight.any(1).tolist() == [True] * replaced + [False] * (16 - replaced)


@pytest.mark.parametrize("agent", ["ppo", "sac"])
@pytest.mark.parametrize("only", ["actor", "critic"])
def test_only_the_chosen_network_is_renewed(only, agent):
    settings = {"replacement_rate": 1, "maturity": 0, "max_utility": None, "only": only}
    learners = build(toy(agent, {"continual_backprop": settings}, settings={"learning_rate": 0})).agent.learners
    for learner in learners:
        before = {units.name: units.weight.clone() for units in learner.network.units()}
        nudge(learner)
        for units in learner.network.units():
            is_critic = learner.name == "critic" or units.name.startswith("critic")
            assert torch.equal(units.weight, before[units.name]) == (is_critic != (only == "critic"))


@pytest.mark.parametrize(("agent", "env"), [("dqn", None), ("ppo", CNN["env"])])
def test_only_is_refused_where_one_trunk_serves_all(agent, env):
    with pytest.raises(clrl.ConfigError, match=r"continual_backprop: only: the layer trunk.*share_features_extractor"):
        build(toy(agent, {"continual_backprop": {"only": "critic"}}, env=env))


@pytest.mark.parametrize(("settings", "moments"), [({"moments": "keep"}, "keep"), ({}, "zero")])
def test_redo_zeroes_adams_moments_unless_told_to_keep_them_and_spares_the_target(settings, moments):
    experiment = build(toy("dqn", {"redo": settings}))
    learner, target = experiment.learner, experiment.agent.target.parameters.digest()
    nudge(learner)
    before = {key: learner.optimizer.state_dict()[key].clone() for key in ("mean", "square")}
    learner.apply(edits := learner.methods["redo"].reset({"trunk.dense1": np.arange(4)}))
    indices = torch.cat([edit.indices for edit in edits])
    for key, held in before.items():
        assert held[indices].any()
        held[indices] *= moments == "keep"
        assert torch.equal(learner.optimizer.state_dict()[key], held)
    assert experiment.agent.target.parameters.digest() == target


def test_a_new_units_first_steps_are_of_normal_size():
    learner = build(
        toy("dqn", {"continual_backprop": {"replacement_rate": 0}}, settings={"learning_rate": 1e-3})
    ).learner
    for seed in range(400):
        nudge(learner, seed=seed)
    method = learner.methods["continual_backprop"]
    learner.apply(edits := method.reset({"trunk.dense1": np.arange(4)}))
    indices, largest = torch.cat([edit.indices for edit in edits]), 0
    for seed in range(20):
        before = learner.parameters.values[indices]
        nudge(learner, seed=seed)
        largest = max(largest, (learner.parameters.values[indices] - before).abs().max().item())
    assert 0 < largest < 2e-3


def test_resets_reach_the_target_network_but_not_a_teacher():
    experiment = build(toy("dqn", ["continual_backprop"]))
    learner, teacher = experiment.learner, experiment.learner.copy()
    frozen = teacher.parameters.digest()
    learner.apply(learner.methods["continual_backprop"].reset({"trunk.dense2": np.array([0])}))
    assert experiment.agent.target.parameters.digest() == learner.parameters.digest() != frozen
    assert teacher.parameters.digest() == frozen


def test_units_that_another_method_finds_important_are_spared():
    methods = {
        "ewc": {},
        "continual_backprop": {"replacement_rate": 1, "maturity": 0, "max_utility": None, "protect": 0.25},
    }
    learner = build(toy("dqn", methods)).learner
    method, importance = learner.methods["continual_backprop"], torch.zeros_like(learner.parameters.values)
    learner.parameters.view(importance, method.layers["trunk.dense1"].weight)[:] = torch.arange(16.0)[:, None]
    learner.methods["ewc"].add_anchor(importance)
    nudge(learner)
    assert method.ages["trunk.dense1"].tolist() == [0] * 12 + [1] * 4


@pytest.mark.parametrize("count_rehearsed", [False, True])
def test_redo_resets_exactly_the_dormant_units(count_rehearsed):
    learner = build(toy("dqn", {"redo": {"tau": 0.1, "every": 1, "count_rehearsed": count_rehearsed}})).learner
    method, (own, rehearsed) = learner.methods["redo"], (learner.infer(learner.blank(), 0) for _ in range(2))
    # The layer's mean is 0.821, so the threshold is 0.0821.
    own.activations = {"trunk.dense1": torch.tensor([[0.0, 0.05, 0.09] + [1.0] * 13])}
    rehearsed.activations = {"trunk.dense1": torch.tensor([[1.0] + [0.0] * 15])}
    weight = method.layers["trunk.dense1"].weight
    before = weight.clone()
    learner.apply(method.after_step(Step([(0, own)], [(1, rehearsed)])))
    assert (weight != before).any(1).nonzero().ravel().tolist() == ([1] if count_rehearsed else [0, 1])


@pytest.mark.parametrize(("states", "batches"), [(1, 1), (16, 1), (17, 2), (48, 3)])
def test_redo_judges_units_on_enough_of_the_latest_batches(states, batches):
    learner = build(toy("dqn", {"redo": {"every": 4, "states": states}})).learner
    method, weight = learner.methods["redo"], learner.network.hidden_layers()[0].weight
    before = weight.clone()
    # Of the first four units, each fires in one batch only.
    for update in range(4):
        prediction = learner.infer(random_states(learner, 16), 0)
        prediction.activations = {"trunk.dense1": torch.cat((torch.eye(4)[update], torch.ones(12))).expand(16, -1)}
        learner.step, learner.updates = Step([(0, prediction)]), update + 1
        learner.apply(method.after_step(learner.step))
    assert (weight != before).any(1).nonzero().ravel().tolist() == list(range(4 - batches))


@pytest.mark.parametrize(("activation", "bias"), [("tanh", 50), ("tanh", -50), ("elu", -50), ("sigmoid", 50)])
def test_redo_resets_the_saturated_units_that_the_probe_counts_and_keeps_the_outputs(activation, bias):
    agent = {"net_arch": [16], "activation_fn": activation}
    learner = build(toy("dqn", {"redo": {"every": 2}}, settings=agent)).learner
    (units,), states = learner.network.units(), random_states(learner, 256)
    units.biases[0].data[:12] = bias
    before = outputs(learner, states)
    assert probe(learner, states.numpy(), 0)["plasticity/dormant/trunk.dense1"] == 0.75
    feed(learner, states, 2)
    assert learner.methods["redo"].replaced == {"trunk.dense1": 12}
    assert probe(learner, states.numpy(), 0)["plasticity/dormant/trunk.dense1"] == 0
    torch.testing.assert_close(outputs(learner, states), before)


@pytest.mark.parametrize(("before", "first"), [(207, 125), (7, 118)], ids=["after a look", "after none"])
def test_redo_looks_sooner_at_the_start_of_each_visit(before, first):
    learner = build(toy("dqn", {"redo": {}})).learner
    method, prediction = learner.methods["redo"], learner.infer(random_states(learner, 256), 0)
    prediction.activations["trunk.dense1"][:, 0] = 0
    learner.step, learner.updates = Step([(0, prediction)]), before
    method.task_start(Visit(0, 1, is_last=False))
    due = []
    for update in range(1, 3100):
        learner.updates += 1
        due += [update] if method.after_step(learner.step) else []
    assert due == [first + later for later in (0, 125, 375, 875, 1875, 2875)]


def test_a_reset_survives_a_shrink_in_the_same_update_and_renews_the_units_age():
    methods = {
        "redo": {"every": 1, "tau": 0, "unresponsive": False},
        "shrink_perturb": {"every": 1},
        "continual_backprop": {},
    }
    learner = build(toy("dqn", methods)).learner
    first, second = learner.network.hidden_layers()
    first.bias.data[3] = -100
    nudge(learner)
    assert first.bias[3] == 0 and not second.weight[:, 3].any()
    assert learner.methods["continual_backprop"].ages[first.name].tolist() == [1, 1, 1, 0] + [1] * 12


def test_a_unit_that_cannot_be_redrawn_is_not_cut_off():
    learner = build(
        toy("dqn", {"continual_backprop": {"replacement_rate": 1, "maturity": 0, "max_utility": None}})
    ).learner
    method, frozen = learner.methods["continual_backprop"], learner.network.hidden_layers()[0]
    method.mobility = lambda: 1 - learner.parameters.mask(frozen.parameters())
    nudge(learner)
    assert method.replaced == {"trunk.dense1": 0, "trunk.dense2": 16}
