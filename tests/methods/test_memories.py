"""Memories of real states: how they are chosen, and what A-GEM, CLEAR and a transfer make of them."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from clrl.learning.method import Step, Visit
from clrl.methods.parts.distillation import Lesson
from clrl.methods.parts.selection import gradient_matching, herding
from clrl.methods.parts.transfer import TransferSettings, transfer
from clrl.methods.rehearsal.agem import without_conflict
from tests.helpers import (
    IMAGE,
    SMALL,
    build,
    nudge,
    random_experience,
    random_states,
    scramble,
    toy,
)
from tests.methods.rehearsing import policy, rows_among, visit

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_herding_equals_the_greedy_search():
    features, chosen = np.random.default_rng(0).normal(size=(30, 4)), []
    for _ in range(10):
        distance = lambda i: np.linalg.norm(features[[*chosen, i]].mean(0) - features.mean(0))  # noqa: E731
        chosen.append(min(set(range(30)) - set(chosen), key=distance))
    assert herding(features, 10).tolist() == chosen


def test_gradient_matching_equals_pursuit_on_the_gradients_themselves():
    rng = np.random.default_rng(0)
    errors, features = rng.normal(0.5, 1, (60, 3)), rng.normal(size=(60, 4))
    gradients = np.einsum("ni,nj->nij", errors, np.c_[features, np.ones(60)]).reshape(60, -1)
    total, ridge = gradients.sum(0), 0.01 * np.square(gradients).sum(1).mean()
    expected, residual = [], total
    for _ in range(8):
        expected.append(max(set(range(60)) - set(expected), key=lambda i: gradients[i] @ residual))
        basis = gradients[expected]
        residual = total - np.linalg.solve(basis @ basis.T + ridge * np.eye(len(basis)), basis @ total) @ basis
    chosen, weights = gradient_matching(errors, features, 8)
    assert chosen.tolist() == expected and (weights >= 0).all()
    assert np.linalg.norm(weights @ gradients[chosen] - total) < 0.3 * np.linalg.norm(total)


@pytest.mark.parametrize("selection", ["reservoir", "herding", "gradient_matching"])
def test_the_memory_shares_a_fixed_budget_between_tasks(selection):
    learner = build(toy("ppo", {"rehearsal": {"memory_size": 150, "selection": selection}}, tasks=3)).learner
    seen = [visit(learner, task, steps=300) for task in range(3)]
    exemplars = learner.methods["rehearsal"].exemplars
    lessons = [exemplars.lesson(task).states for task in range(3)]
    assert sum(map(len, lessons)) == 150
    np.testing.assert_allclose([len(states) for states in lessons], 50, atol=15 if selection == "reservoir" else 0)
    assert all(rows_among(states, own.observations) for states, own in zip(lessons, seen, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_agem_leaves_the_gradient_alone_until_the_old_policy_has_moved(seed):
    learner = build(toy("dqn", ["agem"], env=IMAGE, seed=seed)).learner
    method = learner.methods["agem"]
    method.observe(random_experience(learner, 24))
    learner.end_visit(Visit(0, 24, is_last=False))
    gradient = torch.randn(learner.parameters.values.shape, generator=torch.Generator().manual_seed(seed))

    def changes_either_sign():
        draws, changed = method.rng.bit_generator.state, False
        for wanted in (gradient, -gradient):
            method.rng.bit_generator.state, projected = draws, wanted.clone()
            method.project(projected)
            changed |= not torch.equal(projected, wanted)
        return changed

    assert not changes_either_sign()
    nudge(learner, task=1)
    assert changes_either_sign()


def test_agem_takes_its_reference_from_every_old_task():
    learner = build(toy("ppo", {"agem": {"memory_size": 6, "selection": "herding"}}, tasks=6)).learner
    method = learner.methods["agem"]
    for task in range(5):
        visit(learner, task)
    nudge(learner, task=5)
    scramble(learner)
    divergence = 0
    for task in range(5):
        lesson = method.exemplars.lesson(task)
        stored = Categorical(logits=lesson.targets["policy"])
        divergence += kl_divergence(stored, policy(learner, lesson.states, task)).mean()
    harmful = -learner.gradient_of(divergence)
    projected = harmful.clone()
    method.draw_batches()
    method.project(projected)
    assert projected.norm() < 1e-4 * harmful.norm()


def test_agem_removes_only_a_conflict():
    reference = torch.tensor([2.0, 0])
    assert without_conflict(torch.tensor([-3.0, 1]), reference).tolist() == [0, 1]
    assert without_conflict(torch.tensor([3.0, 1]), reference).tolist() == [3, 1]
    assert without_conflict(torch.tensor([3.0, 1]), 0 * reference).tolist() == [3, 1]


def test_clear_adds_cloning_to_the_off_policy_loss():
    settings = {"unroll_length": 4, "memory_size": 4, "policy_cloning": 0, "value_cloning": 0.5}
    experiment = build(toy("dqn", {"clear": settings}, settings={"double_q": False, "gamma": 0.9}))
    learner = experiment.learner
    stored = learner.infer(random_states(learner, 5)[:4], 0).outputs["q"].raw
    seen = visit(learner, 0, steps=4)
    states, following = torch.from_numpy(seen.observations), torch.from_numpy(seen.next_observations)
    learner.step = Step([(0, learner.infer(states, 0))])
    q_values = learner.network(states, 0).outputs["q"].raw
    best = experiment.agent.target.network(following, 0).outputs["q"].raw.amax(1)
    td = torch.nn.functional.smooth_l1_loss(
        q_values[range(4), seen.actions], torch.from_numpy(seen.rewards) + 0.9 * best
    )
    torch.testing.assert_close(learner.methods["clear"].loss(), td + 0.5 * (q_values - stored).square().mean())


@pytest.mark.parametrize("normalize", ["minibatch", "none"])
def test_clear_scales_replayed_advantages_as_ppo_scales_new_ones(normalize):
    def loss(reward_scale):
        settings = {"gamma": 0, "vf_coef": 0, "normalize_advantage": normalize}
        methods = {"clear": {"unroll_length": 8, "memory_size": 8, "policy_cloning": 0, "value_cloning": 0}}
        learner = build(toy("ppo", methods, settings=settings)).learner
        scramble(learner)
        for parameter in learner.network.towers["critic"].heads.parameters():
            parameter.data.zero_()
        seen = random_experience(learner, 8)
        seen.rewards[:] *= reward_scale
        learner.methods["clear"].observe(seen)
        # With no discount and no values, an advantage is the reward.
        advantages = torch.from_numpy(seen.rewards / (1 if normalize == "none" else np.sqrt(np.mean(seen.rewards**2))))
        log_probs = policy(learner, torch.from_numpy(seen.observations), 0).log_prob(torch.from_numpy(seen.actions))
        torch.testing.assert_close(found := learner.methods["clear"].loss(), -(log_probs * advantages).mean())
        return found.item()

    assert loss(0.005) / loss(1) == pytest.approx(0.005 if normalize == "none" else 1, rel=1e-3)


def test_transfer_weighs_its_teachers():
    learner = build(toy("ppo", settings={"task_identity": "none"})).learner
    state = random_states(learner, 1)
    wanted = [torch.tensor([[0.8, 0.1, 0.1]]), torch.tensor([[0.1, 0.1, 0.8]])]
    lessons = {task: Lesson(state, {"policy": probs.log()}) for task, probs in enumerate(wanted)}
    settings = TransferSettings(transfer_steps=200, learning_rate=0.02, batch_size=1)
    student = transfer(learner.copy().network, lessons, {0: 0.7, 1: 0.3}, settings, learner, np.random.default_rng(0))
    # A weighted sum of KLs is least at the weighted mixture.
    torch.testing.assert_close(policy(student, state, 0).probs, 0.7 * wanted[0] + 0.3 * wanted[1], atol=0.01, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["repr", "gdumb"])
def test_the_deployed_network_imitates_the_teacher_of_each_task(name):
    settings = SMALL[name] | {"transfer_steps": 200, "learning_rate": 0.01}
    settings |= {"generator": "noise", "generator_states": 256} if name == "repr" else {"memory_size": 512}
    learner, teachers = build(toy("ppo", {name: settings})).learner, []
    for task in (0, 1):
        visit(learner, task, steps=256)
        teachers.append(learner.copy())
    states = random_states(learner, 100, seed=7)

    def error(model, task):
        return kl_divergence(policy(teachers[task], states, task), policy(model, states, task)).mean()

    assert max(error(learner.deployed_model(), task) for task in (0, 1)) < 0.2 * error(learner, 0)
    assert learner.costs.operations >= 200 * 2 * 64 * 3 * learner.costs.forward, "the transfer counts as cost"
