import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import clrl
from clrl.learning.method import Visit
from clrl.methods.structure.hat import compensation
from clrl.methods.structure.vcl import gaussian_kl
from tests.helpers import IMAGE, build, nudge, random_experience, random_states, scramble, toy
from tests.methods.cases import slow_but

pytestmark = pytest.mark.usefixtures("no_pictures")


def outputs_at(run, config, segment, task):
    learner = build(config).learner
    learner.network.load_state_dict(load_file(run.path / "weights" / f"segment-{segment:03d}.safetensors"))
    return torch.cat([output.raw for output in learner.infer(random_states(learner, 8), task).outputs.values()], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"), [("ppo", {"continuous": True}), ("dqn", {}), ("ppo", IMAGE)], ids=["ppo", "dqn", "cnn"]
)
@pytest.mark.parametrize(
    "methods",
    [["separate"], ["progressive"], ["packnet"], ["packnet", "continual_backprop"], ["separate", "lwf"]],
    ids="+".join,
)
def test_a_finished_tasks_outputs_never_change_by_a_bit(methods, agent, env, out):
    settings = {"weight_decay": 0.01, "normalize_observations": env != IMAGE, "layer_norm": agent == "dqn"}
    config = toy(agent, methods, tasks=3, env=env, settings=settings)
    run = clrl.train(config, out())
    for task in (0, 1):
        learned = outputs_at(run, config, task + 1, task)
        assert not torch.equal(outputs_at(run, config, task, task), learned)
        assert torch.equal(outputs_at(run, config, 3, task), learned)
    assert run.metrics["backward_transfer"] == 0
    used = run.scalars.query("tag == 'capacity/in_use'")["value"].tolist()
    assert used == sorted(used) and used[0] < 0.5 and used[-1] == 1


@pytest.mark.parametrize(
    ("name", "trains"), slow_but([("separate", True), ("hat", True), ("progressive", False), ("packnet", False)], 0, 3)
)
def test_a_returning_task_trains_again_only_where_that_harms_no_other(name, trains, out):
    config = toy(
        "ppo", [name], sequence={"cycles": 2, "shuffle": True}, settings={"normalize_observations": True}, seed=3
    )
    run = clrl.train(config, out())
    (returning,), other = run.results["order"][2], 1 - run.results["order"][2][0]
    assert torch.equal(*(outputs_at(run, config, segment, returning) for segment in (2, 3))) != trains
    torch.testing.assert_close(
        *(outputs_at(run, config, segment, other) for segment in (2, 3)), atol=0.02 * (name == "hat"), rtol=0
    )


def test_growth_is_counted_in_the_model_size(out):
    sizes = [cost["parameters"] for cost in clrl.train(toy("dqn", ["progressive"], tasks=3), out()).results["costs"]]
    column, lateral = 5 * 16 + 17 * 16 + 17 * 3, 16 * 16 + 16 * 3
    assert np.diff([0, *sizes]).tolist() == [column, column + lateral + 19, column + 2 * lateral + 19]


def test_a_progressive_column_reads_the_earlier_one_sideways():
    learner = build(toy("dqn", ["progressive"])).learner
    scramble(learner)
    network, states = learner.network, random_states(learner, 4)
    old = network.columns[0](states, 0).activations
    (first, second), head = network.columns[1].hidden_layers(), network.columns[1].towers["trunk"].heads["q"][0]
    linear = lambda layer, inputs: F.linear(inputs, layer.weight, layer.bias)  # noqa: E731
    hidden = linear(second, linear(first, states).relu()) + linear(network.laterals[1][0], old["task0.trunk.dense1"])
    expected = linear(head, hidden.relu()) + linear(network.laterals[1][1], old["task0.trunk.dense2"])
    torch.testing.assert_close(network(states, 1).outputs["q"].raw, expected)


def test_packnet_keeps_the_largest_weights_and_prunes_within_the_budget():
    learner = build(toy("dqn", {"packnet": {"prune": 0.75, "retrain": 0.5}})).learner
    weight, method = learner.network.hidden_layers()[1].weight, learner.methods["packnet"]
    before = weight.detach().clone()
    learner.start_visit(Visit(0, 32, is_last=False))
    method.observe(random_experience(learner, 15))
    assert torch.equal(weight, before)
    method.observe(random_experience(learner, 1))
    kept = before.abs() > before.abs().quantile(0.75)
    assert torch.equal(weight, before * kept)
    nudge(learner)
    assert not weight[~kept].any() and not torch.equal(weight, before * kept)


def test_xdg_silences_a_fixed_share_of_units_for_each_task():
    learner = build(toy("dqn", {"xdg": {"gated": 0.75}}, settings={"activation_fn": "tanh"})).learner
    active = [learner.infer(random_states(learner, 9), task).activations["trunk.dense1"].any(0) for task in (0, 1, 0)]
    assert active[0].sum() == 4 and torch.equal(active[0], active[2]) and not torch.equal(active[0], active[1])


def test_hat_scales_each_step_by_the_claims_on_its_two_units():
    learner = build(toy("dqn", {"hat": {"sparsity": 2}})).learner
    network, method = learner.network, learner.methods["hat"]
    learner.end_visit(Visit(0, 8, is_last=False))
    learner.start_visit(Visit(1, 8, is_last=True))
    below, above = (embedding.detach().sigmoid() for embedding in network.embeddings(0))
    claimed, gates = torch.cat((below, above)), torch.cat(network.embeddings(1)).sigmoid()
    torch.testing.assert_close(method.loss(), 2 * (gates * (1 - claimed)).sum() / (1 - claimed).sum())
    weight = network.hidden_layers()[1].weight
    before = weight.detach().clone()
    nudge(learner, 1, scale=100)
    # Adam's first step is the learning rate wherever the gradient is not tiny.
    moved = weight.grad.abs() > 1e-5
    expected = 3e-3 * (1 - torch.minimum(above[:, None], below[None]))
    assert moved.sum() > 20
    torch.testing.assert_close((weight - before).abs()[moved], expected[moved], atol=1e-5, rtol=0)


def test_hats_compensation_turns_a_sharp_gates_gradient_into_a_plain_sigmoids():
    embedding = torch.linspace(-1, 1, 9, dtype=torch.float64).requires_grad_()
    (sharp,) = torch.autograd.grad((7 * embedding).sigmoid().sum(), embedding)
    (plain,) = torch.autograd.grad(embedding.sigmoid().sum(), embedding)
    torch.testing.assert_close(sharp * compensation(embedding, torch.tensor(7.0), 400), 400 * plain)


def test_hats_embeddings_do_not_shrink_the_weights_gradient_through_the_clip():
    def gradients(limit):
        learner = build(toy("dqn", ["hat"], settings={"max_grad_norm": limit})).learner
        learner.start_visit(Visit(0, 8, is_last=False))
        nudge(learner)
        gates = learner.parameters.mask(learner.network.embeddings(0)).bool()
        return learner.parameters.gradient[~gates], learner.parameters.gradient[gates]

    (weights, embeddings), (clipped_weights, clipped_embeddings) = gradients(None), gradients(0.01)
    assert embeddings.norm() > weights.norm() > 0.01
    torch.testing.assert_close(clipped_weights, 0.01 * weights / weights.norm())
    assert torch.equal(clipped_embeddings, embeddings)


@pytest.mark.parametrize("covers", ["weights", "all"])
def test_vcl_can_cover_biases_and_norms(covers):
    methods = {"vcl": {"covers": covers, "divide_by_steps": True}}
    learner = build(toy("dqn", methods, env=IMAGE, settings={"layer_norm": True})).learner
    method, layer = learner.methods["vcl"], learner.network.hidden_layers()[0]
    nudge(learner)
    learner.end_visit(Visit(0, 8, is_last=False))
    learner.start_visit(Visit(1, 50, is_last=True))
    layer.bias.data[0] += 0.1
    variance = (2 * layer.bias_log_std[0]).exp().item() if covers == "all" else np.inf
    assert method.loss().item() == pytest.approx(0.1**2 / (2 * variance) / 50, rel=1e-4)
    gain = layer.norm.weight.detach().clone()
    nudge(learner, 1)
    assert (gain != 1).any() and torch.equal(layer.norm.weight, gain) == (covers == "all")
    # At its prior the KL is flat in the spread, so this gradient can only have come through a draw.
    assert covers == "weights" or layer.bias_log_std.grad.abs().max() > 1e-6


def test_vcl_holds_the_posterior_to_the_last_tasks():
    learner = build(toy("dqn", {"vcl": {"strength": 2, "covers": "weights", "divide_by_steps": True}})).learner
    layers, normal = learner.network.hidden_layers(), torch.distributions.Normal
    learner.end_visit(Visit(0, 8, is_last=False))
    priors = [normal(layer.weight.detach().clone(), layer.log_std.detach().exp()) for layer in layers]
    learner.start_visit(Visit(1, 50, is_last=True))
    scramble(learner, 0.01)
    pairs = zip(layers, priors, strict=True)
    kl = sum(torch.distributions.kl_divergence(normal(each.weight, each.log_std.exp()), p).sum() for each, p in pairs)
    torch.testing.assert_close(learner.methods["vcl"].loss(), 2 * kl / 50)
    assert gaussian_kl(*torch.tensor([1.0, 0, 0, 0])).item() == 0.5
    states = random_states(learner, 4)
    assert not torch.equal(learner.network(states, 1).outputs["q"].raw, learner.infer(states, 1).outputs["q"].raw)


def test_vcl_follows_continual_world_by_default():
    learner, normal = build(toy("ppo", ["vcl"])).learner, torch.distributions.Normal
    method, (actor, _) = learner.methods["vcl"], learner.network.towers.values()
    spreads = {name: each for name, each in learner.network.named_parameters() if name.endswith("log_std")}
    assert len(spreads) == 2 * (2 + 2) and not any("critic" in name for name in spreads)
    assert all(torch.allclose(each.exp(), torch.tensor(0.05)) for each in spreads.values())
    learner.start_visit(Visit(0, 8, is_last=False))
    assert method.loss() == 0, "the first task has no KL"
    learner.end_visit(Visit(0, 8, is_last=False))
    pairs = [pair for each in actor.layers for pair in ((each.weight, each.log_std), (each.bias, each.bias_log_std))]
    priors = [normal(mean.detach().clone(), 0.05) for mean, _ in pairs]
    learner.start_visit(Visit(1, 50, is_last=True))
    scramble(learner, 0.01)
    posteriors = (normal(mean, log_std.exp()) for mean, log_std in pairs)
    kl = sum(torch.distributions.kl_divergence(*both).sum() for both in zip(posteriors, priors, strict=True))
    torch.testing.assert_close(method.loss(), kl, rtol=1e-4, atol=0)


@pytest.mark.parametrize(("acts_with", "distinct"), [("draw", 3), ("mean", 1)])
def test_vcl_draws_weights_for_each_round_of_acting_and_evaluates_the_means(acts_with, distinct):
    learner = build(toy("dqn", {"vcl": {"acts_with": acts_with}})).learner
    method, states, seen = learner.methods["vcl"], random_states(learner, 4), set()
    for _ in range(2):
        for hook in (method.round_start, lambda: method.observe(None)):
            hook()
            seen.add(learner.infer(states, 0).outputs["q"].numpy().tobytes())
    assert len(seen) == distinct


@pytest.mark.parametrize(
    "name", ["separate", "progressive", "packnet", "hat", "xdg", "vcl", "pathnet", "den", "progress_compress"]
)
def test_a_network_declares_all_that_belongs_to_a_task(name):
    """Whatever one more task adds to the state must be listed as that task's, and nothing else."""
    settings = {"task_gains": True, "normalize_observations": True}
    fewer, more = (build(toy("ppo", [name], tasks=n, settings=settings)).learner.network for n in (2, 3))
    old = fewer.state_dict()
    added = {
        (key, 2 if key in old else None)
        for key, values in more.state_dict().items()
        if key not in old or values.shape != old[key].shape
    }
    assert set(more.task_parts(2)) == added and len(more.task_parts(1)) == len(added)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (toy("ppo", {"packnet": {"prune": 0.1}}, tasks=4), "no weights left for task 4 of 4"),
        (toy("ppo", {"xdg": {"gated": 0.99}}), "leaves none of the 16 units"),
        (toy("ppo", ["hat", "packnet"]), "only one"),
        (toy("ppo", ["separate"], sequence={"hide_identity": True}), "needs the task's identity"),
        (toy("ppo", ["hat"], settings={"layer_norm": True}), "layer_norm"),
    ],
)
def test_what_cannot_work_is_refused_at_load_time(config, message):
    with pytest.raises(clrl.ConfigError, match=message):
        build(config)


def test_hat_says_when_no_unit_is_left():
    learner = build(toy("dqn", ["hat"])).learner
    for embedding in learner.network.embeddings(0):
        embedding.data.fill_(6)
    learner.end_visit(Visit(0, 8, is_last=False))
    with pytest.raises(clrl.RunError, match="no free unit"):
        learner.start_visit(Visit(1, 8, is_last=True))
