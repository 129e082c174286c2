"""Every method on a GPU. Where there is none, only the cases themselves are checked."""

import warnings
from collections import Counter

import pytest
import torch
import yaml

import clrl
from clrl.runs.start.restoring import restore
from tests.helpers import AGENTS, CASES, IMAGE, build, outcome, toy, train_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_pictures")]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
METHODS = [pytest.param({}, id="none"), *CASES]
PROBLEMS = {
    **{f"{agent}-vectors": (agent, None) for agent in AGENTS},
    **{f"{agent}-images": (agent, IMAGE) for agent in AGENTS if agent != "sac"},
    "ppo-continuous": ("ppo", {"continuous": True}),
}
REFUSED = {("sac", "clear"), ("pqn", "hat"), ("pqn", "den")}
every_case = pytest.mark.parametrize(
    ("methods", "agent", "env"),
    [
        pytest.param(*case.values, agent, env, id=f"{case.id}-{name}")
        for case in METHODS
        for name, (agent, env) in PROBLEMS.items()
        if (agent, case.id) not in REFUSED
    ],
)
CORE = ["ewc", "pseudo_rehearsal", "continual_backprop"]
CHOOSE_ON_THE_HOST = {"continual_backprop", "redo", "shrink_perturb", "gem", "pathnet"}


def assert_alike(run, reference, config):
    """The two runs end within a hundredth of the way that training has come."""
    one, other = (restore(folder, {"device": "cpu"})[0].learner.parameters.values for folder in (run, reference))
    start = build(config | {"device": "cpu"}).learner.parameters.values
    assert (one - other).norm() < 0.01 * (other - start).norm()


@every_case
def test_each_case_is_one_that_clrl_accepts(methods, agent, env):
    assert build(toy(agent, methods, env=env)).learner.methods.keys() == methods.keys()


@needs_gpu
@every_case
def test_learns_what_the_cpu_learns(methods, agent, env, out):
    # Adam would blow up the rounding in a gradient that is almost zero.
    config = toy(agent, methods, env=env, settings={"optimizer": "sgd"})
    cpu, cuda = (clrl.train(config | {"device": device}, out()).path for device in ("cpu", "cuda"))
    assert_alike(cuda, cpu, config)


@needs_gpu
@pytest.mark.parametrize(
    ("agent", "env", "methods", "settings"),
    [
        ("ppo", IMAGE, CORE, {"normalize_observations": True}),
        ("ppo", {"continuous": True}, CORE, {"optimizer": "adam", "adam_eps": 1e-4}),
        ("ppo", None, ["pseudo_rehearsal"], {"recurrent": "gru"}),
        ("dqn", None, CORE, {}),
        ("dqn", IMAGE, CORE, {}),
        ("sac", None, CORE, {}),
        ("pqn", None, ["l2", "mas", "redo"], {"optimizer": "radam"}),
    ],
)
def test_a_cuda_graph_learns_what_eager_updates_learn_and_resumes_exactly(agent, env, methods, settings, out):
    config = toy(agent, methods, env=env, settings={"optimizer": "sgd"} | settings, device="cuda")
    compiled, whole, broken = config | {"compile": True}, out(), out()
    assert_alike(clrl.train(compiled, whole).path, clrl.train(config, out()).path, config)
    train_until(compiled, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@needs_gpu
@every_case
def test_resumed_run_equals_an_unbroken_one(methods, agent, env, out):
    settings = {"normalize_observations": env is not IMAGE}
    config = toy(agent, methods, env=env, settings=settings, sequence={"cycles": 2}, device="cuda")
    whole, broken = out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@needs_gpu
@every_case
def test_a_round_waits_once_for_each_action_and_never_for_an_update(methods, agent, env, out):
    if methods.keys() & CHOOSE_ON_THE_HOST:
        pytest.skip("it reads from the device to choose the weights that it changes")

    def waits_in_a_round(updates):
        """Acting, the returns, the normaliser and the updates of a round within the second visit."""
        settings = {
            "n_epochs" if agent in ("ppo", "pqn") else "gradient_steps": updates,
            "normalize_observations": True,
        }
        # In a shorter visit, packnet's one pruning would fall in that round.
        config, seen = toy(agent, methods, steps=192, env=env, settings=settings, device="cuda"), Counter()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                clrl.train(config, out(), on_progress=lambda step, *_: seen.update({step: len(caught)}))
            finally:
                torch.cuda.set_sync_debug_mode("default")
        first, second = sorted(step for step in seen if step >= 256)[:2]
        return seen[second] - seen[first], (second - first) // 4

    (few, actions), (many, _) = waits_in_a_round(1), waits_in_a_round(3)
    # Beside the actions: the values, the next values, the check of the losses, and a method's two outputs.
    assert few == many and actions <= few <= actions + 5


@needs_gpu
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")], ids="-to-".join)
@pytest.mark.parametrize("methods", METHODS)
def test_a_run_continues_on_another_device(methods, devices, out):
    config = toy("ppo", methods, env=IMAGE, settings={"optimizer": "sgd"}, device=devices[0])
    whole, moved = out(), out()
    clrl.train(config, whole)
    train_until(config, moved, 100)
    stored = moved / "config.yaml"
    stored.write_text(yaml.safe_dump(yaml.safe_load(stored.read_text()) | {"device": devices[1]}))
    clrl.resume(moved)
    assert_alike(moved, whole, config)


@needs_gpu
@pytest.mark.parametrize(("env", "expected"), [(None, "cpu"), (IMAGE, "cuda")])
def test_auto_takes_the_gpu_unless_the_network_is_small_and_dense(env, expected):
    assert build(toy(env=env, device="auto")).learner.device.type == expected
