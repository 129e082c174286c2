"""Playing a stored run again."""

import numpy as np
import pytest
import safetensors.torch
import torch

import clrl
from clrl.common.yaml_files import dump_yaml
from clrl.evaluation.blind import ActionLog
from tests.helpers import AGENTS, build, toy

pytestmark = pytest.mark.usefixtures("no_pictures")
SIMULATORS = {
    "atari": {"tasks": [{"env": game, "max_episode_steps": 150} for game in ("qbert", "kung_fu_master")]},
    "ant": {"tasks": [{"env": "Ant-v5", "name": f"ant{n}", "physics": {"friction": n}, "low": 0} for n in (1, 2)]},
}
SIMULATORS["ant"]["task_defaults"] = {"max_episode_steps": 20}


def played(env, act):
    observation, total, over = env.reset()[0], 0.0, False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, over = total + reward, terminated or truncated
    return total


def recorded(run, task, boundary):
    return run.evaluations.query(f"boundary and task == {task!r} and segment == {boundary}")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = toy(steps=400, settings={"normalize_observations": True}, evaluation={"episodes": 6})
    config["sequence"]["tasks"][1]["kwargs"]["size"] = 6
    return clrl.train(config, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("name", ["ant", "atari"])
@pytest.mark.slow
def test_a_loaded_policy_earns_the_recorded_returns(name, tmp_path):
    agent = AGENTS["ppo"] | {"net_arch": [16], "normalize_observations": True}
    config = toy() | {"sequence": {"steps_per_task": 64} | SIMULATORS[name]}
    run = clrl.train(config | {"agent": agent | ({"encoder": "small_cnn"} if name == "atari" else {})}, tmp_path)
    for task, boundary in zip(run.results["tasks"], (1, 2), strict=True):
        expected, env = recorded(run, task, boundary)["return"].tolist(), run.env(task)
        assert any(expected)
        assert [played(env, run.policy(task, boundary, episode=n)) for n in (0, 1)] == pytest.approx(expected, rel=1e-4)
        assert clrl.evaluate(tmp_path, boundary, [task])["tasks"][task]["returns"] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "methods",
    [["gdumb"], pytest.param([], marks=pytest.mark.slow), pytest.param(["packnet"], marks=pytest.mark.slow)],
    ids=str,
)
def test_each_boundary_evaluates_to_its_row_of_the_matrix(methods, tmp_path):
    results = clrl.train(toy("dqn", methods, steps=150, evaluation={"episodes": 8}), tmp_path).results
    for boundary, row in enumerate(results["returns"]):
        again = clrl.evaluate(tmp_path, boundary=boundary)
        assert ([task["return"] for task in again["tasks"].values()], again["step"]) == (row, 150 * boundary)
    assert results["returns"][0] != results["returns"][1]


def test_the_network_is_that_of_the_boundary(run):
    first, last = (network(torch.ones(1, 6), 0).outputs["policy"].raw for network in (run.network(0), run.network()))
    assert first.abs().max() < 0.1 * last.abs().max()


def test_the_command_plays_one_task_at_one_boundary(run, cli):
    status, printed, _ = cli("evaluate", run.path, "--boundary", 1, "--task", "t1")
    assert status == 0 and "step 400" in printed and "t0" not in printed
    assert f"{run.results['returns'][1][1]:.2f}" in printed


def test_another_sequence_is_matched_by_name_and_padded(run, tmp_path):
    first, second = run.config["sequence"]["tasks"]
    double = first | {"kwargs": {"pay": 2}, "high": 48}
    (other := tmp_path / "other.yaml").write_text(dump_yaml({"tasks": [second, double]}))
    tasks, last = clrl.evaluate(run.path, sequence=other)["tasks"], run.results["returns"][-1]
    assert (tasks["t1"]["return"], tasks["t0"]["return"], tasks["t0"]["score"]) == (last[1], 2 * last[0], last[0] / 24)

    def as_task(name):
        guest = first | {"name": "guest", "eval_only": True, "evaluate_as": name}
        return clrl.evaluate(run.path, sequence={"tasks": [guest, second]}, episodes=30)["tasks"]["guest"]["returns"]

    assert as_task("t0") != as_task("t1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"boundary": 3}, "no weights of boundary 3.*0, 1, 2"),
        ({"tasks": "t00"}, "Did you mean 't0'"),
        ({"sequence": {"tasks": ["CartPole-v1"]}}, "must be told which of the run's tasks"),
        ({"sequence": {"tasks": [{"env": "CartPole-v1", "name": "t0"}]}}, r"acts in Discrete\(2\)"),
        ({"sequence": {"tasks": [{"env": "tests.toys:Drift-v0", "kwargs": {"size": 7}}]}}, "do not fit"),
    ],
)
def test_what_cannot_be_played_is_refused(run, arguments, message):
    with pytest.raises(clrl.ConfigError, match=message):
        clrl.evaluate(run.path, **arguments)


def test_a_policy_refuses_an_observation_that_is_not_its_envs(run):
    with pytest.raises(ValueError, match=r"shape \(6,\), as run.env"):
        run.policy("t0")(np.zeros(4))


@pytest.mark.parametrize("identity", ["head", pytest.param("input", marks=pytest.mark.slow)])
def test_init_from_gives_each_task_what_belonged_to_its_name(identity, out):
    settings = {"task_identity": identity, "task_gains": True, "normalize_observations": True}
    config = toy(methods=["ewc"], steps=400, settings=settings, evaluation={"episodes": 8})
    parent, (first, second) = clrl.train(config, out()), config["sequence"]["tasks"]
    tasks = {"steps_per_task": 32, "tasks": [second, first | {"name": "new"}, first]}
    child = clrl.train(config | {"sequence": tasks, "init_from": str(parent.path)}, out()).results
    assert [child["returns"][0][2], child["returns"][0][0]] == parent.results["returns"][-1]
    assert any("what ewc remembered of the earlier tasks is dropped" in warning for warning in child["warnings"])


@pytest.mark.slow
def test_a_blind_agent_earns_only_what_needs_no_sight(tmp_path, cli):
    # One of the two actions pays in each state, so any blind policy earns half of the steps.
    run = clrl.train(toy(tasks=1, steps=5000, env={"actions": 2}, evaluation={"episodes": 100}), tmp_path)
    final, blind = run.evaluations.query("step == step.max()"), clrl.evaluate(tmp_path, blind=True)["tasks"]["t0"]
    assert blind["sighted_return"] == pytest.approx(final["return"].mean())
    assert blind["sighted_return"] > 0.8 * final["length"].mean()
    assert blind["return"] == pytest.approx(0.5 * final["length"].mean(), rel=0.1)
    assert f"{blind['return']:.2f}" in cli("evaluate", tmp_path, "--blind")[1]


def test_a_blind_agent_obeys_the_mask(out):
    run = clrl.train(toy(sequence={"tasks": ["tests.envs.odd_envs:Jobs-v0"]}, steps=32), out())
    (played,) = clrl.evaluate(run.path, episodes=10, blind=True)["tasks"].values()
    assert len(played["returns"]) == 10 and min(played["returns"]) >= 1


def test_a_blind_agent_takes_whole_actions_as_often_as_the_sighted_one_did():
    log, rng = ActionLog(lambda observations, _: observations), np.random.default_rng(0)
    log(np.array([[1.0, 2.0]] * 3), [])
    log(np.array([[3.0, 4.0]]), [])
    actions, counts = np.unique(
        log.blind_policy(build(toy()).sequence.tasks[0])(None, [rng] * 4000), axis=0, return_counts=True
    )
    assert actions.tolist() == [[1, 2], [3, 4]]
    assert counts == pytest.approx([3000, 1000], rel=0.1)


@pytest.mark.slow
def test_a_long_sequence_stores_each_boundarys_changes_and_gives_back_the_whole(out):
    config = toy(tasks=6, steps=32, settings={"normalize_observations": True})
    whole, sparse = (clrl.train(config, out(), overrides=[f"evaluation.tasks={each}"]) for each in ("all", "current"))
    for boundary in (2, 5):
        torch.testing.assert_close(*(run.network(boundary).state_dict() for run in (whole, sparse)), rtol=0, atol=0)
    stored = safetensors.torch.load_file(sparse.path / "weights/segment-005.safetensors")
    assert {name.split(".")[4] for name in stored if ".heads." in name} == {"4"} and len(stored["normalizer.mean"]) == 1
