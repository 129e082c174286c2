"""Recurrent networks."""

import numpy as np
import pytest
import torch

import clrl
from clrl.agents.collector import Collector
from clrl.envs.vector.vector_env import EnvPool
from clrl.nets.recurrent import GRU, LSTM
from tests.helpers import IMAGE, build, outcome, scramble, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
every_cell = pytest.mark.parametrize("cell", ["gru", "lstm"])


@pytest.mark.parametrize(
    ("kind", "stock", "gates"), [(GRU, torch.nn.GRUCell, [1, 0, 2]), (LSTM, torch.nn.LSTMCell, [1, 0, 3, 2])]
)
def test_a_cell_equals_torchs(kind, stock, gates):
    ours, theirs = kind(3, np.random.default_rng(0)), stock(3, 3)
    for side, layer in (("ih", ours.input), ("hh", ours.hidden)):
        for name, values in layer.named_parameters():
            getattr(theirs, f"{name}_{side}").data = values.unflatten(0, (-1, 3))[gates].flatten(0, 1)
    inputs, memory = torch.randn(5, 3), torch.randn(5, 3 * kind.vectors)
    expected = theirs(inputs, memory) if kind is GRU else torch.cat(theirs(inputs, memory.chunk(2, 1)), 1)
    torch.testing.assert_close(ours(inputs, memory, 1), expected)


@every_cell
@pytest.mark.parametrize("env", [{}, IMAGE], ids=["vectors", "images"])
def test_an_unrolled_run_equals_the_steps_as_they_were_played(cell, env):
    experiment = build(toy(env={"length": 3, **env}, settings={"recurrent": cell, "bptt_steps": 7}))
    agent, learner = experiment.agent, experiment.learner
    scramble(learner, 0.1)
    with EnvPool() as pool:
        collector = Collector(agent, experiment.schedule, pool, 0)
        collector.open(experiment.sequence.segments[0], 0)
        (played,) = collector.collect(32)
    memories = played.observations[4:, -learner.blueprint.memory :]
    assert played.ended.any() and (~memories.any(1) == played.ended[:-4]).all()
    runs = agent._in_runs(agent.rollout(played), 4)
    states = runs.observations.clone().requires_grad_()
    log_probs = learner.network(states, 0, runs.length).outputs["policy"].log_prob(runs.actions)
    torch.testing.assert_close(log_probs, runs.log_probs)
    # The first env's episode is rows 0 to 2, and its next one starts at row 3.
    reached = [torch.autograd.grad(log_probs[row], states, retain_graph=True)[0].any(1)[:4].tolist() for row in (2, 3)]
    assert reached == [[True, True, True, False], [False, False, False, True]]


@pytest.mark.parametrize(("agent", "cell"), [("ppo", "gru"), ("pqn", "lstm")])
def test_it_resumes_exactly_within_an_episode_and_replays_its_evaluation(agent, cell, out):
    settings = {"recurrent": cell, "normalize_observations": True}
    config = toy(agent, ["ewc", "pseudo_rehearsal", "continual_backprop"], settings=settings)
    config["evaluation"]["probe_states"] = 16
    run, broken = clrl.train(config, out()), out()
    train_until(config, broken, 90)
    clrl.resume(broken)
    assert outcome(broken) == outcome(run.path)
    env, policy, returns = run.env("t1"), run.policy("t1"), []
    for _ in range(2):
        (observation, _), total, over = env.reset(), 0, False
        while not over:
            observation, reward, *ends, _ = env.step(policy(observation))
            total, over = total + reward, any(ends)
        returns.append(total)
        policy.reset()
    assert returns == run.evaluations.query("step == 140 and task == 't1'")["return"].tolist()


@pytest.mark.parametrize(("agent", "methods"), [("dqn", []), ("sac", []), ("ppo", ["packnet"]), ("ppo", ["ebll"])])
def test_what_cannot_have_a_memory_is_refused(agent, methods):
    with pytest.raises(clrl.ConfigError, match="recurrent"):
        build(toy(agent, methods, settings={"recurrent": "gru"}))


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "least", "most"), [("gru", 0.8, 1), ("lstm", 0.8, 1), (None, -0.3, 0.3)])
def test_only_a_memory_learns_to_recall(cell, least, most, out):
    sequence = {"preset": "memory", "steps_per_task": "20k", "tasks": [{"name": "a", "kwargs": {"question": "first"}}]}
    agent = {"preset": "ppo-classic", "recurrent": cell}
    run = clrl.train({"sequence": sequence, "agent": agent, "evaluation": {"episodes": 100, "every": 0}}, out())
    assert least <= run.metrics["final_score"] <= most
