"""The env that is played is the one that was asked for."""

import random
import re
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from clrl import ConfigError
from clrl.envs.vector.vector_env import EnvPool
from clrl.tasks.config import TaskConfig
from tests.envs.odd_envs import Echo, register, sequence_of
from tests.envs.test_batch import opened, play


def task_of(env, seed=0, **keys):
    return sequence_of({"env": env, **keys}, seed=seed).tasks[0]


class Keeps(Echo):
    def __init__(self, config=None, shape: tuple[int, ...] = (), more=None):
        super().__init__()
        self.sign, self.shape, self.more = (config or {}).pop("sign", 1), shape, more


gym.register("Keeps-v0", Keeps)


def test_each_copy_gets_kwargs_of_its_own():
    task = task_of("Keeps-v0", kwargs={"config": {"sign": -1}})
    assert [task.make_env().unwrapped.sign for _ in range(2)] == [-1, -1]
    assert task.config.kwargs == {"config": {"sign": -1}}


def test_tuples_and_numbered_keys_survive_being_stored():
    more = {"goal": (1, (2, 3)), "prices": {0: 1.5, (1, 2): [3]}}
    stored = TaskConfig(env="Keeps-v0", kwargs={"more": more, "shape": [1, 2]}).model_dump(mode="json")
    env = sequence_of(stored).tasks[0].make_env().unwrapped
    assert (env.more, env.shape) == (more, (1, 2))


def test_a_list_becomes_the_tuple_that_a_wrapper_wants():
    env = register(Echo, observations=Box(0, 255, (24, 32, 3), np.uint8))
    task = task_of(env, wrappers=[{"name": "ResizeObservation", "kwargs": {"shape": [12, 16]}}])
    assert task.observations.shape == (3, 12, 16)


def test_reset_options_reach_every_reset():
    task = task_of("CartPole-v1", reset_options={"low": 0.1, "high": 0.15}, max_episode_steps=1)
    with EnvPool() as pool:
        envs = opened(task, pool, 8)
        for _ in range(3):
            assert ((envs.buffers.observations >= 0.1) & (envs.buffers.observations <= 0.15)).all()
            play(envs, 1)


TURNING = {"name": "SelectActions", "kwargs": {"actions": [0, 1]}}


def limited(steps):
    return {"wrappers": [{"name": "TimeLimit", "kwargs": {"max_episode_steps": steps}}]}


@pytest.mark.parametrize(
    ("env", "keys", "length"),
    [
        ("MountainCar-v0", limited(300), 300),
        ("MountainCar-v0", limited(300) | {"without": ["longer_limits"]}, 200),
        ("MountainCar-v0", limited(30) | {"max_episode_steps": 300}, 30),
        ("MiniGrid-Empty-Random-6x6-v0", {"max_episode_steps": 300, "wrappers": [TURNING]}, 300),
        (register(lambda: gym.make("MountainCar-v0")), {"max_episode_steps": 300}, 300),
    ],
)
def test_a_tasks_time_limit_replaces_the_envs_own(env, keys, length):
    with EnvPool() as pool:
        play(envs := opened(task_of(env, **keys), pool, 1), 300)
    assert envs.finished[0].length == length


def test_a_time_limit_that_the_tasks_own_would_cut_short_is_refused():
    with pytest.raises(ConfigError, match="max_episode_steps ends episodes before"):
        task_of("MountainCar-v0", max_episode_steps=30, **limited(300))


def test_a_longer_limit_lengthens_a_game():
    assert (
        task_of("pong", max_episode_steps=50_000).make_env().unwrapped.ale.getInt("max_num_frames_per_episode")
        == 200_000
    )


def test_a_wrapper_that_falsifies_scores_is_refused_within_an_env_too():
    with pytest.raises(ConfigError, match=r"NormalizeReward would also act.*agent\.normalize_rewards"):
        task_of(register(lambda: gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))))


@pytest.mark.parametrize(("low", "high"), [(287, 299), (-1e-4, 1e-4)])
def test_observations_in_extreme_units_need_the_normaliser(low, high):
    task = task_of(register(Echo, observations=Box(low, high, (2,))))
    task.check_units(True, False)
    with pytest.raises(ConfigError, match=r"agent\.normalize_observations"):
        task.check_units(False, True)


@pytest.mark.parametrize(("reward", "scale"), [(-1e6, "1e-06"), (1e-7, "1e+07")])
def test_rewards_in_extreme_units_need_a_scale(reward, scale):
    env = register(Echo, spoil=lambda observation, _, *rest: (observation, reward, *rest))
    task_of(env, reward_scale=scale).check_units(False, False)
    with pytest.raises(ConfigError, match=re.escape(f"reward_scale: {scale}")):
        task_of(env).check_units(True, False)


def test_all_copies_of_a_task_have_one_layout_which_follows_from_the_seed():
    def maps(seed):
        tasks = sequence_of({"env": "FrozenLake-v1", "kwargs": {"map_name": None}, "repeat": 2}, seed=seed).tasks
        return [{task.make_env().unwrapped.desc.tobytes() for _ in range(3)} for task in tasks]

    (first,), (second,) = maps(0)
    assert first != second and maps(0) == [{first}, {second}] != maps(1)
    assert np.random.default_rng().random() != np.random.default_rng().random()


class Maze(Echo):
    """One generator without a seed draws its layout, and then the noise of its episodes."""

    def __init__(self, generator=np.random.default_rng, noise=1):
        super().__init__()
        self.rng, self.noise = generator(), noise
        self.layout = self.rng.random()

    def _show(self):
        return np.float32([self.layout, self.noise * self.rng.random(), 0])


def hidden_generator():
    draw = np.random.default_rng().spawn(1)[0].random
    return SimpleNamespace(random=lambda: draw())


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState, hidden_generator])
def test_copies_share_the_layout_that_a_generator_of_their_own_draws_and_not_its_noise(generator):
    task = task_of(register(Maze, generator=generator))
    with EnvPool() as pool:
        layouts, noise, _ = opened(task, pool, 4).buffers.observations.T
        assert len(set(layouts)) == 1 and len(set(noise)) == 4
        assert play(opened(task, pool), 3) == play(opened(task, pool), 3)


def test_copies_that_differ_all_the_same_are_refused():
    with pytest.raises(ConfigError, match="differ once they are built"):
        task_of(register(Maze, generator=random.Random, noise=0))


class LateMaze(Echo):
    def __init__(self, redraws):
        super().__init__()
        self.redraws, self.layout = redraws, None

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        if self.layout is None or (self.redraws and seed is not None):
            self.layout = self.np_random.integers(4)
        return self._show(), {}

    def _show(self):
        return np.float32([self.layout, 1, 0])


def test_a_layout_that_each_copy_draws_at_its_first_reset_is_refused():
    assert not task_of(register(LateMaze, redraws=True)).trial.remembers_episodes
    with pytest.raises(ConfigError, match="keeps what it draws at its first reset"):
        task_of(register(LateMaze, redraws=False))


def test_each_draw_of_a_repeated_task_has_the_actions_that_its_parameters_give():
    tasks = sequence_of(
        {"env": "Pendulum-v1", "parameters": {"max_torque": {"low": 0.5, "high": 4}}, "repeat": 3}
    ).tasks
    torques = [task.recipe.parameters["max_torque"] for task in tasks]
    assert [task.actions.high[0] for task in tasks] == pytest.approx(torques)


class History(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.length = 4


def test_a_parameter_that_both_a_wrapper_and_its_env_have_is_refused():
    with pytest.raises(ConfigError, match="could mean that of History or of CartPoleEnv"):
        task_of("CartPole-v1", wrappers=[f"{__name__}:History"], parameters={"length": 8})


def test_a_constructor_can_count_with_a_whole_parameter():
    assert task_of("MiniGrid-Empty-5x5-v0", parameters={"max_steps": 20}).make_env().unwrapped.max_steps == 20


class Days(Echo):
    day = -1

    def __init__(self, moves_on):
        super().__init__()
        self.moves_on = moves_on

    def reset(self, *, seed=None, options=None):
        self.day = self.moves_on(self.day, seed)
        return self._show(), {}

    def _show(self):
        return np.float32([self.day, 0, 0])


@pytest.mark.parametrize(
    ("moves_on", "remembers"),
    [
        (lambda day, seed: day + 1, True),
        (lambda day, seed: day + 1 if seed is None else 0, True),
        (lambda day, seed: day + 1 if seed is None else seed, False),
        (lambda day, seed: 0, False),
    ],
)
def test_an_env_that_moves_on_with_each_reset_is_recognised(moves_on, remembers):
    assert task_of(register(Days, moves_on=moves_on)).trial.remembers_episodes is remembers


@pytest.mark.parametrize("question", ["first", "two_back", "repeated"])
def test_a_memory_task_pays_1_for_recall_and_nothing_without_it(question):
    env = task_of("clrl/Recall-v0", kwargs={"question": question}).make_env()

    def mean_return(policy, episodes):
        total = 0
        for seed in range(episodes):
            seen, over = [env.reset(seed=seed)[0]], False
            while not over:
                observation, reward, over, *_ = env.step(policy([int(each[0] > 0) for each in [*seen[:1] * 2, *seen]]))
                total += reward
                seen.append(observation)
        return total / episodes

    answers = {"first": lambda t: t[0], "two_back": lambda t: t[-3], "repeated": lambda t: int(t[-1] == t[-2])}
    assert mean_return(answers[question], 20) == 1
    # The other two policies of the toss in view are the opposites of these.
    assert all(abs(mean_return(policy, 400)) < 0.15 for policy in (lambda t: 0, lambda t: t[-1]))
