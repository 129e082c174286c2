import time

import pytest

import clrl
from clrl.runs.storage.checkpoints import Checkpoints
from tests.helpers import digest, outcome, toy

pytestmark = pytest.mark.usefixtures("no_pictures", "own_registries")
PROBED = {"episodes": 2, "probe_states": 50}


def warned(run, text):
    return sum(text in warning for warning in run.results["warnings"])


@pytest.mark.slow
def test_a_blown_up_kl_is_said_once(out, caplog):
    sick = clrl.train(toy(steps=200, settings={"learning_rate": 0.5}, evaluation=PROBED, log_every=32), out())
    assert warned(sick, "approximate KL") == 1
    assert caplog.text.count("approximate KL") == 1
    well = clrl.train(toy(steps=200, evaluation=PROBED, log_every=32), out())
    assert not warned(well, "approximate KL")


@pytest.mark.parametrize(("log_std", "times"), [(-3.0, 0), (-5.0, 1)])
def test_a_collapsed_spread_is_said(log_std, times, out):
    class Narrow(clrl.Method):
        def task_start(self, visit):
            self.learner.network.towers["actor"].heads_for(visit.task)["policy"].log_std.data.fill_(log_std)

    clrl.register_method("narrow", Narrow)
    assert warned(clrl.train(toy(methods=["narrow"], env={"continuous": True}), out()), "spread has collapsed") == times


def test_a_probe_is_logged_and_cannot_change_the_run(out):
    def vandal(network, observations, task):
        for parameter in network.parameters():
            parameter.data.zero_()
        return {"task": task, "rows seen": len(observations)}

    clrl.register_probe("vandal", vandal)
    run = clrl.train(toy(evaluation=PROBED | {"probes": ["vandal"]}), out())
    curves = run.scalars.groupby("tag")["value"].apply(list)
    assert (curves["probe/vandal/task"], curves["probe/vandal/rows_seen"]) == ([0, 0, 1], [50] * 3)
    assert run.results["weights_sha256"] == digest(toy(), out())


@pytest.mark.parametrize(
    ("every", "step"), [(0, 70), pytest.param(30, 32, marks=pytest.mark.slow)], ids=["boundary", "periodic"]
)
def test_a_failed_evaluation_loses_no_training(every, step, out):
    calls = []

    def flaky(network, observations, task):
        calls.append(task)
        return 1 / (len(calls) != 2)

    clrl.register_probe("flaky", flaky)
    config, broken, whole = toy(evaluation=PROBED | {"probes": ["flaky"], "every": every}), out(), out()
    with pytest.raises(clrl.RunError, match=r"during evaluation: the probe 'flaky' .* ZeroDivisionError"):
        clrl.train(config, broken)
    assert Checkpoints(broken / "checkpoints").newest()["position"]["step"] == step
    clrl.resume(broken)
    clrl.train(config, whole)
    assert outcome(broken) == outcome(whole)


def test_an_import_at_a_boundary_is_no_part_of_the_training_time(out, tmp_path, monkeypatch):
    class Importing(clrl.Method):
        def task_end(self, visit):
            import takes_an_hour  # noqa: F401

    (tmp_path / "takes_an_hour.py").write_text(
        "import time\ntime.perf_counter = lambda now=time.perf_counter: now() + 3600"
    )
    monkeypatch.setattr(time, "perf_counter", time.perf_counter)
    monkeypatch.syspath_prepend(tmp_path)
    clrl.register_method("importing", Importing)
    assert 0 < clrl.train(toy(methods=["importing"]), out()).results["train_seconds"] < 3600
