"""Updates in bfloat16. Where the processor lacks it, torch emulates it."""

import pytest
import torch

import clrl
from tests.helpers import IMAGE, build, outcome, toy, train_until
from tests.studies import tiny

pytestmark = pytest.mark.usefixtures("no_pictures")
CORE = ["ewc", "pseudo_rehearsal", "continual_backprop"]
PONG = {"sequence": {"preset": "atari-quick", "tasks": ["pong"]}, "agent": "ppo-atari-fast"}


def processor(monkeypatch, has_bfloat16):
    monkeypatch.setattr("clrl.agents.precision._processor_has_bfloat16", lambda: has_bfloat16)


@pytest.mark.parametrize(
    ("config", "has_bfloat16", "chosen"),
    [
        (PONG, True, "bfloat16"),
        (PONG, False, "float32"),
        (PONG | {"agent": "dqn-atari-fast"}, True, "float32"),
        (toy(env=IMAGE), True, "float32"),
        (toy(), True, "float32"),
    ],
)
def test_auto_takes_bfloat16_for_a_large_network_on_a_processor_that_has_it(config, has_bfloat16, chosen, monkeypatch):
    processor(monkeypatch, has_bfloat16)
    assert build(config).choices()["agent.precision"] == chosen


@pytest.mark.parametrize("env", [{}, IMAGE])
def test_only_an_updates_hidden_layers_are_rounded(env):
    gradients, answers = {}, {}
    for precision in ("float32", "bfloat16"):
        learner = build(toy(env=env, settings={"precision": precision, "learning_rate": 0})).learner
        states = (torch.rand(32, *learner.blank().shape[1:], generator=torch.manual_seed(0)) * 9).to(learner.blank())
        learner.minimize(states, 0, lambda outputs: (outputs["value"].raw - 1).square().mean())
        ((_, seen),) = learner.step.predictions
        hidden, value = [*seen.activations.values()][-1], seen.outputs["value"].raw
        assert torch.equal(hidden, hidden.bfloat16().float()) == (precision == "bfloat16")
        assert not torch.equal(value, value.bfloat16().float())
        gradients[precision] = learner.parameters.gradient
        answers[precision] = learner.infer(states, 0).outputs["value"].raw
    assert 0 < torch.dist(*gradients.values()) < 0.05 * gradients["float32"].norm()
    assert torch.equal(*answers.values())


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("ppo", IMAGE, {"layer_norm": True, "normalize_observations": True}),
        pytest.param("dqn", IMAGE, {}, marks=pytest.mark.slow),
        pytest.param("ppo", {}, {"recurrent": "lstm"}, marks=pytest.mark.slow),
        pytest.param("sac", {"continuous": True}, {}, marks=pytest.mark.slow),
    ],
)
def test_a_run_keeps_its_precision_on_another_processor_and_resumes_exactly(agent, env, settings, out, monkeypatch):
    monkeypatch.setattr("clrl.agents.precision._FEWEST_MULTIPLICATIONS", 0)
    processor(monkeypatch, True)
    asked = {"precision": "auto" if (agent, env) == ("ppo", IMAGE) else "bfloat16"}
    config, whole, broken = toy(agent, CORE, env=env, settings=settings | asked), out(), out()
    assert clrl.train(config, whole).results["choices"]["agent.precision"] == "bfloat16"
    train_until(config, broken, 100)
    processor(monkeypatch, False)
    resumed = clrl.resume(broken).results
    assert any("this processor lacks" in warning for warning in resumed["warnings"])
    assert resumed["weights_sha256"] == outcome(whole)[0]["weights_sha256"]
    assert outcome(broken)[1:] == outcome(whole)[1:]


@pytest.fixture
def auto_is_bfloat16(monkeypatch):
    monkeypatch.setattr("clrl.agents.precision._suits_bfloat16", lambda _: True)
    processor(monkeypatch, True)


def test_a_continued_run_keeps_the_precision_that_auto_chose(out, request):
    parent = clrl.train(toy(tasks=1), out())
    request.getfixturevalue("auto_is_bfloat16")
    child = clrl.train({"continue_from": parent.path, "threads": 1}, out())
    assert (child.config["agent"]["precision"], child.results["choices"]["agent.precision"]) == ("auto", "float32")


def test_a_run_in_bfloat16_never_counts_as_one_that_asked_for_float32(auto_is_bfloat16, tmp_path):
    source, study = tiny.write_tiny(tmp_path), tmp_path / "study"
    for asked, chosen in (("auto", "bfloat16"), ("float32", "float32")):
        assert len(tiny.run(source, study, f"agent.precision={asked}")) == 1
        (path,) = tiny.run_paths(study).values()
        assert clrl.load_run(path).results["choices"]["agent.precision"] == chosen
    assert clrl.load_study(study / "runs").runs["variant"].nunique() == 2


def test_a_methods_own_network_is_refused():
    with pytest.raises(clrl.ConfigError, match="bfloat16 needs the standard network"):
        build(toy("ppo", ["hat"], settings={"precision": "bfloat16"}))
