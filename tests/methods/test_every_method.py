"""What must hold for every registered method, on every agent."""

import functools
import itertools

import pytest
import torch

import clrl
from clrl.learning.method import Visit
from clrl.methods.registry import find_method
from clrl.runs.combination import attach_methods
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
        attach_methods(learner, {name: find_method(name).settings_type.parse(SMALL.get(name)) for name in names}, 0)
        visit_three_tasks(learner)
        return learner.parameters.digest()

    names = ["si", "l2_init", "ewc", "lwf", "shrink_perturb", "rehearsal"]
    assert trained(names) == trained(names[::-1]) != trained(names[1:])


@pytest.mark.parametrize("agent", ["pqn", "sac"])
@every_method
def test_acts_and_resumes_exactly_under_the_other_agents(name, agent, baseline, out):
    config, whole, broken = toy(agent, [name]), out(), out()
    refusals = {("sac", "clear"): "SAC has no replay_loss", ("pqn", "hat"): "layer_norm ties a layer's units"}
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


def clashes(pair):
    """The pairs that cannot share a run, written out apart from the code that decides it."""
    own_network = {"separate", "progressive", "packnet", "hat", "xdg", "vcl"}
    deploying = {"repr", "gdumb"}
    return set(pair) <= own_network | deploying


@pytest.mark.parametrize("pair", list(itertools.combinations(METHODS, 2)), ids="+".join)
def test_every_pair_trains_unless_it_is_known_to_clash(pair):
    if not clashes(pair):
        visit_three_tasks(build(toy("ppo", pair, tasks=3)).learner)
        return
    with pytest.raises(clrl.ConfigError, match=r"cannot be combined with \w+: .{20}") as refusal:
        build(toy("ppo", pair, tasks=3))
    assert all(name in str(refusal.value) for name in pair)


def visit_three_tasks(learner):
    for task in range(3):
        visit, before = Visit(task, 48, is_last=task == 2), learner.parameters.values.clone()
        learner.start_visit(visit)
        for step in range(3):
            for method in learner.methods.values():
                method.observe(random_experience(learner, 16, task, seed=step))
            nudge(learner, task, seed=step)
        learner.end_visit(visit)
        assert learner.ledger.take_means()["train/gradient_norm"] < 1e6
        assert learner.parameters.values.isfinite().all() and not torch.equal(learner.parameters.values, before)


@every_method
def test_hidden_boundaries_admit_only_methods_that_need_none(name, out):
    task = {"env": "Ant-v5", "physics": {"friction": {"low": 0.02, "high": 2}}, "repeat": 2, "max_episode_steps": 5}
    sequence = {"tasks": [task | {"low": 0}], "hide_identity": True, "hide_boundaries": True}
    free = {"agem", "clear", "continual_backprop", "l2_init", "redo", "rehearsal", "shrink_perturb"}
    config = toy("ppo", small(name), sequence=sequence, steps=40)
    if name in free:
        assert digest(config, out()) != digest(toy("ppo", sequence=sequence, steps=40), out())
    else:
        with pytest.raises(clrl.ConfigError, match=f"methods.{name}: needs .* hides"):
            build(config)
