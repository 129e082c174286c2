"""Action masks, on an env that raises at an illegal action."""

import numpy as np
import pytest
import torch

import clrl
from clrl.methods.parts.fisher import diagonal_fisher
from clrl.nets.outputs import QValues
from tests.helpers import build, outcome, scramble, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
CORE = ["ewc", "pseudo_rehearsal", "continual_backprop"]
LEGAL = torch.tensor([[True, False, True, False], [False, True, True, True]])


def jobs(agent, methods=(), steps=70, **more):
    tasks = [{"env": "tests.envs.odd_envs:Jobs-v0", "name": name, "low": 0, "high": 4} for name in "ab"]
    return toy(agent, methods, steps=steps, sequence={"tasks": tasks}, **more)


def states():
    return LEGAL.float().repeat(1, 2)


def test_masked_q_values_act_like_the_legal_ones_alone():
    teacher, student = torch.randn(2, 1, 4, generator=torch.Generator().manual_seed(0))
    legal = LEGAL[:1]
    masked, alone = QValues(student).masked(legal), QValues(student[:, legal[0]])
    wanted, wanted_alone = QValues(teacher).masked(legal), QValues(teacher[:, legal[0]])
    torch.testing.assert_close(masked.entropy(), alone.entropy())
    torch.testing.assert_close(masked.divergence(wanted), alone.divergence(wanted_alone))
    torch.testing.assert_close(masked.squared_error(wanted.raw), alone.squared_error(wanted_alone.raw))
    explored = masked.like(masked.raw.expand(4000, -1)).epsilon_greedy(1, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(explored, minlength=4) / 4000, [0.5, 0, 0.5, 0], atol=0.03)


def test_dqns_target_is_the_best_legal_value():
    agent = build(jobs("dqn", settings={"double_q": False})).agent
    head = agent.target.network.towers["trunk"].heads["q"][0]
    head.weight.zero_()
    head.bias.copy_(torch.tensor([1.0, 9, 2, 5]))
    assert agent._next_values(states(), 0).tolist() == [2, 9]


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_an_action_that_is_never_legal_has_no_fisher(agent):
    learner = build(jobs(agent)).learner
    scramble(learner)
    fisher = diagonal_fisher(learner, 0, states()[:1], torch.zeros(1, dtype=torch.long), np.random.default_rng(0))
    head = next(iter(learner.network.towers.values())).heads_for(0)[learner.blueprint.outputs[0]]
    assert fisher.isfinite().all() and (learner.parameters.view(fisher, head.bias) > 0).tolist() == LEGAL[0].tolist()


def test_a_generated_mask_is_rounded_and_never_empty():
    generated = torch.tensor([[0, 0, 0, 0, 0.7, 0.2, 1.3, -0.1], [0, 0, 0, 0, 0.1, 0.2, 0.3, 0.4]])
    legal = build(jobs("ppo")).learner.infer(generated, 0).outputs["policy"].legal
    assert legal.tolist() == [LEGAL[0].tolist(), [True] * 4]


@pytest.mark.parametrize("agent", ["ppo", "dqn", "pqn"])
def test_a_masked_run_resumes_exactly(agent, out):
    config, whole, broken = jobs(agent, CORE), out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 90)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.slow
@pytest.mark.parametrize("method", CORE)
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_it_learns_under_each_core_method(agent, method, out):
    # A random legal order earns 1/4 + 1/3 + 1/2 + 1 of 4.
    run = clrl.train(jobs(agent, {method: {}}, steps=3000, evaluation={"episodes": 20}), out())
    assert run.metrics["learned_score" if method == "continual_backprop" else "final_score"] > 0.9
