"""continue_from."""

import shutil

import pytest
import torch

import clrl
from clrl.runs.start.restoring import restore
from clrl.runs.storage.checkpoints import Checkpoints
from tests.helpers import CASES, build, outcome, small, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
TASKS = toy(tasks=3)["sequence"]["tasks"]


def child_of(parent, *tasks, steps=70, **more):
    sequence = {"steps_per_task": steps, "tasks": list(tasks or TASKS[2:])}
    return {"continue_from": str(parent.path), "sequence": sequence, "threads": 1, "device": "cpu"} | more


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def by_name(learner, vector):
    return {name: learner.parameters.view(vector, each) for name, each in learner.network.named_parameters()}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    settings = {"normalize_observations": True, "normalize_rewards": True}
    return clrl.train(toy(methods=["ewc"], settings=settings), tmp_path_factory.mktemp("parent"))


def test_progress_starts_at_the_parents_last_step(parent, out):
    steps = []
    clrl.train(child_of(parent), out(), on_progress=lambda step, total, activity: steps.append(step))
    assert (steps[0], steps[-1]) == (140, 210)


def test_a_new_task_joins_the_matrix_and_the_parent_is_neither_changed_nor_needed_again(parent, out, cli):
    shutil.copytree(parent.path, copy := out())
    before = contents(copy)
    child = clrl.train(child_of(clrl.load_run(copy)), out())
    assert contents(copy) == before
    shutil.rmtree(copy)
    results = child.results
    assert (results["tasks"], results["order"], results["steps"]) == (["t0", "t1", "t2"], [[0], [1], [2]], 210)
    assert [row[:2] for row in results["returns"][:3]] == parent.results["returns"]
    assert (
        child.evaluations.groupby(["segment", "task"])["return"].mean().unstack().values.tolist() == results["returns"]
    )
    for boundary in (1, 3):
        again = clrl.evaluate(child.path, boundary)["tasks"]
        assert [task["return"] for task in again.values()] == results["returns"][boundary]
    assert cli("report", child.path)[0] == 0


def test_more_of_the_same_task_goes_on_exactly_as_a_second_cycle_would(out):
    for agent, boundary in (("ppo", {}), ("dqn", {"replay_buffer": "keep"})):
        config = toy(agent, ["si"], tasks=1, settings={"normalize_rewards": True, "boundary": boundary})
        first = clrl.train(config, out())
        second = clrl.train({"continue_from": first.path, "threads": 1}, out())
        third = clrl.train({"continue_from": second.path, "threads": 1}, out()).results
        unbroken = clrl.train(config, out(), overrides=["sequence.cycles=3"]).results
        for key in ("weights_sha256", "returns", "order", "metrics", "costs"):
            assert third[key] == unbroken[key], (agent, key)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_each_weight_keeps_its_history_in_a_network_with_more_heads(optimizer, out):
    parent = clrl.train(toy(methods=["ewc"], settings={"optimizer": optimizer, "task_gains": True}), out())
    old, new = restore(parent.path)[0].learner, build(child_of(parent)).learner

    def held(learner):
        state, ewc = learner.optimizer.state_dict(), learner.methods["ewc"]
        if optimizer == "rmsprop":
            squares = {learner.parameters.order[place]: each["square_avg"] for place, each in state["state"].items()}
            squares = {name: squares[each] for name, each in learner.network.named_parameters() if each in squares}
        else:
            squares = by_name(learner, state["square"])
        return [squares, *(by_name(learner, each) for each in (learner.parameters.values, ewc.stiffness, ewc.anchor))]

    for then, now in zip(held(old), held(new), strict=True):
        assert any(each.any() for each in then.values())
        assert all(torch.equal(values, now[name]) for name, values in then.items())
    assert not held(new)[2]["towers.actor.heads.policy.2.weight"].any()
    if optimizer == "adam":
        assert sorted(new.optimizer.state_dict()["counts"].tolist()) == [0, 10, 10, 20]


REFUSED = {"packnet": "has given all its weights", "den": "has given all its units"}
ROOMY = {"packnet": {"prune": 0.5}, "den": {"sufficient_return": -1e9, "max_drift": 1e9}}


@pytest.mark.parametrize("methods", CASES)
def test_every_method_continues(methods, out):
    parent = clrl.train(toy(methods=methods), out())
    if message := REFUSED.get(*methods):
        with pytest.raises(clrl.ConfigError, match=message):
            build(child_of(parent))
        parent = clrl.train(toy(methods={name: ROOMY[name] for name in methods}), out())
    child = clrl.train(child_of(parent), out())
    # What the child takes over plays the earlier tasks as the parent did.
    taken = clrl.evaluate(child.path, boundary=2)["tasks"]
    assert [taken[name]["return"] for name in ("t0", "t1")] == parent.results["returns"][-1]
    assert child.results["weights_sha256"] != parent.results["weights_sha256"] and child.status == "complete"
    if methods.keys() & {"packnet", "progressive", "separate"}:
        states = torch.randn(8, 4)
        for task in (0, 1):
            assert torch.equal(*(run.network()(states, task).outputs["policy"].raw for run in (parent, child)))


@pytest.mark.parametrize("name", ["ewc", "pseudo_rehearsal", "lwf"])
@pytest.mark.parametrize("had_it", [True, False])
def test_every_earlier_task_is_protected_even_if_the_parent_lacked_the_method(name, had_it, out):
    parent = clrl.train(toy(methods=[name] if had_it else []), out())
    child = clrl.train(child_of(parent, methods=small(name)), out())
    learner = restore(child.path)[0].learner
    if name == "ewc":
        stiffness = by_name(learner, learner.methods[name].stiffness)
        assert [bool(stiffness[f"towers.actor.heads.policy.{n}.weight"].any()) for n in range(3)] == [True, True, False]
    else:
        assert learner.methods[name].old_tasks() == [0, 1]
    assert any("freshly played states" in warning for warning in child.results["warnings"]) != had_it


@pytest.mark.parametrize("name", ["rehearsal", "clear", "agem", "mas", "l2", "continual_backprop", "l2_init"])
def test_a_method_that_the_parent_lacked_acts_in_the_child(name, parent, out):
    digests = {
        clrl.train(child_of(parent, methods=each), out()).results["weights_sha256"] for each in ({}, small(name))
    }
    assert len(digests) == 2


@pytest.mark.parametrize("agent", [{"algorithm": "sac", "learning_starts": 16, "batch_size": 16}, {"algorithm": "pqn"}])
def test_the_other_agents_continue(agent, out):
    config = toy(methods=["ewc", "l2_init"], tasks=3, env={"continuous": agent["algorithm"] == "sac"})
    *earlier, last = config["sequence"]["tasks"]
    config |= {"agent": agent | {"net_arch": [8]}, "sequence": config["sequence"] | {"tasks": earlier}}
    parent = clrl.train(config, out())
    child = clrl.train(child_of(parent, last), out()).results
    assert child["costs"][2]["updates"] > child["costs"][1]["updates"] == parent.results["costs"][1]["updates"]


def test_a_smaller_task_is_padded_for_an_agent_that_is_not_told_its_task(out):
    parent = clrl.train(toy(methods=["ewc"], settings={"task_identity": "none"}), out())
    child = clrl.train(child_of(parent, TASKS[2] | {"kwargs": {"size": 2, "actions": 2}}), out())
    env = child.env("t2")
    assert (env.observation_space.shape, env.action_space.n, len(child.results["returns"])) == ((4,), 3, 4)


@pytest.mark.parametrize("checkpoint", [True, False])
def test_a_child_resumes_exactly(checkpoint, parent, out):
    config = child_of(parent, TASKS[2], TASKS[0])
    unbroken = outcome(clrl.train(config, out()).path)
    train_until(config, folder := out(), 150)
    assert Checkpoints(folder / "checkpoints").newest()["position"]["step"] > 150
    if not checkpoint:
        shutil.rmtree(folder / "checkpoints")
    assert outcome(clrl.resume(folder).path) == unbroken
    assert unbroken[0]["order"] == [[0], [1], [2], [0]]


def test_children_of_different_seeds_are_reported_as_one_variant(tmp_path, out):
    for seed in (0, 1):
        clrl.train(child_of(clrl.train(toy(seed=seed), out())), tmp_path / "children" / str(seed))
    runs = clrl.load_study(tmp_path / "children").runs
    assert (runs["variant"].nunique(), sorted(runs["seed"])) == (1, [0, 1])


def test_a_dropped_method_is_recorded(parent, out):
    assert "earlier run's ewc is dropped" in str(clrl.train(child_of(parent, methods=[]), out()).results["warnings"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.net_arch=[16]", r"agent.net_arch must be \[16, 16\]"),
        ("evaluation.greedy=true", "evaluation.greedy must be False"),
        ("methods=[si]", "si learns from the updates of each task"),
        ("methods=[hat]", "hat decides which network plays"),
        ("sequence.tasks.0.name=t0", "'t0' has kwargs.*name of its own"),
        ("sequence.tasks.0.kwargs.size=9", "do not fit"),
        ("sequence.hide_boundaries=true", "hide"),
        ("init_from=elsewhere", "both give the first weights"),
        ("continue_from=nowhere", "holds no run"),
    ],
)
def test_what_cannot_continue_is_refused_before_anything_is_written(override, message, parent, out):
    with pytest.raises(clrl.ConfigError, match=message):
        clrl.train(child_of(parent), folder := out(), overrides=[override])
    assert not folder.exists()


def test_an_unfinished_parent_is_refused(out):
    train_until(toy(), folder := out(), 30)
    with pytest.raises(clrl.ConfigError, match="Resume it first"):
        build(child_of(clrl.load_run(folder)))
