"""A user's vector env gives the transitions of its single envs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import clrl
from clrl.common.state import join_state, split_state
from clrl.envs.snapshots import innermost
from clrl.envs.vector.vector_env import EnvError, EnvPool, VectorEnv
from tests.envs.odd_envs import sequence_of
from tests.envs.test_batch import play
from tests.helpers import outcome, toy, train_until

MODES = [mode.value for mode in AutoresetMode]
BUILT = []


def batch(num_envs, mode, env, kind="sync", limit=None, **kwargs):
    BUILT.append(num_envs)
    return gym.make_vec(env, num_envs, kind, {"autoreset_mode": mode}, max_episode_steps=limit, **kwargs)


class Clocks(gym.vector.VectorEnv):
    """A batched simulator that reuses its arrays. An action adds 1 or 2, and an episode is cut off from 5 on."""

    single_observation_space, single_action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def __init__(self, num_envs, mode):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)} if mode else {}
        self.time, self.over = np.zeros((num_envs, 1), np.float32), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        obeys = self.metadata["autoreset_mode"] is AutoresetMode.DISABLED
        rows = options["reset_mask"] if options and obeys else slice(None)
        self.time[rows], self.over[rows] = 0, False
        return self.time, {}

    def step(self, actions):
        mode, waited, info = self.metadata["autoreset_mode"], self.over, {}
        self.time[:, 0] += 1 + actions
        if mode is AutoresetMode.NEXT_STEP:
            self.time[waited] = 0
        self.over = self.time[:, 0] >= 5
        if mode is AutoresetMode.SAME_STEP:
            info["final_obs"] = self.time.copy()
            self.time[self.over] = 0
        return self.time, 1.0 + actions, np.zeros(self.num_envs, bool), self.over.copy(), info

    def state_dict(self):
        return {"time": self.time, "over": self.over}

    def load_state_dict(self, state):
        self.time, self.over = state["time"], state["over"]


def vector(function, **kwargs):
    return {"env": f"{__name__}:{function}", "vector": True, "kwargs": kwargs}


def transitions(entry, in_lockstep=True, interrupted=False):
    (task,), rng, seen = sequence_of(entry).tasks, np.random.default_rng(0), []
    with EnvPool() as pool:
        envs = VectorEnv(task, 3, pool, in_lockstep)
        envs.reset({0: 7, 1: 3, 2: 50})
        for step in range(40):
            buffers = envs.buffers
            before = buffers.observations.tolist()
            actions = np.array([task.random_action(row, rng) for row in buffers.observations])
            ended = envs.step(actions)
            after = buffers.observations.copy()
            after[ended] = buffers.final_observations[ended]
            rest = (
                actions,
                after,
                buffers.rewards,
                buffers.terminated,
                buffers.truncated,
                np.nan_to_num(buffers.success, nan=-1),
            )
            seen += zip(before, *(column.tolist() for column in rest), strict=True)
            if interrupted and step == 17:
                state, envs = split_state(envs.state_dict(), arrays := []), VectorEnv(task, 3, pool, in_lockstep)
                envs.reset(dict.fromkeys(range(3), 99))
                envs.load_state_dict(join_state(state, arrays))
        envs.close()
    return seen


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("env", "kwargs", "keys"),
    [
        ("CartPole-v1", {}, {"max_episode_steps": 14, "view": "permutation", "name": "cart"}),
        ("Pendulum-v1", {}, {"max_episode_steps": 7}),
        ("CartPole-v1", {}, {"wrappers": ["TimeAwareObservation"], "max_episode_steps": 14}),
        ("tests.envs.odd_envs:Goal-v0", {}, {}),
        *(("tests.envs.odd_envs:Jobs-v0", {"source": source}, {}) for source in ("info", "method", "entry")),
    ],
)
def test_an_env_gives_the_same_transitions_alone_and_as_a_vector_env(env, kwargs, keys, mode):
    expected, entry = transitions({"env": env, "kwargs": kwargs, **keys}), vector("batch", mode=mode, env=env, **kwargs)
    assert any(terminated or truncated for *_, terminated, truncated, _ in expected)
    assert transitions(entry | keys, interrupted=True) == expected
    assert BUILT[-1] == (1 if "wrappers" in keys else 3)
    assert transitions(entry | keys, in_lockstep=False, interrupted=True) == expected


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_so_does_one_in_processes_of_its_own(mode):
    assert transitions(vector("batch", mode=mode, env="CartPole-v1", kind="async")) == transitions("CartPole-v1")


@pytest.mark.parametrize("kind", ["sync", pytest.param("async", marks=pytest.mark.slow)])
def test_a_longer_time_limit_reaches_the_envs_of_a_batch(kind):
    entry = vector("batch", mode="NextStep", env="MountainCar-v0", kind=kind, limit=5)
    assert transitions(entry | {"max_episode_steps": 9}) == transitions(
        {"env": "MountainCar-v0", "max_episode_steps": 9}
    )


@pytest.mark.parametrize("env", ["MiniGrid-Empty-5x5-v0", "MinAtar/Breakout-v1"])
def test_a_suites_env_is_read_alike_as_a_vector_env(env):
    assert sequence_of({"env": env, "vector": True}).observations == sequence_of(env).observations


@pytest.mark.parametrize("in_lockstep", [True, False])
def test_an_unstable_simulation_within_a_vector_env_stops_a_run(in_lockstep, tmp_path, monkeypatch):
    # MuJoCo logs its warning to a file.
    monkeypatch.chdir(tmp_path)
    (task,) = sequence_of({"env": "HalfCheetah-v5", "vector": True, "max_episode_steps": 2}).tasks
    with EnvPool() as pool:
        envs = VectorEnv(task, 1, pool, in_lockstep)
        envs.reset({0: 0})
        innermost(envs._shard._envs if in_lockstep else envs._shard.envs[0]).data.qvel[:] = 1e12
        with pytest.raises(EnvError, match="unstable"):
            play(envs, 2)


def test_the_envs_of_a_batch_share_the_layout_that_they_draw():
    lake = {"env": "FrozenLake-v1", "kwargs": {"map_name": None, "is_slippery": False}}
    assert transitions(lake | {"vector": True}) == transitions(lake)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("limit", [None, 3])
def test_no_transition_of_a_batched_simulator_spans_two_episodes(mode, limit):
    seen = transitions(vector("Clocks", mode=mode) | {"max_episode_steps": limit}, interrupted=True)
    for row in range(3):
        time = steps = 0
        for before, action, after, reward, _, truncated, _ in seen[row::3]:
            assert (before, after, reward) == ([time], [time + 1 + action], 1 + action)
            time, steps = time + 1 + action, steps + 1
            assert truncated == (time >= 5 or steps == limit)
            time, steps = (0, 0) if truncated else (time, steps)


@pytest.mark.parametrize("mode", MODES)
def test_reset_options_reach_the_episodes_that_a_vector_env_begins(mode):
    entry = vector("batch", mode=mode, env="CartPole-v1") | {"reset_options": {"low": 0.2, "high": 0.2}}
    seen = transitions(entry)
    starts = [after[0] for before, after in zip(seen, seen[3:], strict=False) if before[4]]
    assert len(starts) > 3 and np.allclose(starts, 0.2)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (vector("Clocks", mode=None), r"set its metadata\['autoreset_mode'\]"),
        (vector("transitions"), "must take the argument num_envs"),
        (vector("batch", num_envs=4), "set agent.n_envs"),
        (vector("batch") | {"parameters": {"gravity": 1}}, "Pass the values as kwargs"),
        ({"env": f"{__name__}:batch"}, "add vector: true"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*AutoresetMode")
def test_a_vector_env_that_cannot_be_read_is_refused(entry, cause):
    with pytest.raises(clrl.ConfigError, match=cause):
        sequence_of(entry)


@pytest.mark.usefixtures("no_pictures")
def test_a_run_on_vector_envs_resumes_exactly(out):
    tasks = [vector("batch", mode="NextStep", env="CartPole-v1"), {"env": "CartPole-v1", "vector": True}]
    config = toy(sequence={"tasks": tasks, "steps_per_task": 150})
    expected = outcome(clrl.train(config, out()).path)
    for step in (70, 220):
        train_until(config, broken := out(), step)
        clrl.resume(broken)
        assert outcome(broken) == expected
