"""GEM, EBLL, Lifelong GAN's distillation, and the methods that merge networks at a boundary."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.distributions import Categorical, kl_divergence

import clrl
from clrl.envs.spaces.formats import ObservationFormat
from clrl.learning.method import Step, Visit
from clrl.methods.generators.bank import GeneratorBank, GeneratorSettings
from clrl.methods.generators.gan import GAN, Predecessor
from clrl.methods.rehearsal.dmc import centred
from clrl.methods.rehearsal.gem import multipliers
from clrl.nets.outputs import QValues
from tests.helpers import build, nudge, random_experience, random_states, scramble, toy


def visit(learner, task, steps=32, end=True):
    """Training is a random change of the task's weights."""
    experience = random_experience(learner, steps, task, seed=task)
    learner.start_visit(Visit(task, steps, is_last=False))
    for method in learner.methods.values():
        method.observe(experience)
    before = learner.parameters.values.clone()
    scramble(learner, 0.2, seed=task)
    learner.parameters.values.lerp_(before, 1 - learner.parameters.mask(learner.network.trainable(task)))
    if end:
        learner.end_visit(Visit(task, steps, is_last=False))
    return torch.from_numpy(experience.observations)


def logits(model, states, task):
    return model.network(states, task).outputs["policy"].raw


def divergence(teacher, student, states, task):
    return kl_divergence(*(Categorical(logits=logits(model, states, task)) for model in (teacher, student))).mean()


def brute_fisher(network, states, task):
    parameters = list(network.parameters())
    total = [torch.zeros_like(parameter) for parameter in parameters]
    for log_prob in network(states, task).outputs["policy"].raw.log_softmax(1).flatten():
        gradients = torch.autograd.grad(log_prob, parameters, retain_graph=True, materialize_grads=True)
        total = [
            sum_ + log_prob.detach().exp() * each**2 / len(states) for sum_, each in zip(total, gradients, strict=True)
        ]
    return total


@pytest.mark.parametrize("seed", range(3))
def test_gems_multipliers_solve_its_quadratic_program(seed):
    rng = np.random.default_rng(seed)
    rows, gradient = rng.normal(size=(4, 6)), 3 * rng.normal(size=6)
    quadratic = rows @ rows.T + 1e-3 * np.eye(4)
    best = minimize(
        lambda v: v @ quadratic @ v / 2 + rows @ gradient @ v, np.ones(4), bounds=[(0.5, None)] * 4, tol=1e-12
    )
    np.testing.assert_allclose(multipliers(rows @ rows.T, rows @ gradient, 0.5), best.x, atol=1e-4)


def test_gem_keeps_a_constraint_for_each_old_task():
    learner = build(toy("ppo", {"gem": {"margin": 0, "strength": 10}}, tasks=3)).learner
    for task in range(3):
        visit(learner, task, end=task < 2)
    method, learner.step = learner.methods["gem"], Step([(2, None)])
    lessons = {task: method.exemplars.lesson(task) for task in (0, 1)}
    method.lesson = lessons.get
    method.draw_batches()
    rows = []
    for task, lesson in lessons.items():
        wanted, given = (
            Categorical(logits=lesson.targets["policy"]),
            Categorical(logits=logits(learner, lesson.states, task)),
        )
        rows.append(learner.gradient_of(kl_divergence(wanted, given).mean()))
    rows = torch.stack(rows)
    # This gradient helps the two tasks on average, so A-GEM would let it harm the second.
    harmful, harmless = (torch.linalg.pinv(rows) @ torch.tensor(overlaps) for overlaps in ([3.0, -1], [3.0, 1]))
    kept = harmless.clone()
    for gradient in (harmful, harmless):
        method.project(gradient)
    first, second = (rows @ harmful).tolist()
    assert torch.equal(harmless, kept) and first > 0 and second == pytest.approx(0, abs=0.01)


def test_ebll_adds_the_distance_between_codes_to_lwf():
    settings = {"code_weight": 7, "temperature": 1, "value_weight": 0, "autoencoder_steps": 3}
    learner = build(toy("ppo", {"ebll": settings})).learner
    visit(learner, 0)
    teacher, method, states = learner.copy(), learner.methods["ebll"], visit(learner, 1, end=False)
    method.draw_states, (weight, bias) = lambda: states, method.encoders[0]
    old, new = (
        1 / (1 + (-model.infer(states, 0).activations["actor.dense2"] @ weight.T - bias).exp())
        for model in (teacher, learner)
    )
    assert old.shape == (32, 4)
    expected = divergence(teacher, learner, states, 0) + 7 / 2 * (old - new).square().sum(1).mean()
    method.draw_batches()
    torch.testing.assert_close(method.loss(), expected)


@pytest.mark.slow
def test_eblls_code_keeps_what_the_policy_needs():
    def unexplained(steps):
        learner = build(toy("ppo", {"ebll": {"autoencoder_steps": steps}})).learner
        states = visit(learner, 0, steps=256)
        weight, bias = learner.methods["ebll"].encoders[0]
        prediction = learner.infer(states, 0)
        codes = np.c_[(prediction.activations["actor.dense2"] @ weight.T + bias).sigmoid(), np.ones(256)]
        wanted = centred(prediction.outputs["policy"]).numpy()
        return np.linalg.lstsq(codes, wanted)[1].sum() / (256 * wanted.var(0).sum())

    assert unexplained(300) < 0.1 < unexplained(1)


@pytest.mark.parametrize("merge", ["mean", "mode"])
def test_imm_deploys_the_weighted_mean_of_the_weights_that_each_task_used(merge):
    learner, sums, totals = build(toy("ppo", {"imm": {"merge": merge}}, tasks=3)).learner, {}, {}
    for task in range(3):
        states, used = visit(learner, task, steps=4), set(learner.network.trainable(task))
        fishers = brute_fisher(learner.network, states, task)
        for (name, weights), fisher in zip(learner.network.named_parameters(), fishers, strict=True):
            share = (weights in used) * (fisher + 1e-8 if merge == "mode" else 1)
            sums[name], totals[name] = sums.get(name, 0) + share * weights.detach(), totals.get(name, 0) + share
    merged = dict(learner.deployed_model().network.named_parameters())
    torch.testing.assert_close(merged, {name: sums[name] / totals[name] for name in sums}, atol=1e-4, rtol=0)


@pytest.mark.parametrize("noise_share", [0, 1])
def test_dmcs_student_learns_the_centred_logits_of_both_teachers(noise_share):
    settings = {"noise_share": noise_share, "states": 256, "transfer_steps": 200, "learning_rate": 0.01}
    learner, wanted = build(toy("ppo", {"dmc": settings})).learner, []
    states = random_states(learner, 100, seed=7)
    for task in (0, 1):
        visit(learner, task, steps=256, end=False)
        learner.network.towers["actor"].heads["policy"][task].bias.data += 50
        raw = logits(learner, states, task).detach()
        wanted.append(raw - raw.mean(1, keepdim=True))
        learner.end_visit(Visit(task, 256, is_last=False))
    for task in (0, 1):
        error = logits(learner.deployed_model(), states, task) - wanted[task]
        assert error.square().mean() < 0.2 * wanted[task].square().mean()


def test_dmc_puts_q_values_in_units_of_their_gaps():
    q_values = torch.tensor([[100.0, 101], [50, 47]])
    assert centred(QValues(q_values)).tolist() == [[-0.5, 0.5], [1.5, -1.5]]
    assert centred(QValues(q_values / 4)).tolist() == [[-0.5, 0.5], [1.5, -1.5]]


def test_dmc_centres_over_the_legal_actions():
    legal = torch.tensor([[True, False, True]])
    assert centred(QValues(torch.tensor([[1.0, 7, 5]])).masked(legal)).tolist() == [[-1, 0, 1]]


def test_the_active_column_reads_a_base_that_only_compression_changes():
    settings = {"weight_decay": 0.1, "activation_fn": "tanh"}
    learner = build(toy("dqn", {"progress_compress": {"transfer_steps": 3}}, settings=settings)).learner
    visit(learner, 0)
    states, network = visit(learner, 1, end=False), learner.network
    nudge(learner, 1)
    deployed = learner.deployed_model().infer(states, 0).outputs["q"].raw
    torch.testing.assert_close(network.base(states, 0).outputs["q"].raw, deployed)
    known = network.base(states, 1).activations
    (first, second), head = network.hidden_layers(), network.towers["trunk"].heads["q"][1]
    linear = lambda layer, inputs: inputs @ layer.weight.T + layer.bias  # noqa: E731
    hidden = (linear(second, linear(first, states).tanh()) + linear(second.lateral, known["trunk.dense1"])).tanh()
    expected = linear(head, hidden) + linear(head.lateral, known["trunk.dense2"])
    torch.testing.assert_close(network(states, 1).outputs["q"].raw, expected)


@pytest.mark.slow
def test_compression_imitates_the_column_under_online_ewc():
    def errors(strength):
        settings = {"strength": strength, "decay": 0.5, "transfer_steps": 150, "learning_rate": 0.01}
        settings["normalize"] = False
        learner, teachers, fisher = build(toy("ppo", {"progress_compress": settings})).learner, [], 0
        for task in (0, 1):
            states = visit(learner, task, steps=16)
            teachers.append((learner.copy(), learner.deployed_model(), states, task))
            base = learner.deployed_model().copy().network.base.requires_grad_()
            fisher = 0.5 * fisher + sum(each.sum() for each in brute_fisher(base, states, task))
        torch.testing.assert_close(learner.methods["progress_compress"].fisher.sum(), fisher)
        assert divergence(*teachers[0]) < 0.01
        return divergence(teachers[0][0], learner.deployed_model(), *teachers[0][2:])

    assert errors(10) < 0.2 * errors(0)


def test_compression_scales_a_tasks_fisher_to_a_sum_of_100():
    learner = build(toy("ppo", {"progress_compress": {"transfer_steps": 20}})).learner
    states = visit(learner, 0, steps=16)
    fishers = brute_fisher(learner.deployed_model().copy().network.base.requires_grad_(), states, 0)
    for parameter, fisher in zip(learner.network.base.parameters(), fishers, strict=True):
        ours = learner.parameters.view(learner.methods["progress_compress"].fisher, parameter)
        torch.testing.assert_close(ours, 100 * fisher / sum(each.sum() for each in fishers))


def test_lifelong_gans_loss_is_the_l1_distance_between_the_two_generators_states():
    layout, rng = ObservationFormat((4,)), np.random.default_rng(0)
    old, new = (GAN(layout, 2, 1, True, rng) for _ in range(2))
    for generator, centre, spread, written in ((old, 1, 2, 3), (new, -1, 4, 0.5)):
        generator.centre += centre
        generator.spread *= spread
        generator.writer.layers[-2].weight.data.zero_()
        generator.writer.layers[-2].bias.data += written
    # The states are 7 and 1 in each of four places, in units of 4.
    assert Predecessor(old, [0], None, 5).loss(new, rng).item() == pytest.approx(5 * 4 * (6 / 4) / 4**0.5)


@pytest.mark.slow
def test_a_distilled_generator_keeps_its_predecessors_states_noise_for_noise():
    rng = np.random.default_rng(0)
    settings = GeneratorSettings(generator="gan", conditional=True, generator_steps=300, generator_distillation=5)
    bank, shown = GeneratorBank(settings, ObservationFormat((2,)), torch.device("cpu")), []
    for task, centre in enumerate((-3, 3)):
        bank.learn(task, torch.from_numpy(centre + rng.normal(size=(1000, 2))).float(), rng)
        shown.append(bank.show(0, 500, np.random.default_rng(1)))
    assert np.abs(shown[1] - shown[0]).mean() < 0.5 * np.abs(shown[1] - shown[0][::-1]).mean()
    np.testing.assert_allclose(bank.show(1, 500, rng).mean(0), 3, atol=0.8)
    with pytest.raises(clrl.ConfigError, match="generator_distillation needs generator: gan"):
        build(toy("ppo", {"pseudo_rehearsal": {"generator_distillation": 5}}))
