from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from clrl import ConfigError
from clrl.envs.suites.mujoco import LeanAnt
from tests.envs.odd_envs import Echo, register, sequence_of

ANT = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}


def built(env="Ant-v5", kwargs=ANT, **physics):
    return sequence_of({"env": env, "kwargs": kwargs, "physics": physics}).tasks[0].recipe.build()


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


def played(env):
    env.reset(seed=0)
    return [env.step(np.full(env.action_space.shape, 0.5, np.float32))[0] for _ in range(40)]


@pytest.mark.parametrize(
    ("array", "factor", "written", "scaled"),
    [
        ("dof_damping", 0.2, 'damping="1"', 'damping="0.2"'),
        ("actuator_gear", 0.5, 'gear="200.0"', 'gear="100"'),
        ("dof_armature", 3, 'armature="1"', 'armature="3"'),
    ],
)
def test_a_scaled_array_plays_as_a_model_that_was_written_so(array, factor, written, scaled, tmp_path):
    (tmp_path / "model.xml").write_text(
        Path(gym.make("Hopper-v5").unwrapped.fullpath).read_text().replace(written, scaled)
    )
    expected = played(gym.make("Hopper-v5", xml_file=str(tmp_path / "model.xml")))
    np.testing.assert_allclose(played(built("Hopper-v5", {}, scale={array: factor})), expected, atol=1e-6)
    assert not np.allclose(played(built("Hopper-v5", {})), expected, atol=1e-3)


def test_larger_geoms_touch_where_their_new_size_says():
    ant = built(scale={"geom_size": 2}).unwrapped
    # Upside down, the torso's sphere of radius 0.25 × 2 is the lowest point.
    for height, touches in [(0.49, True), (0.55, False)]:
        ant.set_state(np.array([0, 0, height, 0, 1, 0, 0, *[0] * 8]), np.zeros(14))
        assert (ant.model.geom("torso_geom").id in ant.data.contact.geom2) is touches


def test_factors_on_one_array_multiply_and_are_kept_by_a_task_alone():
    physics = {"mass": 2, "scale": {"body_mass": {"low": 1, "high": 3}}}
    (task,) = sequence_of({"env": "Hopper-v5", "physics": physics}).tasks
    masses = gym.make("Hopper-v5").unwrapped.model.body_mass * 2 * task.recipe.physics["scale.body_mass"]
    for each in (task, *sequence_of(task.config_alone(), seed=5).tasks):
        np.testing.assert_allclose(each.make_env().unwrapped.model.body_mass, masses)


@pytest.mark.parametrize(
    ("array", "cause"),
    [("damping", "nearest: .*dof_damping"), ("jnt_stiffness", "nothing but zeros"), ("geom_rgba", "has no effect")],
)
def test_an_array_that_would_change_nothing_is_refused(array, cause):
    with pytest.raises(ConfigError, match=cause):
        built("InvertedPendulum-v5", {}, scale={array: 2})


@pytest.mark.parametrize("shows_model", [True, False])
def test_the_model_of_an_inner_env_is_changed(shows_model):
    class Around(Echo):
        def __init__(self):
            self.body = gym.make("InvertedPendulum-v5")
            self.reset, self.step = self.body.reset, self.body.step
            self.observation_space, self.action_space = self.body.observation_space, self.body.action_space
            if shows_model:
                self.model = self.body.unwrapped.model

    assert built(register(Around), {}, gravity=1.62).unwrapped.body.unwrapped.model.opt.gravity[2] == -1.62
