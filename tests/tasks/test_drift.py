"""Values that ramp over a visit."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clrl
from clrl.envs.vector.vector_env import EnvPool, training_envs
from clrl.reports.task_values import draw_values, values_by_seed
from tests.envs.odd_envs import sequence_of
from tests.helpers import outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")

ANT = {"env": "Ant-v5", "max_episode_steps": 40, "low": 0, "physics": {"friction": {"from": 1.5, "to": 0.1}}}
LABEL = {"env": "tests.toys:Counter-v0", "max_episode_steps": 7, "parameters": {"label": {"from": -1, "to": 3}}}


def test_ramped_friction_reaches_the_simulators_contacts():
    (segment,) = sequence_of(ANT, steps_per_task=400).segments
    felt = {}
    with EnvPool() as pool:
        (envs,) = training_envs(segment, 2, pool, 0, 0)
        for step in range(0, 400, 2):
            envs.step(np.zeros((2, 8)))
            if len(contacts := envs._shard.envs[1].unwrapped.data.contact.friction):
                felt[step] = contacts[:, 0].copy()
    assert min(felt) < 50 and max(felt) > 350
    for step, frictions in felt.items():
        np.testing.assert_allclose(frictions, 1.5 - 1.4 * step / 400)


def test_a_ramped_mass_is_a_factor_on_the_original_model():
    task = sequence_of({"env": "Hopper-v5", "physics": {"mass": {"from": 2, "to": 8, "log": True}}}).tasks[0]
    env, fixed = task.make_env(), sequence_of({"env": "Hopper-v5", "physics": {"mass": 4}}).tasks[0].make_env()
    for progress in (1, 0.2, 0.5):
        env.get_wrapper_attr("move_to")(progress)
    env.reset(seed=0), fixed.reset(seed=0)
    np.testing.assert_allclose(*(each.step(np.ones(3, np.float32))[0] for each in (env, fixed)), rtol=1e-6)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_parameter_ramps_in_every_process(processes):
    (segment,) = sequence_of(LABEL, steps_per_task=40).segments
    with EnvPool(processes) as pool:
        (envs,) = training_envs(segment, 2, pool, 0, 0)
        for step in range(0, 40, 2):
            envs.step(np.zeros(2))
            np.testing.assert_allclose(envs.buffers.observations[:, 0], -1 + step / 10, atol=1e-6)


def test_a_sequence_env_ramps_over_each_visit():
    env = clrl.SequenceEnv({"steps_per_task": 4, "cycles": 2, "tasks": [LABEL]})
    env.reset(seed=0)
    assert [env.step(0)[0][0] for _ in range(4)] == [-1, 0, 1, 2] and env.reset()[0][0] == -1


def test_evaluation_uses_the_present_value(out):
    # Each step pays `pay` for the right action, and the env's episodes are the same at every evaluation.
    task = {"env": "tests.toys:Drift-v0", "low": 0, "parameters": {"pay": {"from": 1, "to": 5}}}
    keys = {"sequence": {"steps_per_task": 64, "tasks": [task]}, "evaluation": {"every": 32}}
    run = clrl.train(toy(settings={"learning_rate": 1e-12}, **keys), out())
    returns = run.evaluations.groupby("step")["return"].mean()
    np.testing.assert_allclose(returns / returns[0], [1, 3, 5])
    assert clrl.evaluate(run.path)["tasks"]["Drift-v0"]["return"] == returns[64]


def test_an_ant_ramp_is_logged_and_drawn_and_resumes_exactly(out):
    config = toy(sequence={"steps_per_task": 256, "tasks": [ANT]}, log_every=32, evaluation={"every": 64})
    run = clrl.train(config, out())
    logged = EventAccumulator(str(run.path)).Reload().Scalars("sequence/friction")
    assert [event.step for event in logged] == list(range(32, 257, 32))
    np.testing.assert_allclose([e.value for e in logged], [1.5 - 1.4 * e.step / 256 for e in logged], rtol=1e-6)
    draw_values(axes := Figure().subplots(), "friction", values_by_seed({0: run.record})["friction"])
    ((steps, values),) = (line.T for line in axes.collections[-1].get_segments())
    np.testing.assert_allclose(values, 1.5 - 1.4 * steps / 256)
    train_until(config, broken := out(), 100)
    assert 100 < clrl.load_run(broken).results["steps"] < 200
    clrl.resume(broken)
    assert outcome(broken) == outcome(run.path)
