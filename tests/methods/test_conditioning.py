"""The plasticity methods that reset no units."""

import pytest
import torch

import clrl
from clrl.common.seeding import stream
from tests.helpers import build, nudge, random_experience, random_states, scramble, toy


def outputs(learner, states):
    return [output.raw for task in (0, 1) for output in learner.infer(states, task).outputs.values()]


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


@pytest.mark.parametrize(("rounds", "loss"), [(10, -0.02), (10, 1e-9), (9, -0.02)])
def test_c_chain_weighs_a_discrete_policy_as_its_authors_do(rounds, loss):
    learner = build(toy("ppo", {"c_chain": {"states": 1}}, settings={"learning_rate": 0.05})).learner
    method, seen = learner.methods["c_chain"], random_experience(learner, 9)
    method.observe(seen)
    for _ in range(rounds):
        method.round_end()
    state = torch.from_numpy(seen.observations[-1:])
    before = learner.infer(state, 0).outputs["policy"].raw
    nudge(learner)
    now = learner.network(state, 0).outputs["policy"].raw
    cross_entropy = -(before.softmax(1) * now.log_softmax(1)).sum()
    weight = max(10_000 * abs(loss) / cross_entropy.item(), 1) if rounds == 10 else 1
    learner.metrics.record("loss/policy", torch.tensor(loss))
    ours, expected = (learner.gradient_of(each) for each in (method.loss(), weight * cross_entropy))
    assert (ours - expected).norm() < 1e-3 * expected.norm()


def test_c_chain_acts_under_ppo_with_one_epoch(out):
    run = clrl.train(toy(methods=["c_chain"], steps=320, settings={"n_epochs": 1, "batch_size": 8}), out())
    assert run.scalars.query("tag == 'loss/c_chain'")["value"].min() > 1e-5


def test_l2_init_pulls_to_the_initial_weights():
    learner = build(toy("ppo", {"l2_init": {"strength": 2}})).learner
    initial = learner.parameters.values.clone()
    scramble(learner)
    learner.methods["l2_init"].penalize(gradient := torch.zeros_like(initial))
    torch.testing.assert_close(gradient, 2 * (learner.parameters.values - initial))
