import numpy as np
import pytest
import torch

import clrl
from clrl.common.seeding import stream
from clrl.learning.method import Step
from tests.helpers import build, nudge, random_experience, random_states, scramble, toy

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
    settings = {"replacement_rate": 0.025, "maturity": 2, "decay": 0.9}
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
    methods = {"ewc": {}, "continual_backprop": {"replacement_rate": 1, "maturity": 0, "protect": 0.25}}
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
        learner._step, learner.updates = Step([(0, prediction)]), update + 1
        learner.apply(method.after_step(learner._step))
    assert (weight != before).any(1).nonzero().ravel().tolist() == list(range(4 - batches))


def test_shrink_and_perturb_mixes_in_a_fresh_initialisation():
    methods = {"shrink_perturb": {"shrink": 0.6, "perturb": 0.3, "every": 2}}
    learner = build(toy("ppo", methods, tasks=1, settings={"learning_rate": 0})).learner
    scramble(learner)
    before = learner.parameters.values.clone()
    nudge(learner)
    assert torch.equal(learner.parameters.values, before)
    nudge(learner)
    fresh = learner.fresh_network(stream(0, "method", "shrink_perturb"))
    for ours, new in zip(learner.network.parameters(), fresh.parameters(), strict=True):
        torch.testing.assert_close(ours, 0.6 * learner.parameters.view(before, ours) + 0.3 * new)


def test_a_reset_survives_a_shrink_in_the_same_update_and_renews_the_units_age():
    methods = {"redo": {"every": 1, "tau": 0}, "shrink_perturb": {"every": 1}, "continual_backprop": {}}
    learner = build(toy("dqn", methods)).learner
    first, second = learner.network.hidden_layers()
    first.bias.data[3] = -100
    nudge(learner)
    assert first.bias[3] == 0 and not second.weight[:, 3].any()
    assert learner.methods["continual_backprop"].ages[first.name].tolist() == [1, 1, 1, 0] + [1] * 12


def test_a_unit_that_cannot_be_redrawn_is_not_cut_off():
    learner = build(toy("dqn", {"continual_backprop": {"replacement_rate": 1, "maturity": 0}})).learner
    method, frozen = learner.methods["continual_backprop"], learner.network.hidden_layers()[0]
    method.mobility = lambda: 1 - learner.parameters.mask(frozen.parameters())
    nudge(learner)
    assert method.replaced == {"trunk.dense1": 0, "trunk.dense2": 16}


def test_parseval_adds_the_gradient_of_its_penalty_in_actor_and_critic():
    def gradient(strength):
        learner = build(toy("ppo", {"parseval": {"strength": strength}}, settings={"max_grad_norm": None})).learner
        scramble(learner)
        weights = [layer.weight.detach().clone() for layer in learner.network.hidden_layers()]
        nudge(learner)
        return weights, [layer.weight.grad for layer in learner.network.hidden_layers()]

    (weights, plain), (_, penalised) = gradient(0), gradient(1e-3)
    assert len(weights) == 4
    for w, without, with_it in zip(weights, plain, penalised, strict=True):
        torch.testing.assert_close(with_it - without, 1e-3 * (64 / 16) ** 2 * 4 * (w @ w.T @ w - 2 * w))


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_projection_restores_each_layers_norm_and_leaves_the_outputs_alone(agent):
    settings = {"learning_rate": 0, "task_identity": "input"}
    for learner in build(toy(agent, {"normalize_project": {"every": 2}}, settings=settings)).agent.learners:
        layers, states = learner.network.hidden_layers(), random_states(learner, 6)
        first = [layer.weight.norm().item() for layer in layers]
        scramble(learner, 1)
        before = outputs(learner, states)
        for has_projected in (False, True):
            nudge(learner)
            assert ([layer.weight.norm().item() for layer in layers] == pytest.approx(first)) == has_projected
        torch.testing.assert_close(outputs(learner, states), before, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("agent", "share"), [("dqn", 0.01), ("ppo", 0.05)])
def test_c_chain_scales_the_change_since_the_last_update_to_a_share_of_the_agents_loss(agent, share):
    learner = build(toy(agent, {"c_chain": {"states": 1}}, settings={"learning_rate": 0.05})).learner
    method, seen, acting = learner.methods["c_chain"], random_experience(learner, 9), learner.blueprint.outputs[0]
    method.observe(seen)
    state, losses, churns = torch.from_numpy(seen.observations[-1:]), [-3.0, 1.0], []
    raws = [learner.infer(state, 0).outputs[acting].raw]
    nudge(learner)
    for loss in losses:
        raws.append(learner.infer(state, 0).outputs[acting].raw)
        before, now = raws[-2:]
        kl = (before.softmax(1) * (before.log_softmax(1) - now.log_softmax(1))).sum()
        churns.append(float((now - before).square().mean() if agent == "dqn" else kl))
        learner.metrics.record("loss/agent", torch.tensor(loss))
        learner.metrics.take_means()
        nudge(learner, seed=len(raws))
    expected = share * (0.999 * 3 + 1) / (0.999 * churns[0] + churns[1]) * churns[1]
    assert learner.metrics.take_means()["loss/c_chain"] == pytest.approx(expected, rel=2e-3)


def test_c_chain_acts_under_ppo_with_one_epoch(out):
    run = clrl.train(toy(methods=["c_chain"], steps=320, settings={"n_epochs": 1, "batch_size": 8}), out())
    assert run.scalars.query("tag == 'loss/c_chain'")["value"].min() > 1e-5
