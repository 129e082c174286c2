"""Whole runs on a goal env with Dict observations and MultiDiscrete actions, scored by success."""

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

import clrl
from clrl.nets.encoders import unpacked
from clrl.sb3 import ContinualCallback, SequenceVecEnv
from tests.envs.odd_envs import Echo, register
from tests.helpers import CASES, build, outcome, random_states, small, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")


def goals(methods=(), steps=64, with_map=False, **more):
    """Two tasks, the second with every move mirrored."""
    config = toy("ppo", methods, **more)
    tasks = [{"name": name, "kwargs": {"mirrored": name == "mirrored"}} for name in ("plain", "mirrored")]
    defaults = {"env": "tests.envs.odd_envs:Goal-v0", "measure": "success", "kwargs": {"with_map": with_map}}
    return config | {"sequence": {"steps_per_task": steps, "task_defaults": defaults, "tasks": tasks}}


LEARNING = {"n_envs": 16, "n_steps": 16, "batch_size": 128, "n_epochs": 4, "net_arch": [64, 64], "gamma": 0.8}


@pytest.mark.parametrize(
    "methods",
    [{}, {"ewc": {}}, {"pseudo_rehearsal": {"generator_steps": 200}}],
    ids=["none", "ewc", "pseudo_rehearsal"],
)
@pytest.mark.slow
def test_ppo_reaches_goals_and_resumes_exactly(methods, out):
    config = goals(methods, 6144, settings=LEARNING, evaluation={"episodes": 100})
    run = clrl.train(config, whole := out())
    returns = np.array(run.results["returns"])
    assert returns[0].max() < 0.4 and min(returns[1, 0], returns[2, 1]) >= 0.9, returns
    assert not methods or returns[2, 0] >= 0.9, returns
    train_until(config, broken := out(), 9000)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


def test_success_is_recorded_for_each_episode_and_is_the_score(out):
    run = clrl.train(goals(evaluation={"episodes": 30}), out())
    episodes = run.evaluations
    # Only reaching the goal pays this much.
    assert (episodes["success"] == (episodes["return"] > 1)).all() and 0 < episodes["success"].mean() < 1
    assert (episodes["score"] == episodes["success"]).all() and run.results["measures"] == ["success"] * 2
    rates = episodes.groupby(["step", "task_index"])["success"].mean().unstack().to_numpy()
    np.testing.assert_allclose(run.results["scores"], rates)
    assert {"train/success", "eval/plain/success"} <= set(run.scalars["tag"])
    played = clrl.evaluate(run.path)["tasks"]["plain"]
    assert played["success"] == played["score"] == rates[-1, 0]
    assert played["return"] == pytest.approx(np.mean(played["returns"]))


def test_success_is_refused_as_the_measure_of_an_env_that_reports_none(out):
    with pytest.raises(clrl.ConfigError, match=r"needs info\['success'\]"):
        clrl.train(toy(sequence={"tasks": [{"env": register(Echo, 5), "measure": "success"}]}), out())


def test_stable_baselines3_trains_on_the_same_spaces(out):
    env = SequenceVecEnv(goals()["sequence"], 4)
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=16, n_epochs=1, seed=0)
    callback = ContinualCallback(folder := out(), methods=small("ewc"), evaluation={"episodes": 20, "every": 0})
    model.learn(env.total_steps, callback)
    run = clrl.load_run(folder)
    assert 0 < run.evaluations["success"].mean() < 1 and run.results["status"] == "complete"
    assert set(model.ep_success_buffer) == {True, False}


def test_dqn_refuses_several_choices_a_step(out):
    with pytest.raises(clrl.ConfigError, match=r"one a step.*MultiDiscrete"):
        clrl.train(goals() | {"agent": "dqn-classic"}, out())


@pytest.mark.parametrize("methods", CASES)
@pytest.mark.slow
def test_every_method_trains_on_an_image_beside_a_vector(methods, out):
    run = clrl.train(goals(methods, with_map=True), out())
    assert run.results["status"] == "complete" and run.results["costs"][-1]["updates"] >= 16


@pytest.mark.parametrize(("encoder", "layer"), [("auto", "conv1"), ("mlp", "dense1"), ("impala", "dense1")])
def test_the_policy_reads_both_the_image_and_the_vector(encoder, layer):
    learner = build(goals(with_map=True, settings={"encoder": encoder})).learner
    states = random_states(learner, 8).requires_grad_()
    prediction = learner.network(states, 0)
    assert any(name.endswith(layer) for name in prediction.activations)
    assert torch.autograd.grad(prediction.outputs["policy"].raw.sum(), states)[0].abs().sum(0).all()


def test_entries_beside_an_image_become_constant_channels():
    image = unpacked(torch.arange(6.0)[None], (1, 2, 2))
    assert image.tolist() == [[[[0, 1], [2, 3]], [[4, 4], [4, 4]], [[5, 5], [5, 5]]]]
