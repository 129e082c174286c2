"""Given the same weights and the same batch, an update equals that of stable-baselines3."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from clrl.agents.ppo import Rollout, generalized_advantages
from clrl.agents.replay import Transitions
from clrl.learning.experience import Experience
from tests.helpers import build, random_states, scramble, toy

ROWS = 32
IMAGE = {"image": [4, 36, 36]}


def pair(algorithm, env, shared):
    """A clrl experiment and an SB3 model, and their parameters side by side, set to the same values."""
    images = "image" in env
    settings = shared | {"net_arch": None if images else [16, 16], "n_envs": 1}
    experiment = build(
        toy(algorithm, tasks=1, env=env, settings=settings | ({"double_q": False} if algorithm == "dqn" else {}))
    )
    scramble(experiment.learner, 0.02)
    model = getattr(sb3, algorithm.upper())(
        "CnnPolicy" if images else "MlpPolicy",
        gym.make("tests.toys:Drift-v0", **env),
        policy_kwargs={} if images else {"net_arch": [16, 16], "activation_fn": torch.nn.ReLU},
        device="cpu",
        **shared,
    )
    model.set_logger(Logger(None, []))
    network = experiment.learner.network
    heads = [head for tower in network.towers.values() for head in tower.heads_for(0).values()]
    ours = [parameter for layer in (*network.hidden_layers(), *heads) for parameter in (layer.weight, layer.bias)]
    if env.get("continuous"):
        ours.insert(0, heads[0].log_std)
    theirs = list((model.policy if algorithm == "ppo" else model.q_net).parameters())
    for mine, other in zip(ours, theirs, strict=True):
        other.data.copy_(mine)
    return experiment, model, ours, theirs


def assert_same_update(ours, theirs, before):
    assert max((mine - start).abs().max() for mine, start in zip(ours, before, strict=True)) > 5e-5
    for mine, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(mine.grad, other.grad, atol=1e-5, rtol=1e-3)
        torch.testing.assert_close(mine, other, atol=2e-6, rtol=0)


@pytest.mark.parametrize("env", [{}, {"continuous": True}, IMAGE], ids=["discrete", "continuous", "images"])
def test_ppo_update(env):
    shared = {"n_steps": ROWS, "batch_size": ROWS, "n_epochs": 1, "ent_coef": 0.02, "learning_rate": 3e-4}
    experiment, model, ours, theirs = pair("ppo", env, shared)
    rng, states = np.random.default_rng(0), random_states(experiment.learner, ROWS)
    policy = experiment.learner.infer(states, 0).outputs["policy"]
    actions = torch.from_numpy(policy.sample(rng))
    noise, advantages, returns = torch.from_numpy(rng.normal(size=(3, ROWS)).astype(np.float32))
    # Far enough from the present policy that the clip binds on both sides.
    old_log_probs = policy.log_prob(actions) + 0.4 * noise
    buffer = model.rollout_buffer
    buffer.observations[:, 0], buffer.actions[:, 0] = states, actions.reshape(ROWS, -1)
    buffer.log_probs[:, 0], buffer.advantages[:, 0], buffer.returns[:, 0] = old_log_probs, advantages, returns
    buffer.full, before = True, [parameter.clone() for parameter in ours]
    model.train()
    experiment.agent.optimize([Rollout(0, states, actions, old_log_probs, advantages, returns)])
    assert_same_update(ours, theirs, before)
    logged, expected = experiment.learner.ledger.take_means(), model.logger.name_to_value
    assert 0.2 < expected["train/clip_fraction"] < 1
    assert logged["loss/policy"] == pytest.approx(expected["train/policy_gradient_loss"], abs=1e-5)
    assert logged["loss/value"] == pytest.approx(expected["train/value_loss"], rel=1e-4)


@pytest.mark.parametrize("env", [{}, IMAGE], ids=["vectors", "images"])
def test_dqn_update(env):
    experiment, model, ours, theirs = pair("dqn", env, {"buffer_size": 100, "learning_rate": 1e-4, "n_steps": 1})
    # With the default of 1e-8, Adam's first step turns a rounding error in a tiny gradient into a whole step.
    model.policy.optimizer.param_groups[0]["eps"] = 1e-5
    optimizer = experiment.learner.optimizer
    optimizer.settings = optimizer.settings.model_copy(update={"adam_eps": 1e-5})
    model.q_net_target.load_state_dict(model.q_net.state_dict())
    experiment.agent.target.follow(experiment.learner)
    # The online network then moves on, so that using the wrong one for targets would show.
    scramble(experiment.learner, 0.02, seed=1)
    for mine, other in zip(ours, theirs, strict=True):
        other.data.copy_(mine)
    rng = np.random.default_rng(0)
    states, following = (random_states(experiment.learner, ROWS, seed) for seed in (0, 1))
    actions, rewards = rng.integers(3, size=ROWS), 2 * rng.normal(size=ROWS).astype(np.float32)
    done = (rng.random(ROWS) < 0.3).astype(np.float32)
    columns = [torch.from_numpy(column[:, None]) for column in (actions, done, rewards)]
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(states, columns[0], following, *columns[1:])
    before = [parameter.clone() for parameter in ours]
    model.train(gradient_steps=1, batch_size=ROWS)
    batch = Transitions(np.zeros(ROWS, int), states.numpy(), actions, rewards, following.numpy(), 0.99 * (1 - done))
    experiment.agent.optimize([batch])
    assert_same_update(ours, theirs, before)


def test_advantages():
    rng, (steps, n_envs) = np.random.default_rng(0), (9, 3)
    rewards, values = rng.normal(size=(steps, n_envs)), rng.normal(size=(steps + 1, n_envs))
    done = rng.random((steps, n_envs)) < 0.2
    space = gym.spaces.Discrete(2)
    buffer = RolloutBuffer(steps, space, space, "cpu", gae_lambda=0.9, gamma=0.95, n_envs=n_envs)
    buffer.rewards[:], buffer.values[:], buffer.episode_starts[1:] = rewards, values[:-1], done[:-1]
    buffer.compute_returns_and_advantage(torch.from_numpy(values[-1]), done[-1])
    experience = Experience(0, n_envs, None, None, rewards.ravel(), None, done.ravel(), done.ravel())
    ours = generalized_advantages(experience, values[:-1].ravel(), values[1:].ravel(), 0.95, 0.9)
    np.testing.assert_allclose(ours, buffer.advantages.ravel(), atol=1e-5)
