from dataclasses import replace

import numpy as np
import pytest
import torch

from clrl.agents.collector import Collector
from clrl.data.experience import Experience
from clrl.data.returns import vtrace
from clrl.data.rewards import RewardNormalizer
from clrl.envs.vector.vector_env import EnvPool
from clrl.nets.outputs import QValues
from tests.helpers import IMAGE, build, random_experience, random_states, rollout, sampled, scramble, toy


@pytest.mark.parametrize("bootstrap", [True, False])
def test_ppo_bootstraps_a_time_limit_from_the_true_last_observation(bootstrap):
    sequence = {"tasks": [{"env": "tests.toys:Counter-v0", "max_episode_steps": 3}]}
    settings = {"gae_lambda": 0, "gamma": 0.9, "n_envs": 2, "bootstrap_time_limits": bootstrap}
    experiment = build(toy(sequence=sequence, settings=settings))
    scramble(experiment.learner)
    with EnvPool() as pool:
        collector = Collector(experiment.agent, experiment.schedule, pool, 0)
        collector.open(experiment.sequence.segments[0], 0)
        # An odd budget leaves the second env a step behind.
        (experience,) = collector.collect(9)
    returns = experiment.agent.rollout(experience).returns
    times = torch.tensor([1.0, 1, 2, 2, 3, 3, 1, 1, 2])
    values = experiment.learner.infer(torch.stack((0 * times, times), 1), 0).outputs["value"].raw[:, 0]
    torch.testing.assert_close(returns, 1 + 0.9 * values * (bootstrap | (times < 3)))


def test_double_q_chooses_with_the_online_network_and_values_with_the_target():
    experiment = build(toy("dqn"))
    agent, learner = experiment.agent, experiment.learner
    scramble(learner)
    states, following = random_states(learner, 16, 0), random_states(learner, 16, 1)
    online, target = (model.network(following, 0).outputs["q"].raw for model in (learner, agent.target))
    assert (online.argmax(1) != target.argmax(1)).any()
    wanted = 1 + 0.5 * target[range(16), online.argmax(1)]
    expected = torch.nn.functional.smooth_l1_loss(learner.network(states, 0).outputs["q"].raw[:, 0], wanted).item()
    zeros, ones = np.zeros(16, int), np.ones(16, np.float32)
    agent.optimize([sampled(states.numpy(), zeros, ones, following.numpy(), 0.5 * ones)])
    assert learner.metrics.take_means()["loss/td"] == pytest.approx(expected)


def test_vtrace_equals_its_definition():
    rng = np.random.default_rng(0)
    log_ratios, rewards, values = rng.normal(size=(3, 7))
    next_values, ended = np.append(values[1:], 0.3), np.arange(7) == 3
    next_values[3] = 5.0
    rho, gamma = np.minimum(1, np.exp(log_ratios)), 0.9
    deltas = rho * (rewards + gamma * next_values - values)
    expected = np.array(
        [
            values[s] + sum(gamma ** (t - s) * rho[s:t].prod() * deltas[t] for t in range(s, 4 if s < 4 else 7))
            for s in range(7)
        ]
    )
    later = np.where(ended, next_values, np.append(expected[1:], 0.3))
    columns = (log_ratios, rewards, values, next_values, np.zeros(7, bool), ended)
    targets, advantages = vtrace(gamma, *(torch.from_numpy(column[None]) for column in columns))
    np.testing.assert_allclose(targets[0], expected)
    np.testing.assert_allclose(advantages[0], rho * (rewards + gamma * later - values))


def test_rewards_are_divided_by_the_spread_of_the_discounted_return():
    rewards = np.random.default_rng(0).normal(0, 5, 400).astype(np.float32)
    never = np.zeros(400, bool)
    scaled = RewardNormalizer(0.9, True).normalize(Experience(0, 1, None, None, rewards, None, never, never)).rewards
    returns = [np.polyval(rewards[: end + 1], 0.9) for end in range(400)]
    assert scaled[-1] == pytest.approx(rewards[-1] / np.std(returns), rel=1e-3)


@pytest.mark.parametrize("env", [{}, {"continuous": True}, IMAGE])
def test_ppos_loss_is_the_papers(env):
    experiment = build(toy(env=env, settings={"ent_coef": 0.05}))
    agent, learner, rng = experiment.agent, experiment.learner, np.random.default_rng(0)
    scramble(learner)
    states = random_states(learner, 32)
    outputs = learner.infer(states, 0).outputs
    actions = torch.from_numpy(outputs["policy"].sample(rng))
    noise, advantages, returns = torch.from_numpy(rng.normal(size=(3, 32))).float()
    batch = rollout(states, actions, outputs["policy"].log_prob(actions) + 0.4 * noise, advantages, returns)
    ratio, advantages = np.exp(-0.4 * noise.numpy()), advantages.numpy()
    surrogate = np.where(advantages > 0, np.minimum(ratio, 1.2), np.maximum(ratio, 0.8)) * advantages
    errors = outputs["value"].numpy()[:, 0] - returns.numpy()
    expected = np.mean(0.5 * errors**2 - surrogate - 0.05 * outputs["policy"].entropy().numpy())
    assert agent.loss(batch, outputs).item() == pytest.approx(expected, rel=1e-4)


def test_pqns_targets_follow_pengs_recursion():
    experiment = build(toy("pqn", settings={"gamma": 0.9, "q_lambda": 0.7}))
    learner = experiment.learner
    scramble(learner)
    played = random_experience(learner, 6)
    best, following = (
        learner.infer(learner.tensor(states), 0).outputs["q"].numpy().max(1)
        for states in (played.observations, played.next_observations)
    )
    ends = np.arange(6) == 2
    expected, later = [], following[-1]
    for time in reversed(range(6)):
        later = played.rewards[time] + (0 if ends[time] else 0.9 * (0.7 * later + 0.3 * following[time]))
        expected.insert(0, later)
    played = replace(played, terminated=ends, ended=ends, notes={"q": QValues(torch.from_numpy(best[:, None]))})
    np.testing.assert_allclose(experiment.agent.lambda_returns(played), expected, atol=1e-5)
