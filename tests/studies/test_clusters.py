"""Real clusters on loopback. They take minutes, so they run only on request.

CLRL_TEST_RAY=1 starts two Ray nodes. CLRL_TEST_SLURM=1 needs a running Slurm that shares pytest's temporary folder.
"""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import clrl
from clrl.studies.executors.local import LocalExecutor
from clrl.studies.runner import plan_study, run_study
from tests.studies.tiny import run_paths, troubled, waiting_process, write_tiny


def requested(name):
    return pytest.mark.skipif(not os.environ.get(name), reason=f"set {name}=1")


def start_study(source, executor):
    command = [sys.executable, "-m", "clrl", "study", source, "--out", source.parent / "out", "--executor", executor]
    return subprocess.Popen(command)


def assert_same_as_local(source):
    assert run_study(plan_study(source, source.parent / "local"), LocalExecutor(1)) == {}
    there, here = (run_paths(source.parent / name) for name in ("out", "local"))
    assert len(here) == 2
    for key, path in here.items():
        assert clrl.load_run(there[key]).results["weights_sha256"] == clrl.load_run(path).results["weights_sha256"]
        assert (there[key] / "evaluations.csv").read_bytes() == (path / "evaluations.csv").read_bytes()


def logs_of(folder):
    return "".join(path.read_text() for path in folder.glob("out/logs/*.log"))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    # Without a cluster config in its home, Ray's head asks the cloud providers' metadata services where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # This keeps every node on loopback.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from ray.cluster_utils import Cluster

    made = Cluster()
    try:
        made.add_node(num_cpus=0, include_dashboard=False, node_ip_address="127.0.0.1")
        monkeypatch.setenv("RAY_ADDRESS", made.address)
        yield made
    finally:
        made.shutdown()


@requested("CLRL_TEST_RAY")
def test_ray_survives_losing_a_node(tmp_path, cluster):
    nodes = [cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1") for _ in range(2)]
    source = write_tiny(tmp_path, seeds=2, **troubled(tmp_path, "wait"))
    with start_study(source, "ray") as study:
        worker = psutil.Process(waiting_process(tmp_path))
        parents = {parent.pid for parent in worker.parents()}
        (lost,) = (node for node in nodes if node.all_processes["raylet"][0].process.pid in parents)
        # As when a machine loses power: the run dies with its node, and saves nothing.
        worker.suspend()
        lost.kill_raylet()
        if worker.is_running():
            worker.kill()
    assert study.returncode == 0
    assert "from step 128" in logs_of(tmp_path)
    assert_same_as_local(source)


@requested("CLRL_TEST_RAY")
def test_ray_runs_save_a_checkpoint_when_the_study_is_stopped(tmp_path, cluster):
    cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
    with start_study(write_tiny(tmp_path, **troubled(tmp_path, "wait")), "ray") as study:
        waiting_process(tmp_path)
        study.send_signal(signal.SIGINT)
    assert study.returncode == 130
    results = clrl.load_run(run_paths(tmp_path / "out")["tiny", 0]).results
    assert (results["status"], results["steps"]) == ("interrupted", 192)


@requested("CLRL_TEST_RAY")
def test_ray_trains_shared_visits_once(tmp_path, cluster):
    cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
    source = write_tiny(tmp_path, shared_visits=1, variants={"plain": {}, "ewc": {"methods": ["ewc"]}})
    with start_study(source, "ray") as study:
        assert study.wait(300) == 0
    assert logs_of(tmp_path).count("from step 128") == 2
    assert_same_as_local(source)


@requested("CLRL_TEST_RAY")
def test_ray_reserves_no_gpu_for_a_network_that_stays_on_the_cpu(tmp_path, cluster):
    import ray

    cluster.add_node(num_cpus=1, num_gpus=1, node_ip_address="127.0.0.1")
    with start_study(write_tiny(tmp_path, device="auto", **troubled(tmp_path, "wait")), "ray") as study:
        waiting_process(tmp_path)
        with ray.init():
            free = ray.available_resources()
        study.send_signal(signal.SIGINT)
    assert (free.get("CPU", 0), free.get("GPU", 0)) == (0, 1)


@requested("CLRL_TEST_RAY")
def test_ray_gives_up_on_a_run_that_always_runs_out_of_memory(tmp_path, cluster, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
    with start_study(write_tiny(tmp_path), "ray") as study:
        assert study.wait(300) == 1
    (failure,) = json.loads((tmp_path / "out" / "study.json").read_text())["failures"].values()
    assert "Ray gave up" in failure and "memory" in failure


@requested("CLRL_TEST_SLURM")
@pytest.mark.parametrize("command", [["scancel", "--signal=USR2"], ["scontrol", "requeue"]], ids=["limit", "preempted"])
def test_slurm_requeues_from_a_fresh_checkpoint(tmp_path, command):
    (folder := tmp_path / "with a space").mkdir()
    source = write_tiny(folder, seeds=2, **troubled(folder, "wait"))
    with start_study(source, "slurm") as study:
        job = psutil.Process(waiting_process(folder)).environ()
        subprocess.run([*command, f"{job['SLURM_ARRAY_JOB_ID']}_{job['SLURM_ARRAY_TASK_ID']}"], check=True)
    assert study.returncode == 0
    assert "from step 192" in logs_of(folder)
    assert_same_as_local(source)
