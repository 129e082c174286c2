import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env

import clrl
from clrl.common.presets import expand
from clrl.common.yaml_files import parse_yaml
from clrl.tasks.config import SequenceConfig
from clrl.tasks.schedule import Schedule
from clrl.tasks.sequence import Sequence
from tests.helpers import ROOT

DRIFT = "tests.toys:Drift-v0"


def sequence(source, seed=0, **options):
    return Sequence(SequenceConfig.parse(expand("envs", source).data), seed, **options)


def frictions(seed):
    return [task.recipe.physics["friction"] for task in sequence("ant-friction", seed).tasks]


def test_ant_follows_the_published_protocol():
    ant = sequence("ant-friction")
    assert (ant.observations.shape, ant.total_steps, len(ant.tasks)) == ((27,), 20_000_000, 10)
    assert ant.config.hide_identity and not ant.config.hide_boundaries
    assert frictions(0) == frictions(0) != frictions(1)


def test_frictions_are_log_uniform():
    task = {"env": "Ant-v5", "physics": {"friction": {"low": 0.02, "high": 2}}, "repeat": 1000}
    drawn = np.log10([task.recipe.physics["friction"] / 0.02 for task in sequence({"tasks": [task]}).tasks]) / 2
    assert drawn.min() >= 0 and drawn.max() <= 1
    np.testing.assert_allclose(np.quantile(drawn, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.05)


def test_budgets_cycles_and_evaluation_only_tasks():
    tasks = [{"env": DRIFT, "name": "a"}, {"env": DRIFT, "name": "b", "steps": 7}, {"env": DRIFT, "eval_only": True}]
    plan = sequence({"steps_per_task": 5, "cycles": 2, "tasks": tasks})
    assert [(s.tasks[0].name, s.start, s.steps) for s in plan.segments] == [
        ("a", 0, 5),
        ("b", 5, 7),
        ("a", 12, 5),
        ("b", 17, 7),
    ]
    assert plan.tasks[2].identity == 0, "it borrows the identity of the first task with its env"


def test_a_shuffled_sequence_visits_every_task_once_a_cycle():
    plan = sequence({"shuffle": True, "cycles": 3, "tasks": [{"env": DRIFT, "repeat": 6}]})
    cycles = np.reshape([segment.tasks[0].index for segment in plan.segments], (3, 6))
    assert (np.sort(cycles) == np.arange(6)).all() and len(np.unique(cycles, axis=0)) > 1


def test_different_spaces_are_padded():
    plan = sequence({"tasks": ["CartPole-v1", "FrozenLake-v1"]}, one_action_space=True)
    assert plan.observations.shape == (16,) and plan.tasks[0].actions == Discrete(4)
    cartpole, lake = (task.make_env() for task in plan.tasks)
    assert cartpole.reset(seed=0)[0][:4].all() and not cartpole.reset(seed=0)[0][4:].any()
    surplus = cartpole.step(3)[0]
    cartpole.reset(seed=0)
    np.testing.assert_array_equal(surplus, cartpole.step(0)[0])
    np.testing.assert_array_equal(lake.reset(seed=0)[0], np.eye(16)[0])


def test_continuous_actions_are_padded_and_kept_within_each_envs_bounds():
    tasks = ["Pendulum-v1", {"env": DRIFT, "kwargs": {"continuous": True}}]
    plan = sequence({"tasks": tasks}, one_action_space=True)
    assert plan.tasks[1].actions == Box(np.float32([-2, -1, -1]), np.float32([2, 1, 1]))
    env = plan.tasks[1].make_env()
    env.reset(seed=0)
    assert env.step(np.float32([2, 0, 0]))[1] in (0, 1)


def test_minatar_is_channels_first_and_padded():
    plan = sequence("minatar")
    observation, _ = plan.tasks[0].make_env().reset(seed=0)
    raw, _ = plan.tasks[0].recipe.build().reset(seed=0)
    np.testing.assert_array_equal(observation[:4], raw.transpose(2, 0, 1))
    assert observation.shape == (7, 10, 10) and not observation[4:].any()


@pytest.mark.parametrize(
    ("second", "spaces"),
    [
        ({"env": DRIFT, "kwargs": {"image": [1, 8, 8]}}, r"\(4,\).*\(1, 8, 8\)"),
        ("Pendulum-v1", r"Discrete\(2\).*Box\(-2"),
    ],
)
def test_spaces_that_cannot_share_are_both_named(second, spaces):
    with pytest.raises(clrl.ConfigError, match="(?s)" + spaces):
        sequence({"tasks": ["CartPole-v1", second]}, one_action_space=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["classic-mix", "ant-quick", "atari-quick", "minatar"])
def test_a_sequence_is_an_ordinary_env(name):
    env = clrl.SequenceEnv(name)
    check_env(env, skip_render_check=True)
    assert env.reset(seed=0)[1]["task_index"] == 0


def test_a_boundary_truncates_and_the_next_reset_changes_the_task():
    tasks = [{"env": "tests.toys:Counter-v0", "kwargs": {"label": label}} for label in (1, 2)]
    env = clrl.SequenceEnv({"steps_per_task": 3, "tasks": tasks})
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]
    assert env.reset()[0].tolist() == [2, 0]
    assert not any(env.step(0)[3] for _ in range(5))


def test_sequences_come_from_code_and_from_installed_packages(tmp_path, monkeypatch):
    clrl.register_sequence("from-code", lambda: {"tasks": ["CartPole-v1"]})
    assert sequence("from-code").tasks[0].name == "CartPole-v1"
    (tmp_path / "their_package.py").write_text("SEQUENCE = {'tasks': ['Acrobot-v1']}")
    (info := tmp_path / "their_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their_package\nVersion: 1")
    (info / "entry_points.txt").write_text("[clrl.sequences]\ntheirs = their_package:SEQUENCE")
    monkeypatch.syspath_prepend(tmp_path)
    assert sequence("theirs").tasks[0].name == "Acrobot-v1"


TWO = [{"env": DRIFT, "name": "a", "high": 1}, {"env": DRIFT, "name": "b", "steps": 30}]


def test_order_lists_the_visits_of_a_cycle():
    order = ["a", "b", {"task": "a", "steps": 5, "until": 0.9, "agent": {"gamma": 0.5}}]
    segments = sequence({"tasks": TWO, "steps_per_task": 10, "order": order, "cycles": 2}).segments
    cycle = [("a", 10, None, {}), ("b", 30, None, {}), ("a", 5, 0.9, {"gamma": 0.5})]
    assert [(each.tasks[0].name, each.steps, each.until, each.agent) for each in segments] == cycle * 2
    assert [each.start for each in segments] == [0, 10, 40, 45, 55, 85]


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (["a", "c"], "order.1: unknown trained task 'c'"),
        (["a"], "never visits 'b'"),
        (["a", {"task": "b", "until": 1}], "'b' needs a high"),
    ],
)
def test_an_order_that_cannot_be_played_is_refused(order, cause):
    with pytest.raises(clrl.ConfigError, match=cause):
        sequence({"tasks": TWO, "order": order})


def test_an_early_end_moves_later_visits_up_and_leaves_ramps_and_clocks_on_their_budgets():
    ramped = {"env": "CartPole-v1", "parameters": {"gravity": {"from": 10, "to": 20}}}
    plan = sequence({"tasks": [ramped, "CartPole-v1"], "steps_per_task": 100})
    schedule = Schedule(plan, tells_identity=True)
    for _ in range(2):
        plan.end_early(0, 40)
    assert [(each.start, each.steps) for each in plan.segments] == [(0, 40), (40, 100)] and plan.total_steps == 140
    assert plan.task_at(plan.tasks[0], 90).recipe.values() == {"gravity": pytest.approx(14)}
    assert schedule.progress(plan.segments[1], 90) == {"restart": 0.5, "per_task": 0.5, "continue": 0.75}


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/sequences.md").read_text(), re.DOTALL)[1:]
)
def test_the_manuals_examples_build_and_play(example):
    task = sequence(parse_yaml(example)).tasks[-1]
    env = task.make_env()
    observation = env.reset(seed=0)[0]
    assert env.step(task.random_action(observation, np.random.default_rng(0)))[0] in env.observation_space
