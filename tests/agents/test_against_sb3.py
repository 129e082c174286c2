"""Given the same weights and the same batch, an update equals that of stable-baselines3."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from clrl.data.experience import Experience
from clrl.data.returns import generalized_advantages
from tests.helpers import build, random_states, rollout, sampled, scramble, toy

ROWS = 32
IMAGE = {"image": [4, 36, 36]}


def pair(algorithm, env, shared):
    """A clrl experiment and an SB3 model, and their parameters side by side, set to the same values."""
    images = "image" in env
    settings = shared | {"net_arch": None if images else [16, 16], "n_envs": 1, "precision": "float32"}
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
    experiment.agent.optimize([rollout(states, actions, old_log_probs, advantages, returns)])
    assert_same_update(ours, theirs, before)
    logged, expected = experiment.learner.metrics.take_means(), model.logger.name_to_value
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
    batch = sampled(states.numpy(), actions, rewards, following.numpy(), 0.99 * (1 - done))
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


def test_sac_update(monkeypatch):
    shared = {"learning_rate": 1e-3, "tau": 0.1, "buffer_size": 100}
    experiment = build(toy("sac", tasks=1, settings=shared | {"adam_eps": 1e-5, "n_envs": 1}))
    agent, actor, critic = experiment.agent, experiment.learner, experiment.agent.critic
    kwargs = {"net_arch": [16, 16], "optimizer_kwargs": {"eps": 1e-5}}
    env = gym.make("tests.toys:Drift-v0", continuous=True)
    model = sb3.SAC("MlpPolicy", env, policy_kwargs=kwargs, device="cpu", **shared)
    model.set_logger(Logger(None, []))
    for seed, each in enumerate((actor, critic, agent.target)):
        scramble(each, 0.2, seed)

    def weights_of(network):
        layers = [layer for tower in network.towers.values() for layer in (*tower.layers, *tower.heads_for(0).values())]
        return [parameter.detach() for layer in layers for parameter in (layer.weight, layer.bias)]

    *hidden, head, bias = weights_of(actor.network)
    ours = [*hidden, head[:3], bias[:3], head[3:], bias[3:], *weights_of(critic.network)]
    ours += weights_of(agent.target.network)
    theirs = [each for part in (model.actor, model.critic, model.critic_target) for each in part.parameters()]
    for mine, other in zip(ours, theirs, strict=True):
        other.data.copy_(mine)
    rng, before = np.random.default_rng(0), [each.clone() for each in ours]
    states, following = (random_states(actor, ROWS, seed) for seed in (0, 1))
    unsquashed, rewards = rng.normal(size=(ROWS, 3)).astype(np.float32), rng.normal(size=ROWS).astype(np.float32)
    done = (rng.random(ROWS) < 0.3).astype(np.float32)
    columns = [torch.from_numpy(column) for column in (np.tanh(unsquashed), done[:, None], rewards[:, None])]
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(states, columns[0], following, *columns[1:])
    batch = sampled(states.numpy(), unsquashed, rewards, following.numpy(), 0.99 * (1 - done))
    # The second update shows the entropy's weight and the target at work.
    for _ in range(2):
        # They draw for the present states first, and clrl for the next ones.
        noise = list(torch.from_numpy(copy.deepcopy(agent.rng).standard_normal((2, ROWS, 3), np.float32)))
        monkeypatch.setattr("torch.distributions.normal._standard_normal", lambda *_, left=noise, **__: left.pop())
        model.train(gradient_steps=1, batch_size=ROWS)
        agent.optimize([batch])
    for mine, other, start in zip(ours, theirs, before, strict=True):
        assert (mine - start).abs().max() > 1e-4
        torch.testing.assert_close(mine, other.detach(), atol=2e-6, rtol=0)
    assert agent.log_ent_coefs[0].item() == pytest.approx(model.log_ent_coef.item(), abs=1e-7) != 0


@pytest.mark.parametrize("target_kl", [1e-4, 3e-3, 10.0])
def test_target_kl_stops_after_as_many_updates(target_kl):
    shared = {"n_steps": ROWS, "batch_size": ROWS, "n_epochs": 12, "learning_rate": 3e-3, "target_kl": target_kl}
    experiment, model, _, theirs = pair("ppo", {}, shared)
    rng, states = np.random.default_rng(0), random_states(experiment.learner, ROWS)
    policy = experiment.learner.infer(states, 0).outputs["policy"]
    actions = torch.from_numpy(policy.sample(rng))
    log_probs, (advantages, returns) = policy.log_prob(actions), torch.from_numpy(rng.normal(size=(2, ROWS))).float()
    buffer = model.rollout_buffer
    buffer.observations[:, 0], buffer.actions[:, 0], buffer.full = states, actions[:, None], True
    buffer.log_probs[:, 0], buffer.advantages[:, 0], buffer.returns[:, 0] = log_probs, advantages, returns
    model.train()
    experiment.agent.optimize([rollout(states, actions, log_probs, advantages, returns)])
    updates = experiment.learner.updates
    assert updates == model.policy.optimizer.state[theirs[0]]["step"] and (updates == 12) == (target_kl > 1)
