"""What the agent sees of an env's observations, and what the env is given of its actions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from clrl import ConfigError
from clrl.envs.spaces.formats import random_action
from clrl.envs.vector.vector_env import EnvPool
from tests.envs.odd_envs import Echo, register, sequence_of
from tests.envs.test_batch import opened

PICTURE = Box(0, 255, (6, 6, 3), np.uint8)


def seen(space, **keys):
    """The sequence, an observation as the env gave it, and the same as the agent gets it."""
    plan = sequence_of({"env": register(Echo, observations=space), **keys})
    env = plan.tasks[0].make_env()
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    return plan, env.unwrapped.shown, observation


@pytest.mark.parametrize(
    "space",
    [
        Discrete(4, start=-1),
        MultiDiscrete([[2, 3], [4, 2]], start=[[1, 1], [0, -1]]),
        MultiBinary((2, 3)),
        Box(-1, 1, ()),
        Tuple((Discrete(3), Box(-1, 1, (2, 2), np.float64))),
        Dict(b=MultiBinary(3), a=Dict(c=Tuple((Discrete(2), Box(0, 9, (2,), np.int64))))),
    ],
    ids=str,
)
def test_vectors_are_packed_as_gymnasium_flattens_them(space):
    _, shown, observation = seen(space)
    np.testing.assert_array_equal(observation, np.float32(gym.spaces.flatten(space, shown)))


def test_an_image_beside_a_vector_is_scaled_and_constant_text_is_dropped_with_a_note():
    plan, shown, observation = seen(Dict(arm=Box(-1, 1, (2,)), camera=PICTURE, mission=Text(1, charset="a")))
    assert plan.observations.packed_image == (3, 6, 6)
    np.testing.assert_allclose(observation, np.append(shown["camera"].transpose(2, 0, 1) / 255, shown["arm"]))
    assert "'mission' is dropped" in plan.notes[0] and "6×6 with 3 channels, divided by 255" in plan.notes[0]


def test_images_alone_are_stacked_and_stay_bytes():
    plan, (colour, grey), observation = seen(Tuple((PICTURE, Box(0, 255, (6, 6), np.uint8))))
    assert (plan.observations.dtype, plan.observations.peak) == ("uint8", 255)
    np.testing.assert_array_equal(observation, [*colour.transpose(2, 0, 1), grey])


def test_packed_images_and_vectors_are_padded_apart():
    small = Dict(image=Box(0, 1, (1, 4, 4), np.uint8), vector=Box(1, 2, (1,)))
    large = Dict(image=Box(0, 1, (2, 4, 4), np.uint8), vector=Box(1, 2, (3,)))
    env = sequence_of(*(register(Echo, observations=space) for space in (small, large))).tasks[0].make_env()
    observation, shown = env.reset(seed=0)[0], env.unwrapped.shown
    np.testing.assert_array_equal(observation, [*shown["image"].ravel(), *[0] * 16, *shown["vector"], 0, 0])


def test_a_float_image_is_divided_by_its_bound():
    _, shown, observation = seen(Box(0, 255, (10, 10, 1), np.float32))
    np.testing.assert_allclose(observation, shown.transpose(2, 0, 1) / 255)
    for space, keys in [
        (Box(0, 1, (1, 9, 9)), {}),
        (Box(0, 255, (1, 9, 9)), {"without": ["image_detection", "checks"]}),
    ]:
        _, shown, observation = seen(space, **keys)
        np.testing.assert_array_equal(observation, shown)


@pytest.mark.parametrize(
    ("space", "value"), [(Box(-np.inf, np.inf, (1, 5, 5)), 200), (Box(0, 255, (1, 5, 5), np.uint8), 7)], ids=str
)
def test_an_image_of_unknown_scale_is_refused_until_it_is_given_one(space, value):
    class Plain(Echo):
        def _show(self):
            return np.full(space.shape, value, space.dtype)

    env = register(Plain, observations=space)
    with pytest.raises(ConfigError, match=f"reached.* {value} .*observations.divide_by"):
        sequence_of(env)
    (task,) = sequence_of({"env": env, "observations": {"divide_by": value}}).tasks
    assert (task.make_env().reset(seed=0)[0] == 1).all()


def test_a_stack_of_colour_frames_is_an_image():
    plan, shown, observation = seen(Box(0, 255, (4, 8, 8, 3), np.uint8))
    assert observation.shape == (12, 8, 8) and plan.observations.peak == 255
    np.testing.assert_array_equal(observation[3 * 2 + 1], shown[2, :, :, 1])
    assert seen(Box(0, 255, (4, 3, 8, 8), np.uint8))[2].shape == (12, 8, 8)


@pytest.mark.parametrize(
    ("space", "keys", "message"),
    [
        (Tuple((PICTURE, Box(0, 255, (5, 5), np.uint8))), {}, "'0' and '1' differ in size"),
        (Box(0, 1, (3,)), {"observations": {"layout": "channels_last"}}, "no box of two or more axes"),
        (Discrete(3), {"observations": {"divide_by": 2}}, "no box to divide"),
        (Dict(arm=Box(0, 1, (2,)), order=Text(5)), {}, "cannot read 'order', which varies"),
        (PICTURE, {"view": "linear"}, "observations.layout: vector"),
    ],
)
def test_a_reading_that_cannot_be_done_is_refused(space, keys, message):
    with pytest.raises(ConfigError, match=message):
        seen(space, **keys)


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3),
        Discrete(3, start=5),
        Discrete(3, dtype=np.int32),
        MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[1, 1], [0, -1]]),
        MultiBinary((2, 3)),
        Box(-1, 1, (2, 2), np.float64),
        Box(-np.finfo(np.float64).max, np.finfo(np.float64).max, (2,), np.float64),
        Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (2,), np.float32),
    ],
    ids=str,
)
def test_actions_arrive_as_the_spaces_own_samples_do(space):
    task, rng = sequence_of(register(Echo, actions=space)).tasks[0], np.random.default_rng(0)
    like = np.zeros(space.shape, space.dtype)[()]
    with EnvPool() as pool:
        envs = opened(task, pool, 1)
        for _ in range(5):
            envs.step(np.array([random_action(task.own_actions, task.actions, rng)]))
            given = envs._shard.envs[0].unwrapped.given
            assert given in space and (type(given), given.dtype, given.shape) == (type(like), like.dtype, like.shape)


def given(space, action, **keys):
    env = sequence_of({"env": register(Echo, actions=space), **keys}).tasks[0].make_env()
    env.reset(seed=0)
    env.step(np.float32(action))
    return env.action_space, env.unwrapped.given


def test_actions_far_from_the_unit_box_are_mapped_from_it():
    space = Box(np.float32([16, -1000, 0]), np.float32([28, 1000, np.inf]))
    shown, action = given(space, [0.5, -3, 7])
    assert shown == Box(np.float32([-1, -1, 0]), np.float32([1, 1, np.inf])) and action.tolist() == [25, -1000, 7]
    assert given(space, [17, 2, 3], without=["action_scaling"])[1].tolist() == [17, 2, 3]
    assert given(Box(16, 28, (1,)), [0.5], wrappers=["ClipAction"])[1].tolist() == [25]
    assert given(Box(-3, 3, (1,)), [2])[1].tolist() == [2]


@pytest.mark.parametrize("bound", [0.3, 0.001])
def test_rounding_to_float32_takes_no_action_out_of_its_space(bound):
    space = Box(-bound, bound, (1,), np.float64)
    assert float(np.float32(bound)) > bound and given(space, given(space, [0])[0].high)[1].tolist() == [bound]
