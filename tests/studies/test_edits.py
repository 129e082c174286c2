"""Studies and reports after the user has edited something."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

import clrl
from clrl.analysis.archive import write_archive
from clrl.analysis.gathering import gather
from clrl.common.yaml_files import dump_yaml, read_yaml
from clrl.runs.sources.record import Sources
from clrl.runs.storage.archives import unpacked
from clrl.studies.executors.local import LocalExecutor
from clrl.studies.runner import plan_study, run_study
from tests.studies.synthetic import config_of, write_run
from tests.studies.tiny import Inline, run

pytestmark = pytest.mark.usefixtures("no_pictures")
EXPERIMENT = {
    "sequence": {"steps_per_task": 32, "tasks": [{"env": "CartPole-v1", "low": 0, "high": 9, "max_episode_steps": 9}]},
    "agent": {"algorithm": "ppo", "net_arch": [4], "n_envs": 2, "n_steps": 16, "batch_size": 32, "n_epochs": 1},
    "evaluation": {"episodes": 1, "every": 0, "probe_states": 0},
}
STUDY = EXPERIMENT | {"variants": {"plain": {}, "mine": {"methods": ["mine"]}}, "seeds": 1}
METHOD = """
import clrl

class Mine(clrl.Method):
    def penalize(self, gradient):
        gradient += 1

clrl.register_method("mine", Mine)
"""
DATA = """
import numpy as np
x = np.random.default_rng({seed}).normal(size=(40, 2))
data = {{"train": (x[:30], x[:30, 0] > 0), "test": (x[30:], x[30:, 0] > 0)}}
"""
ON_DATA = {"sequence": {"steps_per_task": 30, "tasks": ["edited:data"]}, "agent": {"algorithm": "supervised"}}


@pytest.fixture
def write(tmp_path, monkeypatch, own_registries):
    """Writes the module `edited`, and forgets it as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(logging.getLogger("clrl"), "propagate", True)
    yield lambda text: Path("edited.py").write_text(text) and sys.modules.pop("edited", None)
    sys.modules.pop("edited", None)


def test_an_edit_reruns_what_uses_it_says_so_and_is_never_pooled(write, caplog):
    caplog.set_level(logging.INFO, "clrl")
    Path("own.yaml").write_text(dump_yaml(STUDY | {"imports": ["edited.py"]}))
    write(METHOD)
    assert run("own.yaml", "out") == ["plain, seed 0", "mine, seed 0"]
    write(METHOD.replace("+= 1", "+= 2"))
    assert run("own.yaml", "out", "seeds=2") == ["mine, seed 0", "plain, seed 1", "mine, seed 1"]
    assert "Since edited.Mine changed, these are new runs: (mine, seed 0)." in caplog.text
    assert clrl.load_study("out").metrics["variant"].tolist() == ["plain", "plain", "mine", "mine"]
    loose = gather(["out/runs"])
    assert sorted(len(variant.trials) for variant in loose.variants if "mine" in variant.name) == [1, 2]
    assert "not pooled, since they differ in edited.Mine" in loose.notes[0]
    kept = unpacked(write_archive("out", "kept"))
    manifest = json.loads((kept / "study.json").read_text())
    assert (manifest["files"], manifest["overrides"]) == (["edited.py"], ["seeds=2"])
    assert read_yaml(kept / "source.yaml") == read_yaml(Path("own.yaml"))
    write(METHOD)
    assert run("own.yaml", "out") == []


def test_an_edit_while_a_study_runs_fails_the_jobs_that_would_use_it(write):
    write(METHOD)
    plan = plan_study(STUDY | {"imports": ["edited.py"]}, "out")
    plan.reporting_jobs()
    write(METHOD.replace("+= 1", "+= 2"))
    ((label, error),) = run_study(plan, Inline()).items()
    assert label == "mine, seed 0" and "edited.Mine changed after the study had started" in error


def test_other_data_under_one_name_is_another_sequence(write):
    for seed in (0, 1):
        write(DATA.format(seed=seed))
        clrl.train(ON_DATA | {"seed": seed}, f"runs/{seed}")
    assert clrl.load_study("runs").metrics["sequence"].nunique() == 2


def test_data_that_differs_at_each_import_cannot_be_evaluated_or_continued(write):
    write(DATA.format(seed=None))
    clrl.train(ON_DATA, "run")
    write(DATA.format(seed=None))
    for going_on in (lambda: clrl.evaluate("run"), lambda: clrl.train({"continue_from": "run"}, "child")):
        with pytest.raises(clrl.ConfigError, match="edited:data changed"):
            going_on()


def test_a_finished_run_is_reported_under_the_settings_that_it_had(write):
    first = clrl.train(EXPERIMENT | {"methods": {"l2": {"strength": 1}}}, "runs/first")
    Path("runs/first/config.yaml").write_text(dump_yaml(first.config | {"methods": {"l2": {"strength": 1000}}}))
    clrl.train("runs/first/config.yaml", "runs/second")
    for path in ("runs", write_archive("runs", "kept")):
        assert clrl.load_study(path).metrics["variant"].tolist() == ["l2 (strength=1)", "l2 (strength=1000)"]
    assert "was edited after training" in gather(["runs"]).notes[0]


def test_runs_of_format_1_are_told_apart_by_the_checksums_of_their_modules(tmp_path):
    for seed, checksum in enumerate("aab"):
        folder = write_run(tmp_path / str(seed), config_of(["a"], seed), [[0], [1]])
        starts = [{"modules": {"mine": checksum}}]
        (folder / "provenance.json").write_text(json.dumps({"format_version": 1, "starts": starts}))
    assert [[trial.seed for trial in variant.trials] for variant in gather([tmp_path]).variants] == [[0, 1], [2]]


@pytest.mark.slow
def test_two_variants_may_each_import_their_own_version_of_a_method(write):
    for name, text in (("old_version", METHOD), ("new_version", METHOD.replace("+= 1", "-= 1"))):
        Path(f"{name}.py").write_text(text)
    variants = {name: {"imports": [f"{name}_version.py"], "methods": ["mine"]} for name in ("old", "new")}
    assert run_study(plan_study(STUDY | {"variants": variants}, "out"), LocalExecutor(1)) == {}
    runs = map(clrl.load_run, clrl.load_study("out").runs["path"])
    assert len({each.results["weights_sha256"] for each in runs}) == 2


@pytest.mark.slow
def test_a_script_without_a_main_guard_studies_its_own_parts(tmp_path):
    script = f"""
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
{METHOD.replace("+= 1", "+= PUSH")}
class Pole(CartPoleEnv):
    pass

gym.register("Pole-v0", Pole)
for PUSH in (1, 1, 2):
    runs = clrl.study({STUDY!r}, overrides=["sequence.tasks.0.env=Pole-v0"], workers=1).runs
    print(*runs["path"], *runs["status"])
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, again, edited = (line.split() for line in done.stdout.splitlines())
    assert first == again and first[2:] == edited[2:] == ["complete"] * 2
    assert (first[0] == edited[0], first[1] == edited[1]) == (True, False)
    assert (tmp_path / "studies/study/report/report.html").is_file()


def test_a_method_edited_since_format_1_leaves_the_tasks_comparable():
    old = Sources(modules={"method": "a", "env": "a"})
    new = Sources({"env.Maze": "1"}, {"method.Mine": "2"}, {"method": "b", "env": "a"})
    assert (old.conflicts(new), old.conflicts(new, tasks_only=True)) == (["method"], [])
    assert Sources(modules={"env": "b"}).conflicts(new, tasks_only=True) == ["env"]
