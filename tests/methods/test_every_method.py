"""What must hold for every registered method, on every agent."""

import contextlib
import functools
import itertools
import os
import random

import pytest
import torch

import clrl
from clrl.agents.ppo import PPO
from clrl.config.resolve import resolve_config
from clrl.learning.method import Visit
from clrl.methods.registry import find_method
from clrl.runs.compatibility import attach_methods, check_combination
from tests.helpers import (
    CASES,
    IMAGE,
    METHODS,
    SMALL,
    build,
    digest,
    nudge,
    outcome,
    random_experience,
    small,
    toy,
    train_until,
)

pytestmark = pytest.mark.usefixtures("no_pictures")
every_agent = pytest.mark.parametrize("agent", ["ppo", "dqn"])
every_method = pytest.mark.parametrize("name", METHODS)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    @functools.cache
    def weights(agent, images=False, continuous=False):
        env = IMAGE if images else {"continuous": True} if continuous else None
        return digest(toy(agent, env=env), tmp_path_factory.mktemp("base"))

    return weights


@every_agent
@pytest.mark.parametrize("images", [False, True], ids=["vectors", "images"])
@pytest.mark.parametrize("methods", CASES)
def test_changes_the_weights(methods, images, agent, baseline, out):
    assert digest(toy(agent, methods, env=IMAGE if images else None), out()) != baseline(agent, images)


@every_agent
@pytest.mark.parametrize("name", [name for name in METHODS if find_method(name).neutral])
def test_neutral_setting_gives_the_baseline_exactly(name, agent, baseline, out):
    assert digest(toy(agent, {name: SMALL.get(name, {}) | find_method(name).neutral}), out()) == baseline(agent)


def test_methods_run_in_one_order_however_they_were_attached():
    def trained(names):
        learner = build(toy(tasks=3)).learner
        attach_methods([learner], {name: find_method(name).settings_type.parse(SMALL.get(name)) for name in names}, 0)
        visit_three_tasks(learner)
        return learner.parameters.digest()

    names = ["si", "l2_init", "ewc", "lwf", "shrink_perturb", "rehearsal"]
    assert trained(names) == trained(names[::-1]) != trained(names[1:])


@pytest.mark.parametrize("agent", ["pqn", "sac"])
@every_method
def test_acts_and_resumes_exactly_under_the_other_agents(name, agent, baseline, out):
    config, whole, broken = toy(agent, [name]), out(), out()
    refusals = {("sac", "clear"): "SAC has no replay_loss"}
    refusals |= dict.fromkeys([("pqn", "hat"), ("pqn", "den")], "layer_norm ties a layer's units")
    if (agent, name) in refusals:
        with pytest.raises(clrl.ConfigError, match=refusals[agent, name]):
            build(config)
        return
    assert digest(config, whole) != baseline(agent)
    train_until(config, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@every_agent
@pytest.mark.parametrize("methods", [pytest.param({}, id="none"), *CASES])
def test_resumed_run_equals_an_unbroken_one(methods, agent, out):
    settings = {"normalize_observations": True, "normalize_rewards": True, "learning_rate_end_factor": 0.1}
    config = toy(agent, methods, settings=settings, sequence={"cycles": 2}, log_every=50)
    whole, broken = out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 100)
    train_until(None, broken, 160)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.parametrize("methods", CASES)
def test_changes_the_weights_with_continuous_actions(methods, baseline, out):
    assert digest(toy("ppo", methods, env={"continuous": True}), out()) != baseline("ppo", continuous=True)


@every_agent
@pytest.mark.parametrize("images", [False, True], ids=["vectors", "images"])
def test_the_three_main_methods_work_together_in_any_order(agent, images, out):
    names, env = ["ewc", "pseudo_rehearsal", "continual_backprop"], IMAGE if images else None
    together = digest(toy(agent, names, env=env), out())
    assert digest(toy(agent, names[::-1], env=env), out()) == together
    for dropped in names:
        assert digest(toy(agent, [name for name in names if name != dropped], env=env), out()) != together


CONSOLIDATING = {"repr", "dmc", "progress_compress"}
DEPLOYING = {*CONSOLIDATING, "gdumb", "imm"}
OWN_NETWORK = {"separate", "progressive", "packnet", "hat", "xdg", "vcl", "pathnet", "den", "progress_compress"}
STANDARD_NETWORK = {"ebll", "normalize_project"}
BY_UNIT = {"continual_backprop", "redo", "parseval"}
PLASTICITY = {*BY_UNIT, "shrink_perturb", "l2_init", "c_chain", "normalize_project"}


def clashes(pair):
    """The pairs that cannot share a run, written out apart from the code that decides it."""
    return any(
        {one, other} <= OWN_NETWORK | DEPLOYING
        or (one in OWN_NETWORK and other in STANDARD_NETWORK)
        or (one in CONSOLIDATING and other not in PLASTICITY)
        or (one in {"xdg", "pathnet", "den"} and other in BY_UNIT)
        for one, other in (pair, pair[::-1])
    )


def sampled_pairs():
    """Each method that is able to meets four others. Set CLRL_ALL_PAIRS=1 to train every pair."""
    pairs = [pair for pair in itertools.combinations(METHODS, 2) if not clashes(pair)]
    if os.environ.get("CLRL_ALL_PAIRS"):
        return pairs
    random.Random(0).shuffle(pairs)
    return sorted({pair for name in METHODS for pair in [each for each in pairs if name in each][:4]})


@pytest.mark.parametrize("pair", sampled_pairs(), ids="+".join)
def test_a_pair_trains_together(pair):
    visit_three_tasks(build(toy("ppo", pair, tasks=3)).learner)


def test_exactly_the_pairs_that_clash_are_refused_with_a_reason():
    config = resolve_config(toy())
    settings = {name: find_method(name).settings_type() for name in METHODS}
    for pair in itertools.combinations(METHODS, 2):
        paired = config.model_copy(update={"methods": {name: settings[name] for name in pair}})
        with pytest.raises(clrl.ConfigError) if clashes(pair) else contextlib.nullcontext() as refusal:
            check_combination(paired, PPO, {name: find_method(name) for name in pair})
        assert not refusal or (all(name in str(refusal.value) for name in pair) and len(str(refusal.value)) > 60)


def visit_three_tasks(learner):
    for task in range(3):
        visit, before = Visit(task, 48, is_last=task == 2), learner.parameters.values.clone()
        learner.start_visit(visit)
        for step in range(3):
            for method in learner.methods.values():
                method.observe(random_experience(learner, 16, task, seed=step))
            learner.metrics.record("loss/agent", torch.ones(()))
            nudge(learner, task, seed=step)
            for method in learner.methods.values():
                method.round_end()
        learner.end_visit(visit)
        assert learner.metrics.take_means()["train/gradient_norm"] < 1e6
        assert learner.parameters.values.isfinite().all() and not torch.equal(learner.parameters.values, before)


@every_method
def test_hidden_boundaries_admit_only_methods_that_need_none(name, out):
    task = {"env": "Ant-v5", "physics": {"friction": {"low": 0.02, "high": 2}}, "repeat": 2, "max_episode_steps": 5}
    sequence = {"tasks": [task | {"low": 0}], "hide_identity": True, "hide_boundaries": True}
    free = {"agem", "gem", "clear", "rehearsal", *PLASTICITY}
    config = toy("ppo", small(name), sequence=sequence, steps=40)
    if name in free:
        assert digest(config, out()) != digest(toy("ppo", sequence=sequence, steps=40), out())
    else:
        with pytest.raises(clrl.ConfigError, match=f"methods.{name}: needs .* hides"):
            build(config)
