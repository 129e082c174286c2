"""How the work is divided, which is what the speed rests on. Nothing here is timed."""

import numpy as np
import psutil
import pytest
import torch
from threadpoolctl import threadpool_info

import clrl
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.episodes import play_episodes
from clrl.methods.parts.fisher import diagonal_fisher
from clrl.nets.standard import StandardNetwork
from tests.helpers import IMAGE, build, outcome, random_states, toy, train_until

# Enough arithmetic in a minibatch for a second thread to be used.
LARGE = {"encoder": "nature_cnn", "net_arch": [64], "n_epochs": 1}
FRAMES = {"image": [4, 44, 44]}


def resources_while_training(config, folder):
    """The threads and the worker processes in use at each round."""
    before, seen = set(psutil.Process().children()), set()

    def look(step, total, activity):
        if step and not activity.startswith(("evaluating", "consolidating")):
            blas = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
            seen.add((torch.get_num_threads(), blas, len(set(psutil.Process().children()) - before)))

    clrl.train(config, folder, on_progress=look)
    return seen


@pytest.mark.parametrize(("threads", "workers"), [(1, 0), pytest.param(2, 1, marks=pytest.mark.slow)])
def test_a_run_takes_just_the_cores_that_it_is_given(threads, workers, tmp_path):
    config = toy(settings={"net_arch": [256, 256], "batch_size": 64}, threads=threads)
    config["sequence"]["tasks"] = [{"env": "Hopper-v5", "low": 0, "max_episode_steps": 5}]
    assert resources_while_training(config, tmp_path) == {(threads, 1, workers)}


@pytest.mark.slow
def test_a_run_on_two_threads_resumes_exactly(tmp_path):
    config = toy(env=FRAMES, settings=LARGE, threads=2, steps=48)
    assert resources_while_training(config, tmp_path / "whole") == {(2, 1, 0)}
    train_until(config, tmp_path / "broken", 20)
    clrl.resume(tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_evaluation_acts_on_all_its_episodes_at_once():
    task, batches = build(toy()).sequence.tasks[0], []

    def policy(observations, rngs):
        batches.append(len(observations))
        return np.zeros(len(observations), np.int64)

    with EnvPool() as pool:
        episodes = play_episodes(task, policy, 10, 0, 100, pool)
    assert len(batches) == max(episode.length for episode in episodes)
    assert batches[0] == 10


@pytest.fixture
def batches(monkeypatch):
    """The type and the size of each batch that reaches a network."""
    seen, forward = [], StandardNetwork.forward

    def watched(network, observations, task):
        seen.append((observations.dtype, len(observations)))
        return forward(network, observations, task)

    monkeypatch.setattr(StandardNetwork, "forward", watched)
    return seen


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
@pytest.mark.slow
def test_frames_reach_the_network_as_bytes(agent, batches, tmp_path):
    clrl.train(toy(agent, ["ewc", "rehearsal"], env=IMAGE), tmp_path)
    assert {dtype for dtype, _ in batches} == {torch.uint8}


def test_the_fisher_holds_a_bounded_number_of_states_at_a_time(batches):
    learner = build(toy(env=IMAGE)).learner
    states = random_states(learner, 600)
    diagonal_fisher(learner, 0, states, states, np.random.default_rng(0))
    assert max(size for _, size in batches) == 256
