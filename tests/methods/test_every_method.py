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
from clrl.common.state import split_state
from clrl.config.resolve import resolve_config
from clrl.learning.method import Visit
from clrl.methods.registry import find_method
from clrl.runs.compatibility import attach_methods, check_combination
from tests.helpers import (
    CASES,
    IMAGE,
    METHODS,
    NEED_LABELS,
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
from tests.methods.cases import disable_hooks, slow_but
from tests.toy_data import split

pytestmark = pytest.mark.usefixtures("no_pictures")
every_agent = pytest.mark.parametrize("agent", slow_but(["ppo", "dqn"], "ppo"))
every_method = pytest.mark.parametrize("name", slow_but(METHODS, "clear"))


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return functools.cache(lambda agent: digest(toy(agent), tmp_path_factory.mktemp("base")))


def effect_of(run):
    """A method that only sets weights aside shows in the capacity that it logs."""
    return run.results["weights_sha256"], run.scalars.query("tag == 'capacity/in_use'")["value"].tolist()


@pytest.mark.parametrize(
    ("agent", "env"), slow_but([("dqn", IMAGE), ("ppo", IMAGE), ("ppo", {"continuous": True})], 0), ids=str
)
@pytest.mark.parametrize("methods", slow_but(CASES, "gem"))
def test_acts_on_every_kind_of_task(methods, agent, env, out, monkeypatch):
    config = toy(agent, methods, env=env)
    acted = clrl.train(config, out())
    disable_hooks(*methods, monkeypatch)
    assert effect_of(acted) != effect_of(clrl.train(config, out()))


@every_agent
@pytest.mark.parametrize("name", slow_but([name for name in METHODS if find_method(name).neutral], "ewc", "clear"))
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


@pytest.mark.parametrize("agent", slow_but(["pqn", "sac"], "pqn"))
@every_method
def test_acts_and_resumes_exactly_under_the_other_agents(name, agent, out, monkeypatch):
    config, whole, broken = toy(agent, [name]), out(), out()
    refusals = {("sac", "clear"): "SAC has no replay_loss"}
    refusals |= dict.fromkeys([("pqn", "hat"), ("pqn", "den")], "layer_norm ties a layer's units")
    if (agent, name) in refusals:
        with pytest.raises(clrl.ConfigError, match=refusals[agent, name]):
            build(config)
        return
    acted = clrl.train(config, whole)
    train_until(config, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)
    disable_hooks(name, monkeypatch)
    assert effect_of(acted) != effect_of(clrl.train(config, out()))


@every_agent
@pytest.mark.parametrize("methods", slow_but([pytest.param({}, id="none"), *CASES], "den", "vcl"))
def test_resumed_run_equals_an_unbroken_one(methods, agent, out):
    settings = {"normalize_observations": True, "normalize_rewards": True, "learning_rate_end_factor": 0.1}
    config = toy(agent, methods, settings=settings, sequence={"cycles": 2}, log_every=50)
    whole, broken = out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 100)
    train_until(None, broken, 160)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.parametrize(
    ("agent", "recurrent"), slow_but([("dqn", None), ("ppo", None), ("ppo", "gru")], 0), ids=["dqn", "ppo", "gru"]
)
@pytest.mark.parametrize("name", slow_but(METHODS, "dmc", "c_chain"))
def test_works_with_action_masks_and_memory(name, agent, recurrent, out):
    """An illegal action's logit is about -1e9, so any arithmetic that read one would show in a loss."""
    config = toy(agent, [name], settings={"recurrent": recurrent})
    for task in config["sequence"]["tasks"]:
        task["env"] = "tests.methods.cases:Forbidding-v0"
    if recurrent and name in OWN_NETWORK | STANDARD_NETWORK:
        with pytest.raises(clrl.ConfigError, match="without memory only"):
            build(config)
        return
    run = clrl.train(config, out())
    assert run.scalars.query("tag.str.startswith('loss/')")["value"].abs().max() < 1e4


@every_agent
@pytest.mark.parametrize("images", slow_but([False, True], 0), ids=["vectors", "images"])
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


@pytest.mark.parametrize(
    "pair", slow_but([pytest.param(pair, id="+".join(pair)) for pair in sampled_pairs()], *range(0, 100, 25))
)
def test_a_pair_trains_together(pair):
    visit_three_tasks(build(toy("ppo", pair, tasks=3)).learner)


def test_exactly_the_pairs_that_clash_are_refused_with_a_reason():
    config = resolve_config(toy())
    settings = {name: find_method(name).settings_type() for name in METHODS}
    for pair in itertools.combinations(METHODS, 2):
        paired = config.model_copy(update={"methods": {name: settings[name] for name in pair}})
        with pytest.raises(clrl.ConfigError) if clashes(pair) else contextlib.nullcontext() as refusal:
            check_combination(paired, PPO)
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


@pytest.mark.parametrize("name", ["rehearsal", "agem", "gem"])
def test_a_method_that_rehearses_idle_tasks_is_refused_where_none_is_idle(name):
    with pytest.raises(clrl.ConfigError, match=rf"methods\.{name}: .*sequence\.joint"):
        build(toy("ppo", [name], sequence={"joint": True}))


@pytest.mark.parametrize("name", METHODS + NEED_LABELS)
def test_only_a_method_that_declares_a_memory_holds_real_states_after_a_boundary(name):
    learner = build(split("class", [name]) if name in NEED_LABELS else toy("ppo", [name], tasks=3)).learner
    (method,), seen = learner.methods.values(), []
    for task in range(2):
        learner.start_visit(visit := Visit(task, 32, is_last=False))
        seen.append(random_experience(learner, 32, task, seed=task))
        method.observe(seen[-1])
        learner.end_visit(visit)
        split_state(learner.state_dict(), arrays := [])
        held = b"".join(array.tobytes() for array in arrays)
        found = any(state.tobytes() in held for each in seen for state in each.observations)
        assert found == ("episodic_memory" in method.traits)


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
