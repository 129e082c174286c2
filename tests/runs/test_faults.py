import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clrl
from clrl.common.yaml_files import dump_yaml
from clrl.runs.storage.checkpoints import Checkpoints, read_checkpoint
from clrl.runs.storage.folder import RunFolder
from tests.helpers import AGENTS, ROOT, outcome, small, started, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
CONFIG = toy("dqn", ["ewc"], checkpoint={"every": 16}, log_every=8, evaluation={"every": 40})


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(clrl.train(CONFIG, tmp_path_factory.mktemp("unbroken")).path)


def newest(folder):
    return max((folder / "checkpoints").iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def logged(folder):
    return (folder / "scalars.csv").read_text() if (folder / "scalars.csv").exists() else ""


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()
        time.sleep(0.01)


def as_file(config, tmp_path):
    (tmp_path / "given.yaml").write_text(dump_yaml(config))
    return tmp_path / "given.yaml"


def served_steps(folder, tag):
    """What TensorBoard's own server, on loopback, shows for a tag."""
    with started("--logdir", folder, "--host", "127.0.0.1", "--port", "0", module="tensorboard.main") as server:
        url = next(word for line in server.stderr for word in line.split() if word.startswith("http://127.0.0.1"))
        address = f"{url}data/plugin/scalars/scalars?{urllib.parse.urlencode({'run': '.', 'tag': tag})}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        steps, previous = [], None
        for _ in range(100):
            time.sleep(0.3)
            try:
                previous, steps = steps, [point[1] for point in json.load(opener.open(address))]
            except OSError:
                continue
            if steps and steps == previous:
                break
        return steps


SIMULATORS = {
    "atari": {"tasks": [{"env": game, "max_episode_steps": 30} for game in ("qbert", "pong")]},
    "ant": {"preset": "ant-quick", "task_defaults": {"max_episode_steps": 30, "low": 0}, "steps_per_task": 60},
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "agent"), [("atari", "dqn"), ("ant", "ppo")])
def test_a_killed_simulator_run_resumes_exactly_and_leaves_no_worker(name, agent, out, tmp_path):
    settings = AGENTS[agent] | {"net_arch": [16], "encoder": "small_cnn" if name == "atari" else "mlp"}
    config = toy(agent, small("ewc", "pseudo_rehearsal", "continual_backprop"), steps=120, log_every=8, env_workers=2)
    config |= {"agent": settings, "checkpoint": {"every": 48}}
    config["sequence"] = {"steps_per_task": 120} | SIMULATORS[name]
    whole, broken = clrl.train(config | {"env_workers": 1}, out()), out()
    with started("train", as_file(config, tmp_path), "--out", broken) as process:
        wait_for(lambda: "\n152," in logged(broken), process)
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert workers and clrl.load_run(broken).status == "running"
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole.path)
    if name == "ant":
        expected = whole.scalars.query("tag == 'sequence/friction'")["step"].tolist()
        assert served_steps(broken, "sequence/friction") == expected


JOBS = {"env": "tests.envs.odd_envs:Jobs-v0", "low": 0, "high": 4}
BATCHED = {"env": "CartPole-v1", "vector": True, "low": 0, "high": 30}
# It freezes at a step that the test names, so that the kill lands there on any machine.
FREEZING = """
import os, signal, sys, clrl
def freeze(step, total, activity):
    if step >= int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGSTOP)
clrl.train(sys.argv[1], sys.argv[2], on_progress=freeze)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("task", "recurrent"), [(JOBS, "lstm"), (BATCHED, None)], ids=["masked", "vector"])
def test_a_run_that_is_killed_within_an_episode_of_an_until_visit_resumes_exactly(task, recurrent, out, tmp_path):
    order = [{"task": "a", "steps": 56}, {"task": "b", "steps": 5000, "until": 0.9}, {"task": "a", "steps": 56}]
    sequence = {"tasks": [task | {"name": name} for name in "ab"], "order": order}
    # Rounds of seven steps end in the middle of episodes.
    settings = {"recurrent": recurrent, "n_steps": 7, "batch_size": 28, "learning_rate": 1e-2}
    config = toy(methods=["ewc"], sequence=sequence, settings=settings, checkpoint={"every": 70}, log_every=8)
    whole, broken = clrl.train(config, out()), out()
    arguments = [sys.executable, "-c", FREEZING, as_file(config, tmp_path), broken, "196"]
    with subprocess.Popen(arguments, cwd=ROOT) as process:
        try:
            wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, process)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL and newest(broken).name.endswith("step-140")
    assert 196 < whole.results["boundaries"][1] < 5056
    assert read_checkpoint(newest(broken))["envs"][0]["lengths"].any()
    assert not clrl.resume(broken).results["restarted_episodes"] and outcome(broken) == outcome(whole.path)
    stored, expected = ([each.read_bytes() for each in sorted(run.glob("weights/*"))] for run in (broken, whole.path))
    assert len(stored) == 4 and stored == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_checkpoints_and_prints_the_resume_command(number, tmp_path):
    folder = tmp_path / "my run"
    with started("train", as_file(toy(steps=10**7, checkpoint={"every": 0}), tmp_path), "--out", folder) as process:
        wait_for(lambda: "loss/" in logged(folder), process)
        with pytest.raises(clrl.ConfigError, match="another process is using"):
            clrl.resume(folder)
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
    results = clrl.load_run(folder).results
    assert (process.returncode, results["status"]) == (128 + number, "interrupted")
    assert f"clrl resume '{folder}'" in errors and "Traceback" not in errors
    assert newest(folder).name.endswith(f"step-{results['steps']}") and results["steps"] > 0


@pytest.mark.slow
def test_a_signal_during_an_evaluation_loses_nothing(unbroken, out):
    def stop(step, total, activity):
        if step == 70 and activity == "evaluating t1":
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        clrl.train(CONFIG, folder := out(), on_progress=stop)
    assert outcome(clrl.resume(folder).path) == unbroken


@pytest.mark.parametrize(
    "damage",
    ["cut", *(pytest.param(each, marks=pytest.mark.slow) for each in ("flipped", "state", "manifest", "missing"))],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, unbroken, out, caplog):
    train_until(CONFIG, folder := out(), 100)
    target = newest(folder) / {"state": "state.json", "manifest": "manifest.json"}.get(damage, "arrays.safetensors")
    data = target.read_bytes()
    target.write_bytes(data[:-1] + bytes([data[-1] ^ 1]) if damage == "flipped" else data[: len(data) // 2])
    if damage == "missing":
        target.unlink()
    # As a kill in the middle of a later save would leave it.
    shutil.copytree(newest(folder), folder / "checkpoints" / "000099-step-120.partial")
    assert outcome(clrl.resume(folder).path) == unbroken
    assert "is damaged" in caplog.text and "Falling back" in caplog.text
    steps = [event.step for event in EventAccumulator(str(folder)).Reload().Scalars("sequence/task")]
    assert steps == sorted(set(steps)) and len(list((folder / "checkpoints").iterdir())) == 2


def test_with_every_checkpoint_damaged_nothing_is_deleted(out):
    train_until(CONFIG, folder := out(), 100)
    for path in folder.glob("checkpoints/*/state.json"):
        path.write_text("{}")
    before = contents(folder)
    with pytest.raises(clrl.ConfigError, match=r"every checkpoint .* is damaged"):
        clrl.resume(folder)
    assert contents(folder) == before


def test_a_run_with_no_checkpoint_starts_over_and_a_finished_one_is_left_alone(unbroken, out, cli):
    train_until(CONFIG, folder := out(), 30)
    shutil.rmtree(folder / "checkpoints")
    assert outcome(clrl.resume(folder).path) == unbroken
    before = contents(folder)
    assert cli("resume", folder)[0] == 0 and contents(folder) == before
    starts = json.loads((folder / "provenance.json").read_text())["starts"]
    assert len(starts) == 2 and starts[0]["packages"]["torch"] and starts[0]["command"] and starts[0]["platform"]
    assert len(list((folder / "weights").iterdir())) == 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("full", ["checkpoint", "log"])
def test_a_full_disk_leaves_the_last_checkpoint_intact(full, unbroken, out, monkeypatch):
    train_until(CONFIG, folder := out(), 30)
    before = contents(folder / "checkpoints")

    def fill(*_):
        Path("/dev/full").write_bytes(b"x")

    with monkeypatch.context() as patch:
        patch.setattr(
            "safetensors.numpy.save_file" if full == "checkpoint" else "clrl.runs.storage.logs._append_rows", fill
        )
        with pytest.raises(clrl.RunError, match=f"(?s){os.strerror(errno.ENOSPC)}.*checkpoint is intact.*clrl resume"):
            clrl.resume(folder)
    assert contents(folder / "checkpoints") == before
    assert outcome(clrl.resume(folder).path) == unbroken


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", "at step 104: task 'bad': the env returned an observation that is NaN"),
        ("reward", "at step 104: task 'bad': the env returned a reward that is NaN or infinite"),
        ("huge", "at step 128: task 'bad': loss/value is infinite"),
        ("raise", "(?s)at step 104: task 'bad': .*toys.py.*the toy broke"),
    ],
)
def test_a_failure_names_task_step_and_source_and_saves_nothing_bad(fault, message, out):
    task = {"env": "tests.toys:Counter-v0", "name": "bad", "max_episode_steps": 5, "low": 0}
    config = toy(
        sequence={"tasks": [task | {"kwargs": {"fault": fault, "after": 25}}]}, steps=500, checkpoint={"every": 32}
    )
    with pytest.raises(clrl.RunError, match=message):
        clrl.train(config, folder := out())
    assert clrl.load_run(folder).status == "failed" and newest(folder).name.endswith("step-96")
    assert all(
        value.isfinite().all()
        for value in Checkpoints(folder / "checkpoints").newest()["learners"][0]["network"].values()
    )


def test_an_env_that_cannot_be_saved_restarts_its_episodes_and_says_so_once(out):
    config = toy("dqn", sequence={"tasks": [{"env": "tests.toys:Unsaved-v0", "low": 0}]})
    train_until(config, folder := out(), 10)
    train_until(None, folder, 40)
    results = clrl.resume(folder).results
    assert results["status"] == "complete" and results["restarted_episodes"]
    assert sum("Drift has no state_dict" in warning for warning in results["warnings"]) == 1


def test_a_folder_in_use_is_refused_and_untouched(out, cli, tmp_path):
    run, busy, config = clrl.train(toy(), out()).path, RunFolder(out()), as_file(toy(), tmp_path)
    before = contents(tmp_path)
    with busy.locked():
        for folder, reason in ((run, "already holds a run"), (busy.path, "another process"), (tmp_path, "not empty")):
            status, _, errors = cli("train", config, "--out", folder)
            assert status == 2 and reason in errors
    assert contents(tmp_path) == before


def test_an_edited_config_is_refused_but_the_machines_settings_may_change(unbroken, out):
    train_until(CONFIG, folder := out(), 30)
    text = (folder / "config.yaml").read_text()
    (folder / "config.yaml").write_text(text.replace("seed: 0", "seed: 1"))
    with pytest.raises(clrl.ConfigError, match="seed: was edited"):
        clrl.resume(folder)
    (folder / "config.yaml").write_text(text.replace("env_timeout: 300", "env_timeout: 900"))
    assert outcome(clrl.resume(folder).path) == unbroken


@pytest.mark.parametrize("file", ["results.json", "checkpoints/*/manifest.json"])
def test_a_newer_format_is_refused_naming_both_versions(file, out):
    train_until(CONFIG, folder := out(), 30)
    for path in folder.glob(file):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 7}))
    with pytest.raises(clrl.ConfigError, match=r"version 7.*version 2"):
        clrl.resume(folder)


def test_saving_and_loading_a_large_buffer_does_not_copy_it(tmp_path):
    frames = np.ones(2**26, np.uint8)
    tracemalloc.start()
    Checkpoints(tmp_path).save({"frames": frames}, 0, keep=2)
    assert Checkpoints(tmp_path).newest()["frames"].sum() == len(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 8


def test_a_run_whose_folder_was_replaced_stops_without_writing(out):
    folder, written = out(), {}

    def replace(step, total, activity):
        if step and not written:
            shutil.rmtree(folder)
            clrl.train(toy(seed=7, steps=8), folder)
            written.update(contents(folder))

    with pytest.raises(clrl.RunError, match="was deleted or replaced"):
        clrl.train(CONFIG, folder, on_progress=replace)
    assert contents(folder) == written


@pytest.mark.parametrize("more", [{}, {"task_inference": {"method": "forget_me_not"}}], ids=["told", "inferred"])
def test_no_checkpoint_keeps_a_real_state_once_its_task_is_consolidated(more, out, own_registries, monkeypatch):
    states, folder = [], out()
    clrl.register_method(
        "witness", type("Witness", (clrl.Method,), {"observe": lambda _, e: states.extend(e.observations)})
    )

    def holds_states():
        stored = b"".join(contents(folder / "checkpoints").values())
        return any(state.tobytes() in stored for state in states)

    train_until(toy("dqn", ["pseudo_rehearsal", "witness"], checkpoint={"every": 16}, **more), folder, 100)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "keep_only", lambda *_: None)
        clrl.resume(folder)
    # As a kill just after the last checkpoint leaves it.
    (folder / "results.json").unlink()
    assert holds_states()
    clrl.resume(folder)
    assert not holds_states() and len(list((folder / "checkpoints").iterdir())) == 2


def test_a_method_that_exits_fails_the_run(out, own_registries):
    clrl.register_method("quits", type("Quits", (clrl.Method,), {"round_end": lambda _: sys.exit()}))
    with pytest.raises(clrl.RunError, match=r"at step 0: task 't0': sys\.exit"):
        clrl.train(toy(methods=["quits"]), folder := out())
    assert "sys.exit" in clrl.load_run(folder).results["error"]


def test_a_resume_on_another_device_is_recorded(out):
    train_until(toy(), folder := out(), 30)
    provenance = folder / "provenance.json"
    provenance.write_text(provenance.read_text().replace('"device": "cpu"', '"device": "Some GPU"', 1))
    assert "device changed from Some GPU to cpu" in str(clrl.resume(folder).results["warnings"])


@pytest.mark.parametrize(
    "override",
    ["agent.batch_size=1e10", "methods.rehearsal.batch_size=1e12", "task_inference={method: curl, hidden_size: 1e12}"],
)
def test_a_size_that_cannot_fit_is_refused_by_a_dry_run(override, cli, tmp_path):
    status, _, errors = cli("train", as_file(toy("sac"), tmp_path), override, "--dry-run")
    assert status == 2 and "_size" in errors


def test_windows_is_refused(monkeypatch, out):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    with pytest.raises(clrl.ConfigError, match="WSL"):
        clrl.train(toy(), out())
