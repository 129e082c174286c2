"""The compiled update against the eager one. Only the slow test waits for a C++ compiler."""

from functools import partial

import pytest
import torch

import clrl
from clrl.agents.compiling import should_compile
from clrl.runs.start.restoring import restore
from tests.helpers import IMAGE, build, outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
CORE = ["ewc", "pseudo_rehearsal", "continual_backprop"]
slow = partial(pytest.param, marks=pytest.mark.slow)


class Subclass(clrl.PPO):
    compiles = True


def trained(config, folder):
    run = clrl.train(config, folder)
    return restore(run.path)[0].learner.parameters.values, run.results["costs"]


@pytest.mark.parametrize(
    ("agent", "env", "methods"),
    [
        ("ppo", {}, CORE),
        ("dqn", {}, CORE),
        slow("pqn", {}, ["l2", "mas", "redo"]),
        slow("ppo", {"continuous": True}, CORE),
        slow("ppo", IMAGE, CORE),
    ],
)
def test_an_update_with_methods_is_one_graph_that_equals_the_eager_one(agent, env, methods, out, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr("clrl.learning.compiled.compile_graph", partial(torch.compile, fullgraph=True, backend=backend))
    monkeypatch.setattr("clrl.agents.compiling._has_compiler", lambda: True)
    config = toy(
        agent, methods, env=env, settings={"optimizer": "adam", "learning_rate_end_factor": 0.5, "adam_eps": 1e-4}
    )
    (eager, eager_costs), (compiled, costs) = (trained(config | {"compile": on}, out()) for on in (False, True))
    assert len(graphs) == 2, "one for each visit"
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)
    assert costs == eager_costs


@pytest.mark.slow
def test_a_compiled_run_equals_the_eager_one_and_resumes_exactly(out):
    config, whole, broken = toy("ppo", CORE, compile=True), out(), out()
    compiled, eager = trained(config, whole)[0], trained(config | {"compile": False}, out())[0]
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)
    train_until(config, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


def test_auto_compiles_only_long_visits_and_only_with_a_compiler(monkeypatch):
    agent = build(toy()).agent
    assert should_compile(agent, "auto", 10_000) == (False, None)
    monkeypatch.setenv("CXX", "no-such-compiler")
    compiles, note = should_compile(agent, "auto", 1_000_000)
    assert not compiles and "C++ compiler" in note
    monkeypatch.setattr("clrl.agents.compiling._has_compiler", lambda: True)
    assert should_compile(agent, "auto", 1_000_000) == (True, None)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (toy("ppo", ["hat"]), "hat runs only eagerly"),
        (toy("ppo", ["si"]), "si runs only eagerly"),
        (toy("ppo", ["gem"]), "gem runs only eagerly"),
        (toy(settings={"optimizer": "rmsprop"}), "the optimizer"),
        (toy(settings={"algorithm": f"{__name__}:Subclass"}), "Subclass runs only eagerly"),
    ],
)
def test_what_has_not_opted_in_runs_eagerly(config, cause):
    assert should_compile(build(config).agent, "auto", 10**9) == (False, None)
    with pytest.raises(clrl.ConfigError, match=cause):
        build(config | {"compile": True})
