"""The batched CartPoles against the single envs."""

import numpy as np
import pytest

import clrl
from clrl.envs.vector.cartpoles import CartPoleShard
from clrl.envs.vector.vector_env import EnvPool, VectorEnv
from tests.helpers import build, outcome, train_until

CART = {"env": "CartPole-v1", "max_episode_steps": 15, "low": 0, "high": 15}
ARRANGED = {"wrappers": [{"name": "ArrangeObservation", "kwargs": {"order": [3, 0, 2], "scale": [1, -2, 10]}}]}


def config(*tasks):
    return {
        "sequence": {"tasks": list(tasks), "steps_per_task": 200},
        "agent": {"preset": "ppo-classic", "n_envs": 8, "n_steps": 4, "n_epochs": 1},
        "evaluation": {"episodes": 7, "every": 0, "probe_states": 0},
    }


def played(task):
    rng, seen = np.random.default_rng(0), []
    with EnvPool() as pool:
        envs = VectorEnv(task, 8, pool)
        envs.reset({row: row for row in range(8)})
        for step in range(60):
            rows = [1, 2, 5] if step % 7 == 3 else None
            ended = envs.step(rng.integers(task.actions.n, size=3 if rows else 8), rows)
            buffers = envs.buffers
            columns = (
                buffers.observations,
                buffers.final_observations[ended],
                buffers.rewards,
                buffers.terminated,
                buffers.truncated,
            )
            seen.append(np.concatenate(columns, axis=None))
            if step == 30:
                state, envs = envs.state_dict(), VectorEnv(task, 8, pool)
                envs.reset(dict.fromkeys(range(8), 99))
                envs.load_state_dict(state)
        return np.concatenate(seen), envs.finished


@pytest.mark.parametrize(
    ("changes", "others", "tolerance"),
    [
        ({}, [], 0),
        (ARRANGED, [{"env": "Acrobot-v1"}], 0),
        ({"view": "permutation"}, [], 0),
        ({"view": "linear"}, [], 1e-6),
    ],
)
def test_it_plays_the_episodes_of_the_single_envs(changes, others, tolerance, monkeypatch):
    task = build(config(CART | changes, *others)).sequence.tasks[0]
    assert CartPoleShard.fits(task, 8)
    batched, episodes = played(task)
    monkeypatch.setattr(CartPoleShard, "fits", lambda *_: False)
    single, expected = played(task)
    np.testing.assert_allclose(batched, single, rtol=0, atol=tolerance)
    assert episodes == expected and {episode.length == 15 for episode in episodes} == {False, True}


@pytest.mark.parametrize(
    "changes",
    [
        {"kwargs": {"sutton_barto_reward": True}},
        {"parameters": {"length": 1.0}},
        {"parameters": {"length": {"from": 0.5, "to": 1.0}}},
        {"wrappers": [{"name": "TimeAwareObservation"}]},
        {"observations": {"divide_by": 2}},
    ],
)
def test_a_changed_cartpole_is_stepped_singly(changes):
    assert not CartPoleShard.fits(build(config(CART | changes)).sequence.tasks[0], 8)


@pytest.mark.usefixtures("no_pictures")
def test_it_resumes_exactly(out):
    chosen, whole, broken = config(CART | {"view": "linear", "repeat": 2}), out(), out()
    clrl.train(chosen, whole)
    train_until(chosen, broken, 280)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)
