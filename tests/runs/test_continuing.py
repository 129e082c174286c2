"""continue_from."""

import shutil
import sys

import pytest
import torch

import clrl
from clrl.common.yaml_files import dump_yaml
from clrl.runs.start.restoring import restore
from clrl.runs.storage.checkpoints import Checkpoints
from tests.helpers import CASES, build, outcome, small, toy, train_until
from tests.toy_data import split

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


@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rehearsal", "clear", "agem", "mas", "l2", "continual_backprop", "l2_init"])
def test_a_method_that_the_parent_lacked_acts_in_the_child(name, parent, out):
    digests = {
        clrl.train(child_of(parent, methods=each), out()).results["weights_sha256"] for each in ({}, small(name))
    }
    assert len(digests) == 2


@pytest.mark.parametrize("agent", [{"algorithm": "sac", "learning_starts": 16, "batch_size": 16}, {"algorithm": "pqn"}])
@pytest.mark.slow
def test_the_other_agents_continue(agent, out):
    config = toy(methods=["ewc", "l2_init"], tasks=3, env={"continuous": agent["algorithm"] == "sac"})
    *earlier, last = config["sequence"]["tasks"]
    config |= {"agent": agent | {"net_arch": [8]}, "sequence": config["sequence"] | {"tasks": earlier}}
    parent = clrl.train(config, out())
    child = clrl.train(child_of(parent, last), out()).results
    assert child["costs"][2]["updates"] > child["costs"][1]["updates"] == parent.results["costs"][1]["updates"]


@pytest.mark.slow
def test_a_smaller_task_is_padded_for_an_agent_that_is_not_told_its_task(out):
    parent = clrl.train(toy(methods=["ewc"], settings={"task_identity": "none"}), out())
    child = clrl.train(child_of(parent, TASKS[2] | {"kwargs": {"size": 2, "actions": 2}}), out())
    env = child.env("t2")
    assert (env.observation_space.shape, env.action_space.n, len(child.results["returns"])) == ((4,), 3, 4)


@pytest.mark.parametrize("checkpoint", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_child_resumes_exactly(checkpoint, parent, out):
    config = child_of(parent, TASKS[2], TASKS[0])
    unbroken = outcome(clrl.train(config, out()).path)
    train_until(config, folder := out(), 150)
    assert Checkpoints(folder / "checkpoints").newest()["position"]["step"] > 150
    if not checkpoint:
        shutil.rmtree(folder / "checkpoints")
    assert outcome(clrl.resume(folder).path) == unbroken
    assert unbroken[0]["order"] == [[0], [1], [2], [0]]


@pytest.mark.slow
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
        ("evaluation.episodes=5", "evaluation.episodes must be 2"),
        (
            "methods.normalize_project=true",
            "layer_norm must be False, as in the earlier run, and the methods change it",
        ),
        ("agent.boundary.normalizers=shared", "normalizers must be per_task"),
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


def test_a_fisher_that_cannot_be_made_again_keeps_its_scale(out):
    raw = {"normalize": False, "transfer_steps": 2, "states": 16}
    parent = clrl.train(toy(methods={"progress_compress": raw}), out())
    with pytest.raises(clrl.ConfigError, match=r"progress_compress\.normalize must be False.*leave methods out"):
        clrl.train(child_of(parent, methods=["progress_compress"]), out())
    for more in ({}, {"methods": {"progress_compress": raw | {"transfer_steps": 3}}}):
        child = clrl.train(child_of(parent, **more), out())
        assert child.config["methods"]["progress_compress"]["normalize"] is False


def test_an_unfinished_parent_is_refused(out):
    train_until(toy(), folder := out(), 30)
    with pytest.raises(clrl.ConfigError, match="Resume it first"):
        build(child_of(clrl.load_run(folder)))


def test_an_old_task_is_measured_as_it_was_whatever_the_childs_seed_and_evaluation_section(out):
    parent = clrl.train(toy(methods=["separate"], evaluation={"episodes": 3}), out())
    child = clrl.train(child_of(parent, evaluation={"every": 0}, seed=5), out())
    assert child.results["returns"][-1][:2] == parent.results["returns"][-1]
    assert [each["return"] for each in clrl.evaluate(child.path)["tasks"].values()] == child.results["returns"][-1]


@pytest.mark.usefixtures("own_registries")
def test_each_visit_is_ended_once_whether_or_not_a_method_skips_the_last(out):
    class Always(clrl.Method):
        kept, ended = ("ended",), ()

        def task_end(self, visit):
            self.ended = (*self.ended, visit.task)

    class Skipping(Always):
        def task_end(self, visit):
            if not visit.is_last:
                super().task_end(visit)

    for method in (Always, Skipping):
        clrl.register_method(method.__name__, method)
    child = clrl.train(child_of(clrl.train(toy(methods=["Always", "Skipping"]), out())), out())
    assert [each.ended for each in restore(child.path)[0].learner.methods.values()] == [(0, 1, 2), (0, 1)]


@pytest.mark.parametrize("name", ["imm", "dmc", "repr", "progress_compress"])
@pytest.mark.slow
def test_the_network_that_played_last_is_not_consolidated_again(name, out):
    parent = clrl.train(toy(methods=[name]), out())
    train_until(child_of(parent), child := out(), 0)
    then, now = (restore(path)[0].learner.deployed_model().network for path in (parent.path, child))
    states = torch.randn(8, 4)
    assert torch.equal(*(network(states, 0).outputs["policy"].raw for network in (then, now)))


def test_a_parent_whose_last_checkpoint_is_damaged_is_refused_with_a_remedy_that_works(parent, out):
    damaged = clrl.load_run(shutil.copytree(parent.path, out()))
    (max((damaged.path / "checkpoints").iterdir()) / "state.json").write_text("{")
    for config in (child_of(damaged), toy(init_from=str(damaged.path))):
        with pytest.raises(clrl.ConfigError, match=r"last checkpoint .* delete .*results\.json and resume"):
            build(config)
    (damaged.path / "results.json").unlink()
    assert clrl.resume(damaged.path).results["weights_sha256"] == parent.results["weights_sha256"]
    assert build(child_of(damaged)).learner.updates == parent.results["costs"][-1]["updates"]


@pytest.mark.parametrize("source", [".", "checkpoints/000002-step-140"])
def test_init_from_takes_the_network_that_was_evaluated(source, out):
    parent = clrl.train(toy(methods=["dmc"]), out())
    started = build(toy(init_from=str(parent.path / source))).learner
    assert started.parameters.digest() == parent.results["weights_sha256"]
    with pytest.raises(clrl.ConfigError, match=r"agent\.activation_fn must be relu"):
        build(toy(init_from=str(parent.path / source), settings={"activation_fn": "tanh"}))


PAID_FROM_A_FILE = """
import pathlib

import gymnasium as gym


class Paid(gym.RewardWrapper):
    def __init__(self, env, path):
        super().__init__(env)
        self.pay = float(pathlib.Path(path).read_text())

    def reward(self, reward):
        return self.pay
"""


def test_a_moved_project_continues_from_anywhere_with_the_files_beside_its_configs(tmp_path, monkeypatch):
    wrappers = [{"name": "paid_from_a_file:Paid", "kwargs": {"path": "pay.txt"}}]
    task = {"env": "tests.toys:Counter-v0", "max_episode_steps": 5, "low": 0, "high": 20, "wrappers": wrappers}
    files = {
        "parent.yaml": dump_yaml(toy(sequence={"tasks": [task | {"name": "a"}]})),
        "child.yaml": dump_yaml(
            {"continue_from": "../parent", "sequence": {"tasks": [task | {"name": "a", "steps": 8}]}}
        ),
        "paid_from_a_file.py": PAID_FROM_A_FILE,
        "pay.txt": "3",
    }
    (tmp_path / "old/configs").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "old/configs" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "old")
    monkeypatch.setattr(sys, "path", list(sys.path))
    clrl.train("configs/parent.yaml", "parent")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").rename(tmp_path / "new")
    del sys.modules["paid_from_a_file"]
    assert clrl.train("new/configs/child.yaml", "child").results["returns"] == [[15], [15], [15]]
    monkeypatch.chdir(tmp_path / "new/configs")
    assert clrl.evaluate(tmp_path / "child")["tasks"]["a"]["return"] == 15
    del sys.modules["paid_from_a_file"]


def test_another_sequence_plays_a_task_with_the_classes_that_it_was_dealt(out):
    run = clrl.train(split("task", steps=600), out())
    task = run.config["sequence"]["tasks"][0] | {"name": "blobs-2", "repeat": 1}
    played = clrl.evaluate(run.path, sequence={"tasks": [task]})["tasks"]["blobs-2"]
    assert played["return"] == run.results["returns"][-1][1] > 0.9
