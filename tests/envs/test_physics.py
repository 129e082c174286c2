import gymnasium as gym
import mujoco
import numpy as np
import pytest

from clrl.envs.recipes import make_recipe
from clrl.envs.suites.mujoco import LeanAnt
from clrl.tasks.config import TaskConfig

ANT = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}


def built(env="Ant-v5", kwargs=ANT, **physics):
    return make_recipe(TaskConfig(env=env, kwargs=kwargs), physics).build()


@pytest.mark.parametrize("friction", [0.02, 2.0])
def test_contacts_have_the_friction_that_was_asked_for(friction):
    env = built(friction=friction)
    for _ in range(2):
        env.reset(seed=0)
        for _ in range(30):
            env.step(np.zeros(8))
        contacts = env.unwrapped.data.contact
        assert len(contacts) > 0
        np.testing.assert_array_equal(contacts.friction[:, :2], friction)


def test_gravity_sets_the_acceleration_of_a_fall():
    env = built(gravity=3.0)
    env.reset(seed=0)
    ant = env.unwrapped
    ant.set_state(ant.init_qpos + 10 * (np.arange(15) == 2), np.zeros(14))
    for _ in range(20):
        env.step(np.zeros(8))
    # The legs swing into their joint limits, so only the centre of mass falls freely.
    mujoco.mj_subtreeVel(ant.model, ant.data)
    assert ant.data.subtree_linvel[1, 2] / ant.data.time == pytest.approx(-3.0, rel=0.01)


def test_twice_the_mass_halves_a_push():
    speeds = []
    for mass in (1.0, 2.0):
        env = built("InvertedPendulum-v5", {"reset_noise_scale": 0}, mass=mass)
        env.reset(seed=0)
        speeds.append(env.step(np.ones(1))[0][2])
    assert speeds[0] / speeds[1] == pytest.approx(2, rel=0.03)


def test_the_lean_step_equals_the_plain_ant_to_the_bit():
    lean, plain = built(), gym.make("Ant-v5", **ANT)
    assert isinstance(lean.env, LeanAnt)
    lean.reset(seed=0), plain.reset(seed=0)
    episodes = 0
    # Beyond the bounds, as PPO's actions are: the control cost is charged on them unclipped.
    for action in np.random.default_rng(0).normal(size=(600, 8)).astype(np.float32):
        ours, theirs = lean.step(action), plain.step(action)
        np.testing.assert_array_equal(ours[0], theirs[0])
        assert ours[1:4] == theirs[1:4]
        if ours[2]:
            episodes += 1
            lean.reset(), plain.reset()
    assert episodes > 0
