import os
import sys
import time

import gymnasium as gym
import numpy as np
import pytest

import clrl
from clrl.common.state import join_state, split_state
from clrl.envs.vector.vector_env import EnvError, EnvPool, VectorEnv
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence
from tests.helpers import toy


def task(env, **keys):
    return Sequence(SequenceConfig.parse({"tasks": [{"env": env, **keys}]}), 0).tasks[0]


def opened(task, pool, size=3, first_seed=0):
    envs = VectorEnv(task, size, pool)
    envs.reset({row: first_seed + row for row in range(size)})
    return envs


def play(envs, steps):
    rng, trace = np.random.default_rng(0), []
    for _ in range(steps):
        ended = envs.step(np.array([envs.task.random_action(row, rng) for row in envs.buffers.observations]))
        trace.append((envs.buffers.observations.tobytes(), envs.buffers.rewards.tolist(), ended.tolist()))
    return trace


def test_an_episode_ends_and_restarts_within_one_step():
    with EnvPool() as pool:
        envs = opened(task("tests.toys:Counter-v0", max_episode_steps=3), pool)
        play(envs, 3)
        buffers = envs.buffers
        assert buffers.truncated.all() and not buffers.terminated.any()
        assert (buffers.final_observations[:, 1] == 3).all() and (buffers.observations[:, 1] == 0).all()
        assert envs.finished == [(3.0, 3, None, row) for row in range(3)]


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_workers():
    ant, traces = task("Ant-v5", max_episode_steps=20), []
    for processes in (1, 2, 3):
        with EnvPool(processes) as pool:
            traces.append(play(opened(ant, pool, size=4), 30))
    assert traces[0] == traces[1] == traces[2]


STACKED = [{"name": "FrameStackObservation", "kwargs": {"stack_size": 3}}, "FlattenObservation"]
STICKY = [{"name": "StickyAction", "kwargs": {"repeat_action_probability": 0.5}}, "TimeAwareObservation"]
MUJOCO = ["HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedPendulum", "InvertedDoublePendulum"]
MUJOCO += ["Pusher", "Reacher", "Swimmer", "Walker2d"]
MINATAR = ["Asterix", "Freeway", "Seaquest", "SpaceInvaders"]
CLASSIC = [
    "CartPole-v1",
    "Acrobot-v1",
    "Pendulum-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "FrozenLake-v1",
    "Taxi",
]


@pytest.mark.parametrize(
    ("env", "wrappers"),
    [
        *((name, []) for name in (*CLASSIC, "Ant-v5", "MinAtar/Breakout-v0")),
        *(pytest.param(f"{name}-v5", [], marks=pytest.mark.slow) for name in MUJOCO),
        *(pytest.param(f"MinAtar/{name}-v0", [], marks=pytest.mark.slow) for name in MINATAR),
        ("CartPole-v1", STACKED),
        ("CartPole-v1", STICKY),
    ],
)
def test_a_batch_continues_exactly_from_its_saved_state(env, wrappers):
    chosen = task(env, wrappers=wrappers, max_episode_steps=40)
    with EnvPool() as pool:
        original, restored = opened(chosen, pool, 2), opened(chosen, pool, 2, first_seed=50)
        play(original, 33)
        original.finished.clear()
        arrays = []
        restored.load_state_dict(join_state(split_state(original.state_dict(), arrays), arrays))
        assert play(restored, 15) == play(original, 15)
        assert restored.finished == original.finished


@pytest.mark.parametrize(
    ("fault", "processes", "message"),
    [
        ("raise", 1, "(?s)toys.py.*ZeroDivisionError: the toy broke"),
        ("raise", 2, "(?s)toys.py.*ZeroDivisionError: the toy broke"),
        pytest.param("die", 2, "worker died with exit status -9", marks=pytest.mark.slow),
        pytest.param("hang", 2, "worker hung", marks=pytest.mark.slow),
        ("hang", 1, "(?s)toys.py.*env hung"),
        ("observation", 1, "an observation that is NaN"),
        ("reward", 1, "a reward that is NaN or infinite"),
    ],
)
def test_a_failing_env_gives_a_clear_error(fault, processes, message):
    kwargs = {"fault": fault, "after": 20, "unless_pid": os.getpid() if processes > 1 else None}
    with EnvPool(processes, timeout=1) as pool:
        envs = opened(task("tests.toys:Counter-v0", name="fragile", kwargs=kwargs), pool)
        workers = [worker.process for worker in pool.workers_for(envs.task, 3)]
        with pytest.raises(EnvError, match=message) as error:
            play(envs, 25)
    assert "'fragile'" in str(error.value)
    assert all(worker.poll() is not None for worker in workers)


def test_frames_that_a_skipping_wrapper_holds_are_saved():
    skipping = task("CartPole-v1", wrappers=[{"name": "MaxAndSkipObservation", "kwargs": {"skip": 4}}])
    with EnvPool() as pool:
        original = opened(skipping, pool)
        for _ in range(11):
            restored = opened(skipping, pool, first_seed=50)
            restored.load_state_dict(original.state_dict())
            assert play(restored, 3) == play(original, 3)


class GivesUp(gym.Wrapper):
    """Past the steps of a trial, and in any process but `spared`, it exits or hangs when it is closed."""

    def __init__(self, env, hangs=False, spared=None):
        super().__init__(env)
        self.hangs, self.steps = hangs, -np.inf if spared == os.getpid() else 0

    def step(self, action):
        self.steps += 1
        return sys.exit() if self.steps > 20 and not self.hangs else self.env.step(action)

    def close(self):
        time.sleep(60 * (self.hangs and self.steps > 20))


def giving_up(processes, hangs):
    kwargs = {"hangs": hangs, "spared": os.getpid() if processes > 1 else None}
    return task("CartPole-v1", wrappers=[{"name": f"{__name__}:GivesUp", "kwargs": kwargs}])


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_env_that_calls_exit_is_an_error(processes):
    with EnvPool(processes) as pool, pytest.raises(EnvError, match=r"'CartPole-v1': the env called sys\.exit"):
        play(opened(giving_up(processes, hangs=False), pool), 25)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_env_that_hangs_in_close_is_named_and_the_run_goes_on(processes):
    with EnvPool(processes, timeout=2) as pool:
        envs = opened(giving_up(processes, hangs=True), pool)
        before = play(envs, 25)
        envs.close()
        assert play(opened(envs.task, pool), 25) == before
    (warning,) = pool.warnings
    assert "could not be closed" in warning and "in close" in warning


@pytest.mark.slow
@pytest.mark.usefixtures("no_pictures")
def test_a_visit_whose_envs_hang_in_close_is_saved_and_evaluated(out):
    entry = giving_up(1, hangs=True).config.model_dump() | {"max_episode_steps": 5}
    config = toy(settings={"n_envs": 1}, sequence={"tasks": [entry], "steps_per_task": 64}, env_timeout=1)
    results = clrl.train(config, out()).results
    assert (results["status"], results["steps"]) == ("complete", 64)
    assert any("could not be closed" in warning for warning in results["warnings"])
