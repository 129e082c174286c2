"""Action masks, from the env to the end of the agent's observation."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import clrl
from clrl import ConfigError
from clrl.envs.vector.vector_env import EnvError, EnvPool
from tests.envs.odd_envs import Echo, Jobs, register, sequence_of
from tests.envs.test_batch import opened, play
from tests.helpers import outcome, toy, train_until

SOURCES = ["info", "method", "entry"]


def jobs(source="info", **keys):
    return {"env": "tests.envs.odd_envs:Jobs-v0", "kwargs": {"source": source}, **keys}


def masked(mask, **spaces):
    class Masked(Echo):
        def action_masks(self):
            return mask() if callable(mask) else mask

    return register(Masked, **spaces)


@pytest.mark.parametrize("source", SOURCES)
def test_the_mask_ends_the_observation_and_random_actions_obey_it(source):
    (task,) = sequence_of(jobs(source)).tasks
    assert (task.observations.shape, task.observations.mask) == ((2 * Jobs.COUNT,), Jobs.COUNT)
    with EnvPool() as pool:
        envs = opened(task, pool)
        for _ in range(Jobs.COUNT):
            left, mask = np.split(envs.buffers.observations, 2, axis=1)
            assert (left == mask).all()
            play(envs, 1)
    assert len(envs.finished) == 3 and envs.buffers.final_observations[:, Jobs.COUNT :].all()


def test_a_mask_can_be_ignored():
    assert sequence_of("Taxi").observations.mask == 6
    assert sequence_of({"env": "Taxi", "without": ["action_mask"]}).observations.shape == (500,)


def test_a_mask_follows_views_and_padding_and_another_task_allows_everything():
    first = {"env": masked([0, 1]), "view": {"kind": "linear", "size": 2}}
    tasks = sequence_of(first, register(Echo, actions=Discrete(4)), one_action_space=True).tasks
    one, other = (task.make_env().reset(seed=0)[0] for task in tasks)
    assert one[2:].tolist() == [0, 0, 1, 0, 0] and other[3:].tolist() == [1] * 4


def test_an_image_is_packed_in_front_of_its_mask():
    env = sequence_of(masked([1, 0], observations=Box(0, 255, (5, 5, 3), np.uint8))).tasks[0].make_env()
    observation = env.reset(seed=0)[0]
    np.testing.assert_allclose(observation, [*env.unwrapped.shown.transpose(2, 0, 1).ravel() / 255, 1, 0], rtol=1e-6)


@pytest.mark.parametrize("mask", [np.array([0, 1, 1, 0, 1]), ([0, 1], [1, 0, 1])], ids=["flat", "for each choice"])
def test_each_of_several_choices_has_its_part_of_the_mask(mask):
    envs = (masked(mask, actions=MultiDiscrete([2, 3])), register(Echo, actions=MultiDiscrete([3, 3, 2])))
    task, rng = sequence_of(*envs, one_action_space=True).tasks[0], np.random.default_rng(0)
    observation = task.make_env().reset(seed=0)[0]
    assert observation[3:].tolist() == [0, 1, 0, 1, 0, 1, 1, 0]
    assert {tuple(task.random_action(observation, rng)) for _ in range(30)} == {(1, 0, 0), (1, 2, 0)}


def test_selected_actions_keep_their_own_entries():
    wrappers = [{"name": "SelectActions", "kwargs": {"actions": [2, 0, 1]}}]
    (task,) = sequence_of({"env": masked([1, 1, 0], actions=Discrete(3)), "wrappers": wrappers}).tasks
    assert task.make_env().reset(seed=0)[0][3:].tolist() == [0, 1, 1]


class Reversed(gym.ActionWrapper):
    def action(self, action):
        return self.action_space.n - 1 - action


class ReversedWithMask(Reversed):
    def action_masks(self):
        return self.env.get_wrapper_attr("action_masks")()[::-1]


def test_a_wrapper_that_renumbers_actions_must_renumber_the_mask():
    with pytest.raises(ConfigError, match=r"Reversed changes actions.*action_masks\(\)"):
        sequence_of({"env": "Taxi", "wrappers": [f"{__name__}:Reversed"]})
    sequence_of({"env": "CartPole-v1", "wrappers": [f"{__name__}:Reversed"]})
    (task,) = sequence_of({"env": masked([1, 0]), "wrappers": [f"{__name__}:ReversedWithMask"]}).tasks
    assert task.make_env().reset(seed=0)[0][3:].tolist() == [0, 1]


def test_an_entry_beside_continuous_actions_is_an_ordinary_one():
    space = Dict(action_mask=MultiBinary(2), position=Box(0, 1, (3,)))
    layout = sequence_of(register(Echo, observations=space, actions=Box(-1, 1, (2,)))).observations
    assert (layout.shape, layout.mask) == ((5,), 0)


@pytest.mark.parametrize(
    ("mask", "cause"), [([0, 0], "allows no action"), ([1, 1, 1], "needs 2 entries"), ([0, -np.inf], "1 for a legal")]
)
def test_a_faulty_mask_is_refused(mask, cause):
    with pytest.raises(ConfigError, match=cause):
        sequence_of(masked(mask))


def test_no_legal_action_in_training_is_a_clear_error():
    mask = [1, 1]
    with EnvPool() as pool:
        envs = opened(sequence_of({"env": masked(mask), "name": "stuck"}).tasks[0], pool)
        mask[:] = 0, 0
        with pytest.raises(EnvError, match=r"^task 'stuck': its action mask allows no action"):
            play(envs, 1)


@pytest.mark.parametrize("at_first", [False, True])
def test_a_mask_that_comes_or_goes_is_an_error(at_first):
    info = {"action_mask": [1, 1] if at_first else None}
    env = register(Echo, spoil=lambda *result: (*result[:4], info))
    with EnvPool() as pool:
        play(envs := opened(sequence_of(env).tasks[0], pool), 1)
        info["action_mask"] = None if at_first else [1, 1]
        with pytest.raises(EnvError, match="at some steps only"):
            play(envs, 1)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("agent", "task"),
    [
        ("dqn", jobs()),
        pytest.param("ppo", jobs("entry"), marks=pytest.mark.slow),
        pytest.param(
            "ppo",
            {"env": "Hopper-v5", "physics": {"scale": {"dof_damping": {"from": 1, "to": 9}}}},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "ppo",
            {"env": "pong", "kwargs": {"continuous": True, "obs_type": "ram"}, "max_episode_steps": 30},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_run_resumes_exactly_in_the_middle_of_an_episode(agent, task, out):
    config = toy(agent, settings={"n_envs": 3}, sequence={"tasks": [task], "steps_per_task": 150})
    train_until(config, broken := out(), 70)
    clrl.resume(broken)
    assert outcome(broken) == outcome(clrl.train(config, out()).path)
