"""Every method on a GPU. Skipped where there is none."""

import pytest
import torch
import yaml

import clrl
from clrl.learning.learner import Learner
from clrl.runs.start.restoring import restore
from tests.helpers import AGENTS, CASES, IMAGE, build, outcome, toy, train_until

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("no_pictures"),
]
every_case = pytest.mark.parametrize("methods", [pytest.param({}, id="none"), *CASES])
every_problem = pytest.mark.parametrize(
    ("agent", "env"),
    [
        *(pytest.param(agent, None, id=f"{agent}-vectors") for agent in AGENTS),
        *(pytest.param(agent, IMAGE, id=f"{agent}-images") for agent in AGENTS if agent != "sac"),
        pytest.param("ppo", {"continuous": True}, id="ppo-continuous"),
    ],
)
CHOOSE_ON_THE_HOST = {"continual_backprop", "redo", "shrink_perturb", "gem", "pathnet"}


def assert_alike(run, reference, config):
    """The two runs end within a hundredth of the way that training has come."""
    one, other = (restore(folder, {"device": "cpu"})[0].learner.parameters.values for folder in (run, reference))
    start = build(config | {"device": "cpu"}).learner.parameters.values
    assert (one - other).norm() < 0.01 * (other - start).norm()


@every_problem
@every_case
def test_learns_what_the_cpu_learns(methods, agent, env, out):
    # Adam would blow up the rounding in a gradient that is almost zero.
    config = toy(agent, methods, env=env, settings={"optimizer": "sgd"})
    cpu, cuda = (clrl.train(config | {"device": device}, out()).path for device in ("cpu", "cuda"))
    assert_alike(cuda, cpu, config)


@every_problem
@every_case
def test_resumed_run_equals_an_unbroken_one(methods, agent, env, out):
    settings = {"normalize_observations": env is not IMAGE}
    config = toy(agent, methods, env=env, settings=settings, sequence={"cycles": 2}, device="cuda")
    whole, broken = out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@every_problem
@every_case
def test_an_update_never_waits_for_the_device(methods, agent, env, out, monkeypatch):
    if methods.keys() & CHOOSE_ON_THE_HOST:
        pytest.skip("it reads from the device to choose the weights that it changes")
    update = Learner.update

    def strict(self, objectives):
        torch.cuda.set_sync_debug_mode("error")
        try:
            update(self, objectives)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Learner, "update", strict)
    assert clrl.train(toy(agent, methods, env=env, device="cuda"), out()).status == "complete"


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")], ids="-to-".join)
@every_case
def test_a_run_continues_on_another_device(methods, devices, out):
    config = toy("ppo", methods, env=IMAGE, settings={"optimizer": "sgd"}, device=devices[0])
    whole, moved = out(), out()
    clrl.train(config, whole)
    train_until(config, moved, 100)
    stored = moved / "config.yaml"
    stored.write_text(yaml.safe_dump(yaml.safe_load(stored.read_text()) | {"device": devices[1]}))
    clrl.resume(moved)
    assert_alike(moved, whole, config)
