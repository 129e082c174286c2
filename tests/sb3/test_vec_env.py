import numpy as np
import pytest
from stable_baselines3 import PPO

from clrl import ConfigError

NOISE = {"env": "Sb3Noise-v0"}


def test_a_boundary_truncates_and_shows_each_side_under_its_own_identity(make_env):
    env = make_env(steps=6, task_identity="input", identity_scale=3)
    assert (env.observation_space.shape, env.action_space.n, env.total_steps) == ((8,), 3, 12)
    assert env.reset()[:, 4:].tolist() == [[0, 0, 3, 0]] * 2
    steps = [env.step(np.zeros(2, int)) for _ in range(6)]
    assert [dones.tolist() for _, _, dones, _ in steps] == [[False] * 2, [False] * 2, [True] * 2] * 2
    assert [infos[0]["task"] for *_, infos in steps] == ["CartPole-v1"] * 3 + ["Acrobot-v1"] * 3
    observations, _, _, infos = steps[2]
    assert observations[:, 6:].tolist() == [[0, 3]] * 2
    for info in infos:
        assert info["TimeLimit.truncated"] and "episode" not in info
        assert info["terminal_observation"][4:].tolist() == [0, 0, 3, 0]


def test_rewards_are_scaled_for_learning_and_returns_are_raw(make_env):
    env = make_env([NOISE | {"reward_scale": 0.25}], steps=10)
    env.reset()
    *_, (_, rewards, dones, infos) = (env.step(np.zeros(2, int)) for _ in range(5))
    assert rewards.tolist() == [0.25, 0.25] and dones.all()
    assert (infos[0]["episode"]["r"], infos[0]["episode"]["l"]) == (5, 5)
    # The episode really ended on the boundary's step, so there is nothing to bootstrap from.
    assert not infos[0]["TimeLimit.truncated"]


def test_the_models_seed_decides_the_order_and_the_episodes(make_env, make_model):
    def start(seed):
        env = make_env([NOISE | {"repeat": 6}], sequence={"shuffle": True})
        make_model(PPO, env, seed=seed)
        return env.reset().tolist(), [segment.tasks[0].index for segment in env.sequence.segments]

    first, again, other = start(1), start(1), start(2)
    assert first == again and first[0] != other[0] and first[1] != other[1]


def test_a_hidden_identity_stays_hidden(make_env):
    assert make_env(sequence={"hide_identity": True}, task_identity="input").observation_space.shape == (6,)


def test_a_joint_sequence_shares_the_envs_between_its_tasks(make_env):
    env = make_env(n_envs=4, sequence={"joint": True}, task_identity="input")
    assert env.reset()[:, 6:].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert env.step(np.zeros(4, int))[1].tolist() == [1, 1, -1, -1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_envs": 3}, "3 does not divide the 64 steps"),
        ({"n_envs": 0}, "n_envs"),
        ({"n_envs": 1, "sequence": {"joint": True}}, "shared evenly"),
        ({"task_identity": "head"}, "one head"),
        ({"tasks": ["CartPole-v1", "Pendulum-v1"]}, "cannot share one head"),
        ({"tasks": [NOISE | {"kwargs": {"shape": [1, 4, 4]}}], "task_identity": "input"}, "not to images"),
    ],
)
def test_bad_input_is_refused(make_env, options, message):
    with pytest.raises(ConfigError, match=message):
        make_env(**options)


def test_what_only_clrls_agents_obey_is_refused(make_env):
    with pytest.raises(ConfigError, match="ignore its action masks"):
        make_env([{"env": "Sb3Noise-v0", "kwargs": {"masked": True}}])
    with pytest.raises(ConfigError, match="follow until and agent"):
        make_env([{"env": "CartPole-v1", "high": 20}], sequence={"order": [{"task": "CartPole-v1", "until": 0.9}]})
