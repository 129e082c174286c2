"""Tasks that differ by a drawn attribute or by their view of the observations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from clrl import ConfigError
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence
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


def pushed(env):
    """A cart's and a pole's velocity after one push to the right from rest."""
    env.reset(seed=0)
    env.unwrapped.state = np.zeros(4)
    return env.step(1)[0][[1, 3]]


def newton(cart=1.0, pole=0.1):
    """The same, from the equations of motion of a cart with a uniform rod of length 1."""
    return 0.02 * np.linalg.solve([[cart + pole, pole / 2], [pole / 2, pole / 3]], [10, 0])


@pytest.mark.parametrize(("name", "value", "expected"), [("masscart", 10, newton(10)), ("masspole", 2, newton(1, 2))])
def test_what_a_constructor_derives_from_a_parameter_follows(name, value, expected):
    task = {"env": "CartPole-v1", "parameters": {name: value}}
    np.testing.assert_allclose(pushed(sequence_of(task).tasks[0].make_env()), expected, rtol=1e-6)
    stale = sequence_of(task | {"without": ["derived_values", "checks"]}).tasks[0].make_env()
    assert stale.unwrapped.total_mass == 1.1


def test_derived_values_follow_a_ramp():
    ramp = {"masspole": {"from": 0.1, "to": 10, "log": True}}
    env = sequence_of({"env": "CartPole-v1", "parameters": ramp}).tasks[0].make_env()
    for progress in (0.505, 1, 0):
        env.get_wrapper_attr("move_to")(progress)
        np.testing.assert_allclose(pushed(env), newton(1, 0.1 * 100**progress), rtol=2e-3)


class Tank(Echo):
    unused = 1.0

    def __init__(self, capacity=4, gain=1.0):
        super().__init__()
        self.capacity, self.gain = capacity, gain
        self.level, self.marks, self.pump = 1.0 * capacity, list(range(int(capacity))), lambda: gain
        self.prize, self.per_mark = 5.0, 1.0
        self.wage = self.per_mark * len(self.marks)

    def step(self, action):
        self.level -= 1
        reward = self.prize if self.level < -10_000 else self.wage * self.pump()
        return self._show(), reward, False, False, {}


def test_a_parameter_reaches_the_constructors_argument_and_a_whole_number_stays_one():
    tank = sequence_of({"env": register(Tank), "parameters": {"per_mark": 3}}).tasks[0].make_env().unwrapped
    assert tank.wage == 12
    gym.register("Tank-v0", Tank)
    tank = sequence_of({"env": "Tank-v0", "parameters": {"capacity": 6}}).tasks[0].make_env().unwrapped
    assert (tank.wage, repr(tank.capacity)) == (6, "6")
    with pytest.raises(ConfigError, match="gain cannot ramp"):
        sequence_of({"env": "Tank-v0", "parameters": {"gain": {"from": 1, "to": 2}}})


@pytest.mark.parametrize("value", [2, {"low": 1, "high": 2}, {"from": 1, "to": 2}], ids=str)
def test_a_parameter_that_nothing_reads_is_refused_and_one_that_acts_late_is_not(value):
    with pytest.raises(ConfigError, match=r"parameters\.unused has no effect"):
        sequence_of({"env": register(Tank), "parameters": {"unused": value}})
    assert sequence_of({"env": register(Tank), "parameters": {"prize": value}}).tasks[0].make_env().unwrapped.prize <= 2


def later(earlier, *tasks, seed=0):
    return Sequence(SequenceConfig.parse({"tasks": list(tasks)}), seed, known=earlier.tasks).tasks


@pytest.mark.parametrize("seed", [0, 1])
def test_in_a_later_sequence_a_task_keeps_all_that_it_drew_and_a_new_one_draws_anew(seed):
    family = {"env": "CartPole-v1", "parameters": {"gravity": {"low": 5, "high": 20}}, "view": "linear"}
    a, b = (earlier := sequence_of(family | {"name": "a"}, family | {"name": "b"})).tasks
    new, again = later(earlier, family | {"name": "new"}, family | {"name": "a"}, seed=seed)
    envs = [task.make_env() for task in (a, again)]
    np.testing.assert_array_equal(*((env.reset(seed=0)[0], env.step(1)[0]) for env in envs))
    assert len({task.recipe.parameters["gravity"] for task in (a, b, new)}) == 3


@pytest.mark.parametrize("seed", [0, 1])
def test_in_a_later_sequence_a_task_keeps_its_classes_and_a_new_one_gets_the_rest(seed):
    pair = {"env": "tests.toy_data:blobs", "kwargs": {"classes": 2}}
    a, b = (earlier := sequence_of(pair | {"name": "a"}, pair | {"name": "b"})).tasks
    new, again = later(earlier, pair | {"name": "new"}, pair | {"name": "b"}, seed=seed)
    assert again.labels == b.labels and sorted(a.labels + b.labels + new.labels) == list(range(6))
    assert later(earlier, pair | {"name": "new", "without": ["new_classes"]})[0].labels == a.labels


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
