"""What is found or refused before training."""

import random

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text

import clrl
from clrl import ConfigError
from clrl.common.state import join_state, split_state
from clrl.envs.vector.vector_env import EnvError, EnvPool, VectorEnv
from tests.envs.odd_envs import Echo, Rig, register, sequence_of
from tests.envs.test_batch import opened, play
from tests.helpers import build, toy

SB3 = "stable_baselines3.common.atari_wrappers"


class OldStep(Echo):
    def step(self, action):
        return self._show(), 1.0, True, {}


class OldReset(Echo):
    def reset(self, *, seed=None, options=None):
        return self._show()


class NoSeed(Echo):
    def reset(self):
        return self._show(), {}


@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize(
    ("kind", "cause"),
    [(OldStep, "step returns four values"), (OldReset, "reset returns no info"), (NoSeed, "reset does not take seed")],
)
def test_the_old_gym_api_is_named(kind, cause, size, limit):
    with pytest.raises(ConfigError, match=f"{cause}.*old gym API.*terminated, truncated, info"):
        sequence_of(register(kind, limit, observations=Box(0, 1, (size,))))


@pytest.mark.parametrize("role", ["observations", "actions"])
def test_a_space_of_the_old_gym_is_named(role):
    old = type("Box", (), {"__module__": "gym.spaces.box"})()
    with pytest.raises(ConfigError, match="old gym package"):
        sequence_of(register(Echo, **{role: old}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda o, *rest: (o[:1], *rest), r"after its step, the observation has shape \(1,\).*declares shape \(3,\)"),
        (lambda o, *rest: ({"a": o}, *rest), "the observation has a dict"),
        (lambda o, *rest: (None, *rest), "the observation has a NoneType"),
        (lambda o, *rest: (o * np.nan, *rest), "holds NaN"),
        (lambda o, r, *rest: (o, None, *rest), "None as reward"),
        (lambda o, r, *rest: (o, np.ones(2), *rest), "as reward, which must be one finite number"),
        (lambda o, r, t, *rest: (o, r, np.ones(2, bool), *rest), "as terminated"),
        (lambda *result: (*result[:4], "text"), "as info, which must be a dict"),
        (lambda *_: {}[0], r"KeyError: 0 \(in <lambda>, at line \d+ of test_trial.py\)"),
    ],
)
def test_what_a_step_returns_is_checked(spoil, message):
    with pytest.raises(ConfigError, match=f"tasks.1: .*{message}"):
        sequence_of("CartPole-v1", register(Echo, spoil=spoil))


@pytest.mark.parametrize(
    ("space", "shown", "message"),
    [
        (Discrete(3), 3, "is 3, which is not in Discrete"),
        (Dict(a=Discrete(2), b=Discrete(2)), {"a": 0}, "lacks 'b'"),
        (Box(0, 255, (4, 4), np.uint8), np.full((4, 4), 0.5), "values that are not uint8"),
        (Text(3), "abc", "a network cannot read Text"),
    ],
)
def test_an_observation_must_fit_its_space(space, shown, message):
    with pytest.raises(ConfigError, match=message):
        sequence_of(register(Echo, observations=space, spoil=lambda _, *rest: (shown, *rest)))


@pytest.mark.parametrize(
    ("wrapper", "advice"),
    [
        (f"{SB3}:EpisodicLifeEnv", "kwargs.terminal_on_life_loss"),
        (f"{SB3}:ClipRewardEnv", "clip_rewards"),
        (f"{SB3}:FireResetEnv", "kwargs.fire_reset"),
        (f"{SB3}:NoopResetEnv", "kwargs.noop_max"),
        (f"{SB3}:WarpFrame", "kwargs.screen_size"),
        (f"{SB3}:AtariWrapper", "already preprocessed"),
        ("AtariPreprocessing", "already preprocessed"),
        (f"{SB3}:MaxAndSkipEnv", "a step lasts 16"),
        ({"name": "FrameStackObservation", "kwargs": {"stack_size": 4}}, "already stacks"),
        ({"name": "StickyAction", "kwargs": {"repeat_action_probability": 0.25}}, "already sticky"),
        ("tests.envs.odd_envs:EndsWithALife", "before the game is over"),
        ("minigrid.wrappers.FlatObsWrapper", "write 'minigrid.wrappers:FlatObsWrapper'"),
    ],
)
def test_a_wrapper_that_does_not_fit_is_refused_with_what_to_write(wrapper, advice):
    with pytest.raises(ConfigError, match=advice):
        sequence_of({"env": "breakout", "wrappers": [wrapper]})


def test_a_wrapper_may_skip_frames_where_the_game_does_not():
    env = (
        sequence_of({"env": "pong", "kwargs": {"frameskip": 1}, "wrappers": [f"{SB3}:MaxAndSkipEnv"]})
        .tasks[0]
        .make_env()
    )
    env.reset(seed=0)
    assert np.diff([env.step(0) and env.unwrapped.ale.getFrameNumber() for _ in range(2)]) == 4


@pytest.mark.parametrize(
    ("env", "name", "is_idle"),
    [
        ("InvertedPendulum-v5", "friction", True),
        ("Reacher-v5", "gravity", True),
        *(("Hopper-v5", name, False) for name in ("friction", "gravity", "mass")),
        ("Ant-v5", "friction", False),
    ],
)
def test_physics_without_effect_is_refused(env, name, is_idle):
    task = {"env": env, "physics": {name: 0.5}}
    if is_idle:
        with pytest.raises(ConfigError, match=f"physics.{name} has no effect"):
            sequence_of(task)
    assert sequence_of(task | {"without": ["checks"] * is_idle}).tasks[0].recipe.physics == {name: 0.5}


STIFF_CART = """<mujoco><option timestep="0.02"/><worldbody><body>
<joint name="rail" type="slide" axis="1 0 0"/><geom type="box" size="0.1 0.05 0.05" mass="0.1"/>
<body><joint type="hinge" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 0.5" size="0.02" mass="0.1"/></body>
</body></worldbody><actuator><position joint="rail" kp="1e8" ctrlrange="-1 1"/></actuator></mujoco>"""


def test_an_unstable_simulation_is_refused_in_the_trial_and_stops_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cart.xml").write_text(STIFF_CART)
    with pytest.raises(ConfigError, match="unstable"):
        sequence_of({"env": "InvertedPendulum-v5", "kwargs": {"xml_file": "./cart.xml"}})
    with EnvPool() as pool:
        envs = opened(sequence_of("HalfCheetah-v5").tasks[0], pool)
        envs._shard.envs[1].unwrapped.data.qvel[:] = 1e12
        play(envs, 2)
        # As when an evaluation cuts an episode off.
        with pytest.raises(EnvError, match="'HalfCheetah-v5': the simulation was unstable"):
            envs.reset({1: 0})


def test_loading_a_model_prints_nothing(capfd):
    sequence_of("HalfCheetah-v5").tasks[0].make_env()
    assert capfd.readouterr() == ("", "")


def test_an_identity_that_is_never_trained_is_refused():
    tasks = ["CartPole-v1", {"env": "CartPole-v0", "eval_only": True}]
    with pytest.raises(ConfigError, match=r"never trained.*evaluate_as"):
        build(toy(sequence={"tasks": tasks}))
    tasks[1]["evaluate_as"] = "CartPole-v1"
    assert build(toy(sequence={"tasks": tasks})).sequence.tasks[1].identity == 0


@pytest.mark.parametrize(("exclusive", "reason"), [(True, "already connected"), (False, "change each other's state")])
def test_a_simulator_that_exists_once_is_recognised(exclusive, reason):
    plan = sequence_of({"env": "Rig-v0", "kwargs": {"exclusive": exclusive}})
    assert reason in plan.tasks[0].trial.single_copy and Rig.users == 0
    assert sequence_of(register(Echo)).tasks[0].trial.single_copy is None


def test_an_env_that_ignores_its_seed_is_warned_of():
    env = register(Echo, spoil=lambda o, _, *rest: (o, np.random.default_rng().random(), *rest))
    (warning,) = sequence_of(env).warnings
    assert "cannot be repeated" in warning


def test_global_generators_follow_an_envs_seed_and_are_kept_apart():
    np.random.seed(1), random.seed(1)
    expected = np.random.rand(), random.random()
    np.random.seed(1), random.seed(1)
    plan, traces = sequence_of("tests.envs.odd_envs:GlobalDraws-v0"), []
    for processes in (1, 2):
        with EnvPool(processes) as pool:
            traces.append(play(envs := opened(plan.tasks[0], pool), 10))
            assert len(np.unique(envs.buffers.observations[:, :2])) == 6
    assert traces[0] == traces[1] and not plan.warnings
    assert (np.random.rand(), random.random()) == expected


def test_global_generators_are_saved_with_their_env():
    task, arrays = sequence_of("GlobalDraws-v0").tasks[0], []
    with EnvPool() as pool:
        original, restored = opened(task, pool), opened(task, pool, first_seed=9)
        play(original, 5)
        restored.load_state_dict(join_state(split_state(original.state_dict(), arrays), arrays))
        assert play(restored, 10) == play(original, 10)


@pytest.mark.parametrize(
    ("key", "reports", "expected"),
    [
        ("success", [0, 1, 0], 1),
        ("success", [0, 0, 0], 0),
        ("is_success", [0, 1, 0], 0),
        ("is_success", [None, 0, 1], 1),
    ],
)
def test_success_counts_if_ever_and_is_success_as_last_given(key, reports, expected):
    queue = []
    env = register(Echo, 3, spoil=lambda *result: (*result[:4], {key: queue.pop(0) if queue else None}))
    with EnvPool() as pool:
        envs = VectorEnv(sequence_of(env).tasks[0], 1, pool)
        envs.reset({0: 0})
        queue += reports
        play(envs, 3)
        assert envs.buffers.success[0] == expected
        play(envs, 1)
        assert np.isnan(envs.buffers.success[0])


def rig_config(exclusive, n_envs):
    tasks = [{"env": "Rig-v0", "name": name, "kwargs": {"exclusive": exclusive}} for name in "ab"]
    settings = {"n_envs": n_envs, "batch_size": 8}
    return toy(settings=settings, sequence={"tasks": tasks}, evaluation={"episodes": 5, "every": 16, "probe_states": 8})


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("exclusive", [True, False])
def test_a_simulator_that_exists_once_is_evaluated_one_episode_at_a_time(exclusive, out):
    run = clrl.train(rig_config(exclusive, 1), out())
    assert run.evaluations["length"].tolist() == [20] * 30
    assert set(run.scalars.query("tag == 'train/return'")["value"]) == {20}
    with pytest.raises(ConfigError, match="Set n_envs to 1"):
        clrl.train(rig_config(exclusive, 4), out())
