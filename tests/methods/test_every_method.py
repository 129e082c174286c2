"""What must hold for every registered method, on both agents."""

import itertools

import pytest
import torch

import clrl
from clrl.learning.method import Visit
from clrl.methods.registry import find_method
from tests.helpers import (
    AGENTS,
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
every_agent = pytest.mark.parametrize("agent", AGENTS)
every_method = pytest.mark.parametrize("name", METHODS)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    known = {}

    def weights(agent, images=False):
        if (agent, images) not in known:
            known[agent, images] = digest(toy(agent, env=IMAGE if images else None), tmp_path_factory.mktemp("base"))
        return known[agent, images]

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


@every_agent
@every_method
def test_order_in_the_config_is_irrelevant(name, agent, out):
    names = list(dict.fromkeys([name, "shrink_perturb", "l2_init"]))
    assert digest(toy(agent, names), out()) == digest(toy(agent, names[::-1]), out())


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
def test_works_with_continuous_actions(methods, out):
    assert clrl.train(toy("ppo", methods, env={"continuous": True}), out()).status == "complete"


@every_agent
@pytest.mark.parametrize("images", [False, True], ids=["vectors", "images"])
def test_the_three_main_methods_work_together_in_any_order(agent, images, out):
    names, env = ["ewc", "pseudo_rehearsal", "continual_backprop"], IMAGE if images else None
    together = digest(toy(agent, names, env=env), out())
    assert digest(toy(agent, names[::-1], env=env), out()) == together
    for dropped in names:
        assert digest(toy(agent, [name for name in names if name != dropped], env=env), out()) != together


@pytest.mark.parametrize("pair", list(itertools.combinations(METHODS, 2)), ids="+".join)
def test_every_pair_trains_or_is_refused_with_a_reason(pair):
    try:
        learner = build(toy("ppo", pair, tasks=3)).learner
    except clrl.ConfigError as error:
        assert all(name in str(error) for name in pair) and len(str(error).rpartition(": ")[2]) > 20
        return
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
