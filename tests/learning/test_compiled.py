"""The compiled update against the eager one. Only the slow tests wait for a C++ compiler."""

from functools import partial

import pytest
import torch

import clrl
from clrl.agents.compiling import should_compile
from clrl.config.resolve import resolve_config
from clrl.learning.graph import Graph
from clrl.runs.branching import beginning_of, train_beginning
from clrl.runs.start.restoring import restore
from tests.helpers import IMAGE, build, outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
CORE = ["ewc", "pseudo_rehearsal", "continual_backprop"]
CONTINUOUS = {"continuous": True}
slow = partial(pytest.param, marks=pytest.mark.slow)


class Subclass(clrl.PPO):
    compiles = True


@pytest.fixture
def graphs(monkeypatch):
    """Each traced graph, which then runs as it is."""
    traced = []

    def keep(graph, arguments):
        traced.append(graph)
        return torch.no_grad()(graph)

    monkeypatch.setattr("clrl.learning.graph.compile_graph", keep)
    monkeypatch.setattr("clrl.agents.compiling._has_compiler", lambda: True)
    return traced


def trained(config, folder):
    run = clrl.train(config, folder)
    weights = [learner.parameters.values for learner in restore(run.path)[0].agent.learners]
    return torch.cat(weights), run.results["costs"]


def choice(config):
    experiment = build(config)
    return should_compile(experiment.agent, "auto", experiment.sequence)


def test_a_graph_takes_new_inputs_and_reads_and_changes_other_tensors_in_place(graphs):
    first, factor, total = torch.ones(3), torch.tensor(2.0), torch.zeros(3)
    graph = Graph(lambda: [total.add_(factor * first).sum()], [first])
    assert not total.any(), "tracing changes nothing"
    factor.fill_(3)
    assert graph([torch.tensor([1.0, 2, 3])])[0] == 18
    assert total.tolist() == [3, 6, 9]


@pytest.mark.parametrize(
    ("agent", "env", "methods", "settings", "graphs_a_visit"),
    [
        ("ppo", {}, CORE, {}, 1),
        ("dqn", {}, CORE, {"optimizer": "adamw", "weight_decay": 0.1}, 1),
        ("ppo", {}, [], {"activation_fn": "gelu"}, 2),
        ("sac", CONTINUOUS, CORE, {}, 2),
        ("pqn", {}, ["l2", "mas", "redo"], {"optimizer": "radam"}, 2),
        slow("ppo", CONTINUOUS, CORE, {"weight_decay": 0.1, "normalize_observations": True}, 1),
        slow("ppo", IMAGE, CORE, {"normalize_observations": True}, 2),
        slow("ppo", {}, ["pseudo_rehearsal"], {"recurrent": "gru"}, 2),
        slow("ppo", {}, {"pseudo_rehearsal": {"replay": "features"}}, {}, 1),
        slow("ppo", {}, {"pseudo_rehearsal": {"relabel": True, "pool_size": 32}}, {"task_identity": "none"}, 1),
        slow("dqn", {}, ["ewc"], {"boundary": {"replay_buffer": "keep"}, "batch_size": 2}, 1),
    ],
)
def test_an_update_with_methods_is_one_graph_that_equals_the_eager_one(
    agent, env, methods, settings, graphs_a_visit, graphs, out
):
    settings = {"optimizer": "adam", "learning_rate_end_factor": 0.5, "adam_eps": 1e-4} | settings
    config = toy(agent, methods, env=env, settings=settings)
    (eager, eager_costs), (compiled, costs) = (trained(config | {"compile": on}, out()) for on in (False, True))
    assert len(graphs) == 2 * graphs_a_visit
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)
    assert costs == eager_costs


def test_a_graph_with_onednns_products_equals_autograd(graphs, onednn, out):
    config = toy(tasks=1, settings={"activation_fn": "gelu"})
    eager, compiled = (trained(config | {"compile": on}, out())[0] for on in (False, True))
    torch.testing.assert_close(compiled, eager, atol=1e-5, rtol=0)
    assert all("clrl.product" in graph.code and "addmm" not in graph.code for graph in graphs) and graphs


def test_the_shorter_runs_of_a_last_rollout_are_not_read_as_whole_ones(graphs, out):
    config = toy(tasks=1, steps=80, settings={"recurrent": "gru"})
    eager, compiled = (trained(config | {"compile": on}, out())[0] for on in (False, True))
    torch.testing.assert_close(compiled, eager, atol=1e-5, rtol=0)
    assert len(graphs) == 2


def test_no_graph_writes_to_an_input_since_a_gpu_gives_it_copies(graphs, out, monkeypatch):
    config, call = toy("sac", tasks=1, compile=True), Graph.__call__
    plain = trained(config, out())[0]
    monkeypatch.setattr(Graph, "__call__", lambda graph, inputs: call(graph, [each.clone() for each in inputs]))
    assert torch.equal(trained(config, out())[0], plain)


def test_a_branch_compiles_as_it_would_alone(graphs, out):
    config, branch = toy("ppo", ["ewc"], shared_visits=1, compile=True), out()
    stored = resolve_config(config).to_dict()
    train_beginning(beginning_of(stored), out(), {branch: stored})
    results = clrl.resume(branch).results
    assert results["choices"]["compile"] and len(graphs) == 1
    assert results["weights_sha256"] == clrl.train(config, out()).results["weights_sha256"]


def test_a_rate_of_zero_moves_no_weight(graphs, out):
    config = toy(settings={"learning_rate": 0, "optimizer": "adam"}, compile=True)
    assert torch.equal(trained(config, out())[0], build(config).learner.parameters.values)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "env"), [("ppo", {}), ("sac", CONTINUOUS), ("dqn", IMAGE)])
def test_a_compiled_run_equals_the_eager_one_and_resumes_exactly(agent, env, out, request):
    if agent == "ppo":
        request.getfixturevalue("onednn")
    config, whole, broken = toy(agent, CORE, env=env, settings={"adam_eps": 1e-4}, compile=True), out(), out()
    compiled, eager = trained(config, whole)[0], trained(config | {"compile": False}, out())[0]
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)
    train_until(config, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


def test_auto_compiles_only_long_visits_and_only_with_a_compiler(monkeypatch):
    assert choice(toy(steps=10_000)) == (False, None)
    monkeypatch.setenv("CXX", "no-such-compiler")
    compiles, note = choice(toy(steps=1_000_000))
    assert not compiles and "C++ compiler" in note
    monkeypatch.setattr("clrl.agents.compiling._has_compiler", lambda: True)
    assert choice(toy(steps=1_000_000)) == (True, None)


@pytest.mark.parametrize(
    ("methods", "settings", "cause"),
    [
        (["hat"], {}, "hat runs only eagerly"),
        (["si"], {}, "si runs only eagerly"),
        (["gem"], {}, "gem runs only eagerly"),
        ([], {"algorithm": f"{__name__}:Subclass"}, "Subclass runs only eagerly"),
    ],
)
def test_what_has_not_opted_in_runs_eagerly(methods, settings, cause):
    config = toy("ppo", methods, settings=settings, steps=10**8)
    assert choice(config) == (False, None)
    with pytest.raises(clrl.ConfigError, match=cause):
        build(config | {"compile": True})
