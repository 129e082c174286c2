import numpy as np
import pytest
import torch

import clrl
from clrl.learning.method import Edit, Visit
from clrl.learning.per_sample import gradient_kernels
from clrl.methods.parts.fisher import diagonal_fisher
from tests.helpers import IMAGE, build, nudge, random_experience, random_states, scramble, toy


class Scripted(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = torch.jit.script(torch.nn.Linear(space.shape[0], 6))

    def forward(self, observations):
        return self.layer(observations).tanh()


NETWORKS = {
    "scripted": toy("ppo", settings={"encoder": f"{__name__}:Scripted"}),
    "categorical": toy("ppo", settings={"task_identity": "input"}),
    "gaussian": toy("ppo", env={"continuous": True}),
    "q-gains-norm": toy("dqn", settings={"task_gains": True, "layer_norm": True}),
    "convolutions": toy("ppo", env={"image": [2, 28, 28]}, settings={"encoder": "small_cnn"}),
    "masked": toy("dqn", ["packnet"], env=IMAGE),
}


def distribution(learner, state):
    """The policy at one state, by torch's own classes, and the value if there is one."""
    outputs = learner.network(state[None], 1).outputs
    raw = next(iter(outputs.values())).raw[0]
    if learner.blueprint.actions[1].shape:
        return torch.distributions.Independent(torch.distributions.Normal(raw[:3], raw[3:].exp()), 1), outputs
    return torch.distributions.Categorical(logits=raw), outputs


def exact_by_loop(learner, state):
    policy, outputs = distribution(learner, state)
    squared = lambda scalar: learner.gradient_of(scalar).square()  # noqa: E731
    if isinstance(policy, torch.distributions.Categorical):
        total = sum(p.item() * squared(log_p) for p, log_p in zip(policy.probs, policy.logits, strict=True))
    else:
        pairs = zip(policy.mean, policy.stddev, strict=True)
        total = sum(squared(mean) / std.item() ** 2 + 2 * squared(std.log()) for mean, std in pairs)
    return total + (
        0.5 * squared(outputs["value"].raw.sum()) if "value" in outputs else sum(map(squared, outputs["q"].raw[0]))
    )


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("variant", ["exact", "sample", "empirical"])
def test_the_fisher_equals_a_per_sample_loop_at_any_batch_size(variant, network):
    learner = build(NETWORKS[network]).learner
    scramble(learner, 0.1)
    states = random_states(learner, 7)
    policy = next(iter(learner.infer(states, 1).outputs.values()))
    rng = np.random.default_rng(1)
    taken = torch.from_numpy(policy.sample(np.random.default_rng(0)))
    actions = torch.from_numpy(policy.sample(rng)) if variant == "sample" else taken
    if variant == "exact":
        expected = sum(exact_by_loop(learner, state) for state in states) / 7
    else:
        pairs = zip(states, actions, strict=True)
        expected = sum(learner.gradient_of(distribution(learner, s)[0].log_prob(a)).square() for s, a in pairs) / 7
        if policy.holds_values:
            noise = torch.from_numpy(rng.standard_normal((7, 3))).float()
            scalars = (learner.network(s[None], 1).outputs["q"].raw[0] @ z for s, z in zip(states, noise, strict=True))
            expected += sum(learner.gradient_of(scalar).square() for scalar in scalars) / 7
    for batch_size in (3, 64):
        rng, value_weight = np.random.default_rng(1), 0.5 * (variant == "exact")
        fisher = diagonal_fisher(learner, 1, states, taken, rng, variant, value_weight, batch_size)
        torch.testing.assert_close(fisher, expected, atol=1e-6 * expected.max().item(), rtol=1e-3)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_gradient_kernels_equal_products_of_whole_jacobians(network):
    learner = build(NETWORKS[network]).learner
    scramble(learner, 0.1)
    states = random_states(learner, 5)
    variances = torch.rand(len(learner.parameters.values), generator=torch.Generator().manual_seed(0))

    def terms(outputs):
        return next(iter(outputs.values())).raw.sin()

    rows = [terms(learner.network(state[None], 1).outputs)[0] for state in states]
    jacobians = torch.stack([torch.stack([learner.gradient_of(term) for term in row]) for row in rows])
    expected = torch.einsum("itw,w,jtw->tij", jacobians, variances, jacobians)
    found = gradient_kernels(learner, states, 1, terms, variances)
    torch.testing.assert_close(found, (torch.stack(rows), expected), atol=1e-5, rtol=1e-4)


def test_q_values_count_by_their_gaps_whatever_their_unit_and_offset():
    learner = build(toy("dqn")).learner
    scramble(learner, 0.1)
    states, (head, _) = random_states(learner, 7), learner.network.towers["trunk"].heads["q"]
    q_values = learner.network(states, 0).outputs["q"].raw
    policies = torch.distributions.Categorical(logits=q_values / q_values.detach().numpy().std(1).mean())
    pairs = zip(policies.probs.flatten().tolist(), policies.logits.flatten(), strict=True)
    expected = sum(p * learner.gradient_of(log_p).square() for p, log_p in pairs) / 7
    torch.testing.assert_close(
        diagonal_fisher(learner, 0, states, None, None, q_values="gaps"), expected, rtol=1e-3, atol=1e-4
    )
    head.weight.data.mul_(10), head.bias.data.mul_(10).add_(5)
    hidden = learner.parameters.mask(head.parameters()) == 0
    rescaled = diagonal_fisher(learner, 0, states, None, None, q_values="gaps")
    torch.testing.assert_close(rescaled[hidden], expected[hidden], rtol=1e-3, atol=1e-4)


def test_the_batched_variant_squares_each_minibatchs_mean_gradient():
    learner = build(NETWORKS["categorical"]).learner
    scramble(learner)
    states, actions = random_states(learner, 6), torch.tensor([0, 1, 2, 0, 1, 2])
    pairs = zip(states, actions, strict=True)
    gradients = torch.stack([learner.gradient_of(distribution(learner, s)[0].log_prob(a)) for s, a in pairs])
    fisher = diagonal_fisher(learner, 1, states, actions, None, "batched", batch_size=3)
    torch.testing.assert_close(fisher, gradients.view(2, 3, -1).mean(1).square().mean(0))


def finish_task(learner, task):
    """Returns the states that the methods saw, and the weights at the boundary."""
    visit, experience = Visit(task, 8, is_last=False), random_experience(learner, 8, task, seed=task)
    learner.start_visit(visit)
    for method in learner.methods.values():
        method.observe(experience)
    scramble(learner, 0.1, seed=task)
    learner.end_visit(visit)
    return torch.from_numpy(experience.observations), learner.parameters.values.clone()


def penalty_gradient(learner):
    gradient = torch.zeros_like(learner.parameters.values)
    for method in learner.methods.values():
        method.penalize(gradient)
    return gradient


@pytest.mark.parametrize("online", [False, True])
def test_ewc_equals_the_sum_of_its_tasks_penalties(online):
    learner = build(toy("ppo", {"ewc": {"strength": 7, "online": online, "decay": 0.5}}, tasks=3)).learner
    fishers, anchors = [], []
    for task in (0, 1):
        states, anchor = finish_task(learner, task)
        fisher = diagonal_fisher(learner, task, states, None, None)
        fishers.append(100 * fisher / fisher.sum())
        anchors.append(anchor)
    scramble(learner, seed=9)
    weights = learner.parameters.values.clone().requires_grad_()
    terms = [(0.5 * fishers[0] + fishers[1], anchors[1])] if online else zip(fishers, anchors, strict=True)
    sum(7 / 2 * (fisher * (weights - anchor) ** 2).sum() for fisher, anchor in terms).backward()
    torch.testing.assert_close(penalty_gradient(learner), weights.grad)


def test_ewc_waits_for_a_minimum_of_play_and_can_normalise():
    learner = build(toy("ppo", {"ewc": {"min_steps": 12, "normalize": True}})).learner
    finish_task(learner, 0)
    assert learner.methods["ewc"].importance() is None
    finish_task(learner, 0)
    importance = learner.methods["ewc"].importance()
    assert importance[importance > 0].mean().item() == pytest.approx(1)


@pytest.mark.parametrize("name", ["ewc", "si", "mas"])
@pytest.mark.parametrize(("agent", "env"), [("ppo", None), ("dqn", None), ("ppo", IMAGE)])
def test_each_task_adds_a_fixed_sum_whatever_the_network(name, agent, env):
    learner, each = build(toy(agent, [name], env=env)).learner, 500 if (name, agent) == ("ewc", "dqn") else 100
    for task in (0, 1):
        nudge(learner, task)
        finish_task(learner, task)
        assert learner.methods[name].importance().sum().item() == pytest.approx(each * (task + 1), rel=1e-4)


def test_a_subclass_of_ewc_can_measure_importance_its_own_way():
    class Even(clrl.EWC):
        def measure(self, task, states, actions):
            return torch.ones_like(self.weights)

    learner = build(toy()).learner
    learner.attach("even", Even(Even.settings_type(strength=2), learner, np.random.default_rng(0)))
    finish_task(learner, 0)
    learner.parameters.values += 1
    torch.testing.assert_close(found := penalty_gradient(learner), torch.full_like(found, 200 / len(found)))


def test_each_tensors_importance_can_have_a_norm_of_one():
    learner = build(toy("ppo", {"ewc": {"normalize": "tensors"}}, settings={"task_identity": "none"})).learner
    states, _ = finish_task(learner, 0)
    raw, importance = diagonal_fisher(learner, 0, states, None, None), learner.methods["ewc"].importance()
    for name, parameter in learner.network.named_parameters():
        own = learner.parameters.view(raw, parameter)
        expected = own if "critic" in name else own / own.square().sum().sqrt()
        torch.testing.assert_close(learner.parameters.view(importance, parameter), expected)


def test_mas_is_the_mean_absolute_gradient_of_the_squared_output():
    learner = build(toy("dqn", {"mas": {"strength": 2, "normalize": False}}, env=IMAGE)).learner
    states, anchor = finish_task(learner, 0)
    norms = (learner.network(state[None], 0).outputs["q"].raw.square().sum() for state in states)
    importance = sum(learner.gradient_of(norm).abs() for norm in norms) / 8
    scramble(learner, seed=9)
    expected = 2 * importance * (learner.parameters.values - anchor)
    torch.testing.assert_close(penalty_gradient(learner), expected, atol=1e-3, rtol=1e-3)


def test_l2_pulls_to_the_last_boundary_and_spares_untrained_heads():
    learner = build(toy("dqn", {"l2": {"strength": 2}}, tasks=3)).learner
    finish_task(learner, 0)
    _, anchor = finish_task(learner, 1)
    scramble(learner, seed=9)
    expected = 2 * (learner.parameters.values - anchor)
    for parameter in learner.network.towers["trunk"].heads["q"][2].parameters():
        learner.parameters.view(expected, parameter).zero_()
    torch.testing.assert_close(penalty_gradient(learner), expected)


def test_si_integrates_the_tasks_own_gradient_along_the_steps_taken():
    # The other penalty bends the path, but must stay out of the gradient that is integrated.
    learner = build(
        toy("ppo", {"si": {"strength": 3, "damping": 0.01, "normalize": False}, "l2_init": {"strength": 5}})
    ).learner
    twin = build(toy("ppo", settings={"max_grad_norm": None})).learner
    values = learner.parameters.values
    start, omega = values.clone(), 0
    for seed in range(6):
        before = values.clone()
        twin.parameters.values.copy_(before)
        nudge(twin, seed=seed), nudge(learner, seed=seed)
        omega = omega - twin.parameters.gradient * (values - before)
    learner.end_visit(Visit(0, 8, is_last=False))
    anchor = values.clone()
    importance = omega.clamp(min=0) / ((anchor - start) ** 2 + 0.01)
    scramble(learner)
    del learner.methods["l2_init"]
    torch.testing.assert_close(penalty_gradient(learner), 2 * 3 * importance * (values - anchor))


@pytest.mark.parametrize("name", ["ewc", "si", "mas", "l2"])
def test_a_reset_weight_is_not_pulled_back(name):
    learner = build(toy("ppo", [name])).learner
    nudge(learner)
    finish_task(learner, 0)
    indices = learner.methods[name].importance().topk(5).indices
    learner.apply([Edit(indices[:3], torch.full((3,), 4.0))])
    learner.parameters.values[indices] += 1
    assert (penalty_gradient(learner)[indices] != 0).tolist() == [False, False, False, True, True]
