"""Visits that end early, change the agent's settings, or return to an env that never resets."""

import shutil

import numpy as np
import pytest

import clrl
from tests.helpers import build, digest, outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures", "own_registries")
# Each episode pays 5 in 5 steps, so four envs have ended ten episodes after 60 steps: within the second round of 32.
COUNTER = {"env": "tests.toys:Counter-v0", "max_episode_steps": 5, "low": 0, "high": 5}


def ordered(*order, methods=(), **more):
    tasks = [COUNTER | {"name": "a"}, COUNTER | {"name": "b", "high": 10}]
    return toy(methods=methods, sequence={"tasks": tasks, "order": list(order)}, steps=128, **more)


def witnessed(**hooks):
    clrl.register_method("witness", type("Witness", (clrl.Method,), hooks))
    return ["witness"]


def test_a_visit_ends_once_it_reaches_its_score_and_not_otherwise(out):
    visits = []
    methods = witnessed(
        task_start=lambda _, visit: visits.append(visit), task_end=lambda _, visit: visits.append(visit)
    )
    run = clrl.train(ordered({"task": "a", "until": 0.9}, {"task": "b", "until": 0.9}, "a", methods=methods), out())
    assert (run.results["boundaries"], run.results["steps"], run.results["total_steps"]) == ([64, 192, 320], 320, 320)
    assert [(each.steps, each.is_guess) for each in visits[:2]] == [(128, True), (64, False)]
    assert not visits[4].is_guess and clrl.evaluate(run.path, boundary=2)["step"] == 192


@pytest.mark.parametrize("step", [32, 96])
@pytest.mark.slow
def test_a_kill_within_or_after_an_until_visit_changes_nothing(step, out):
    order = {"task": "a", "until": 0.9}, {"task": "b", "agent": {"n_steps": 4}}, {"task": "a", "until": 0.9}
    config = ordered(*order, methods=["ewc"], checkpoint={"every": 16})

    def copy(now, total, activity):
        if now >= step and activity in "ab" and not killed.exists():
            shutil.copytree(whole, killed)

    whole, killed = out(), out()
    clrl.train(config, whole, on_progress=copy)
    assert clrl.resume(killed).results["boundaries"] == [64, 192, 256] and outcome(killed) == outcome(whole)


@pytest.mark.slow
def test_a_continued_run_starts_where_an_early_end_left_its_parent(out):
    parent = clrl.train(ordered("b", {"task": "a", "until": 0.9}), out())
    child = clrl.train({"continue_from": parent.path, "threads": 1}, out())
    assert child.results["boundaries"] == [128, 192, 320, 384]


def test_a_visits_settings_hold_for_that_visit_alone(out):
    rounds = []

    def observe(self, experience):
        rounds.append((len(experience), self.learner.optimizer.learning_rate))

    changed = {"task": "b", "steps": 16, "agent": {"learning_rate": "1e-4", "n_steps": 2}}
    clrl.train(
        ordered({"task": "a", "steps": 32}, changed, {"task": "a", "steps": 32}, methods=witnessed(observe=observe)),
        out(),
    )
    assert rounds == [(32, 3e-3), (8, 1e-4), (8, 1e-4), (32, 3e-3)]


@pytest.mark.parametrize("changes", [{"max_grad_norm": 1e-3}, {"weight_decay": 0.5}, {"ent_coef": 1}])
@pytest.mark.slow
def test_a_visits_setting_acts_as_the_agents_own_would(changes, out):
    in_visit, in_agent = (
        toy(tasks=1, sequence={"order": [{"task": "t0", "agent": changes}]}),
        toy(tasks=1, settings=changes),
    )
    assert digest(in_visit, out()) == digest(in_agent, out()) != digest(toy(tasks=1), out())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"net_arch": [8]}, r"order\.1: agent\.net_arch: cannot change"),
        ({"optimizer": "sgd"}, "the optimizer is built once"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"n_steps": "1e12"}, "of memory"),
    ],
)
def test_a_visits_setting_that_cannot_act_is_refused(changes, message):
    with pytest.raises(clrl.ConfigError, match=message):
        build(ordered("a", {"task": "b", "agent": changes}))


def test_an_env_that_never_resets_goes_on_in_its_next_visit_a_resume_and_a_continued_run(out):
    times = []
    methods = witnessed(observe=lambda _, experience: times.extend(experience.observations[:, 1]))
    task = {"env": "tests.toys:Counter-v0", "measure": "training_reward", "low": 0, "high": 1}
    config = toy(methods=methods, sequence={"tasks": [task], "cycles": 2}, steps=16, settings={"n_envs": 1})
    train_until(config, parent := out(), 8)
    clrl.resume(parent)
    assert times == list(range(32))
    clrl.train({"continue_from": parent, "threads": 1}, out())
    np.testing.assert_array_equal(times[-32:], range(32, 64))
