"""Tasks that differ by a drawn attribute or by their view of the observations."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from clrl import ConfigError
from tests.envs.odd_envs import Echo, register, sequence_of


def views(task, count=40):
    """What the env showed, and what the agent saw of it."""
    env = task.make_env()
    pairs = [(env.reset(seed=seed)[0], env.unwrapped.shown) for seed in range(count)]
    return np.array([shown for _, shown in pairs]), np.array([seen for seen, _ in pairs])


def test_each_task_has_its_own_permutation_which_follows_from_the_seed():
    entry = {"env": register(Echo, observations=Box(0, 1, (12,))), "repeat": 2, "view": "permutation"}
    orders = []
    for task in (*sequence_of(entry).tasks, sequence_of(entry, seed=1).tasks[0], sequence_of(entry).tasks[0]):
        shown, seen = views(task)
        orders.append(tuple(shown[0].tolist().index(value) for value in seen[0]))
        np.testing.assert_array_equal(seen, shown[:, orders[-1]])
    assert len(set(orders)) == 3 and orders[0] == orders[3]


def test_a_permutation_moves_an_images_channels_together():
    entry = {"env": register(Echo, observations=Box(0, 255, (2, 5, 5), np.uint8)), "view": "permutation"}
    (shown,), (seen,) = views(sequence_of(entry).tasks[0], 1)
    assert sorted(shown.reshape(2, -1).T.tolist()) == sorted(seen.reshape(2, -1).T.tolist()) and (shown != seen).any()


def test_a_linear_view_has_the_stated_distribution():
    entry = {"env": register(Echo, observations=Box(0, 1, (4,))), "view": {"kind": "linear", "size": 2000, "offset": 3}}
    shown, seen = views(sequence_of(entry).tasks[0])
    fitted, residuals, *_ = np.linalg.lstsq(np.c_[shown, np.ones(len(shown))], seen)
    assert residuals.max() < 1e-8
    np.testing.assert_allclose([fitted[:4].var(), fitted[4].std()], [1 / 4, 3], rtol=0.05)


def test_drawn_parameters_reach_the_env():
    tasks = sequence_of({"env": "CartPole-v1", "repeat": 3, "parameters": {"gravity": {"low": 5, "high": 20}}}).tasks
    values = [task.make_env().unwrapped.gravity for task in tasks]
    assert values == [task.recipe.parameters["gravity"] for task in tasks]
    assert len(set(values)) == 3 and all(5 <= value <= 20 for value in values)


def test_a_task_keeps_its_draws_when_it_is_trained_alone():
    entry = {"env": "CartPole-v1", "repeat": 3, "parameters": {"gravity": {"low": 5, "high": 20}}, "view": "linear"}
    task = sequence_of(entry).tasks[2]
    envs = [each.make_env() for each in (task, sequence_of(task.config_alone()).tasks[0])]
    np.testing.assert_array_equal(*((env.reset(seed=0)[0], env.step(1)[0]) for env in envs))


def test_a_parameter_without_effect_is_warned_of():
    # CartPole reads only the total mass, which its constructor derived.
    (warning,) = sequence_of({"env": "CartPole-v1", "parameters": {"masscart": {"low": 1, "high": 2}}}).warnings
    assert "parameters.masscart seems to have no effect" in warning


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parameters": {"gravty": 1}}, "gravty.*gravity"),
        ({"parameters": {"step": 1}}, "attribute of CartPoleEnv"),
        ({"parameters": {"gravity": {"low": -1, "high": 1}}}, "Add log: false"),
        ({"parameters": {"gravity": {"from": 1}}}, "to"),
        ({"physics": {"gravity": 1}}, "use parameters"),
        ({"physics": {"mass": {"from": 1, "to": 0}}}, "greater than 0"),
        ({"view": {"kind": "permutation", "size": 3}}, "neither size nor offset"),
    ],
)
def test_a_bad_value_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        sequence_of({"env": "CartPole-v1", **keys})


@pytest.mark.parametrize(("name", "is_idle"), [("masscart", True), ("gravity", False)])
def test_tasks_that_differ_in_a_constant_without_effect_are_warned_of(name, is_idle):
    tasks = ({"env": "CartPole-v1", "parameters": {name: value}} for value in (1, 50))
    assert ["seems to have no effect" in warning for warning in sequence_of(*tasks).warnings] == [True] * is_idle
