"""Envs that never end, or drift by themselves, scored on their training rewards."""

import numpy as np
import pytest

import clrl
from clrl.cli.retention import print_retention
from clrl.envs.vector.vector_env import VectorEnv
from clrl.runs.records.curves import read_evaluations, read_training
from tests.envs.odd_envs import Rig
from tests.helpers import outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")

TIDE = {"env": "tests.envs.odd_envs:Tide-v0", "name": "tide"}
LIFE = TIDE | {"measure": "training_reward"}


def config(*tasks, steps=3200, cycles=1, **more):
    sequence = {"steps_per_task": steps, "cycles": cycles, "tasks": list(tasks)}
    return toy(
        settings={"learning_rate": 1e-2, "gamma": 0.1, "n_epochs": 1, "ent_coef": 0.1}, sequence=sequence, **more
    )


def test_an_endless_env_is_scored_by_its_reward_a_step_with_no_other_envs(out, monkeypatch):
    opened, stock = [], VectorEnv.__init__
    monkeypatch.setattr(VectorEnv, "__init__", lambda *arguments, **keys: opened.append(stock(*arguments, **keys)))
    run = clrl.train(config(LIFE, log_every=32, evaluation={"every": 1600, "probe_states": 50}), out())
    assert len(opened) == 1
    rewards = run.scalars.query("tag == 'train/reward_per_step'").set_index("step")["value"]
    assert run.results["returns"] == [[None], [pytest.approx(rewards.loc[2561:].mean())]]
    assert run.results["metrics"]["final_score"] > 0.95
    np.testing.assert_allclose(read_training(run)["reward_per_step"].values, rewards)
    halfway = run.evaluations.query("step == 1600")["return"].mean()
    assert halfway == pytest.approx(rewards.loc[961:1600].mean())
    assert run.scalars[run.scalars["tag"].str.startswith("plasticity/")]["step"].unique().tolist() == [1600, 3200]


def test_reward_a_step_is_always_logged_and_is_raw(out):
    task = {"env": "tests.toys:Counter-v0", "max_episode_steps": 1000, "reward_scale": 5, "low": 0}
    run = clrl.train(config(task, steps=64, evaluation={"max_episode_steps": 3}), out())
    assert run.scalars.query("tag == 'train/reward_per_step'")["value"].tolist() == [1]


@pytest.mark.parametrize("measure", ["return", "training_reward"])
def test_an_env_that_drifts_by_itself_is_scored_on_training_or_warned_of(measure, out):
    task = TIDE | {"measure": measure, "max_episode_steps": 20, "low": 0, "high": 20}
    results = clrl.train(config(task), out()).results
    if measure == "return":
        # A new copy plays its first 40 steps, in which the action that training ended on pays little.
        assert results["scores"][-1][0] == pytest.approx(np.arange(1, 41).mean() / 200)
        assert "give it measure: training_reward" in results["warnings"][-1]
    else:
        assert results["scores"][-1][0] > 0.95 and not results["warnings"]


def test_a_life_resumes_exactly_within_its_last_fifth(out):
    life = config(LIFE, steps=640, evaluation={"every": 64, "probe_states": 50})
    train_until(life, broken := out(), 550)
    clrl.resume(broken)
    assert outcome(broken) == outcome(clrl.train(life, out()).path)


def test_a_task_has_entries_only_after_its_own_visits(out):
    other = {"env": "tests.toys:Drift-v0", "kwargs": {"size": 2}, "low": 0, "high": 12}
    run = clrl.train(config(LIFE | {"low": 0, "high": 1}, other, steps=64, cycles=2), out())
    assert [row[0] is not None for row in run.results["returns"]] == [False, True, False, True, False]
    assert run.results["metrics"]["final_score"] is None and run.results["metrics"]["learned_score"] is not None


def test_visits_keep_their_numbers_though_nothing_is_played_before_training(out, caplog, cli):
    run = clrl.train(config(LIFE, steps=64, cycles=3), out())
    evaluations, returns = read_evaluations(run), np.array(run.results["returns"], float)[:, 0]
    assert evaluations.visit(0, 0) is None and "damaged" not in caplog.text
    np.testing.assert_allclose(evaluations.visit(1, 0).values, returns[1:3])
    assert cli("report", run.path, "--out", out())[0] == 0


def test_a_simulator_that_exists_once_can_live_one_life(out):
    life = toy(settings={"n_envs": 1}, evaluation={"every": 100})
    life["sequence"] = {"steps_per_task": 200, "tasks": [{"env": "Rig-v0", "measure": "training_reward"}]}
    run = clrl.train(life, out())
    assert run.evaluations.groupby("step")["return"].mean().tolist() == [20, 20] and Rig.users == 0


def test_a_visit_in_whose_last_fifth_no_episode_ends_has_no_score(out):
    results = clrl.train(config(LIFE | {"max_episode_steps": 100}, steps=64), out()).results
    assert results["returns"][-1] == [None] and "has no score" in results["warnings"][-1]


def test_the_terminal_does_not_call_a_life_without_a_low_unlearned(out, capsys):
    print_retention(clrl.train(config(LIFE, steps=64), out()))
    printed = capsys.readouterr().out
    assert "earned during training" in printed and "not learned" not in printed and "No task" not in printed


def test_a_high_without_a_low_is_refused(out):
    with pytest.raises(clrl.ConfigError, match="state low too"):
        clrl.train(config(LIFE | {"high": 1}), out())


@pytest.mark.parametrize(("steps", "shares"), [(64, ["50%"]), (320, [])])
def test_rounds_that_stretch_the_last_fifth_are_warned_of(steps, shares, out):
    warnings = clrl.train(config(LIFE, steps=steps), out()).results["warnings"]
    assert [each.split("the last ")[1][:3] for each in warnings if "rounds are long" in each] == shares
