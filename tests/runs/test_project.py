"""Runs that depend on a user's own module and data file."""

import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import clrl
from clrl.common.yaml_files import dump_yaml
from tests.helpers import outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
MODULE = """
from pathlib import Path
import gymnasium as gym
from tests.toys import SavedDrift

class Tiny(SavedDrift):
    state_dict, load_state_dict = SavedDrift.state_dict, SavedDrift.load_state_dict

    def __init__(self, table=None):
        super().__init__(offset=int(Path(table).read_text()) if table else 0)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 1 * reward, *rest

gym.register("Tiny-v0", Tiny)
"""
CONFIGS = {
    "named": toy(sequence={"tasks": [{"env": "mine:Tiny-v0", "low": 0}]}),
    "imported": toy(sequence={"tasks": [{"env": "Tiny-v0", "low": 0}]}, imports=["mine.py"]),
    "data": toy(sequence={"tasks": [{"env": "mine:Tiny-v0", "low": 0, "kwargs": {"table": "data/offset.txt"}}]}),
}


@pytest.fixture
def new_process(monkeypatch):
    """Forgets the user's module, and starts in another directory."""
    paths = list(sys.path)

    def start(directory):
        sys.modules.pop("mine", None)
        gym.registry.pop("Tiny-v0", None)
        sys.path[:] = paths
        monkeypatch.chdir(directory)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield start
    start(Path.cwd())


@pytest.fixture
def project(tmp_path, new_process):
    (folder := tmp_path / "project").joinpath("data").mkdir(parents=True)
    (folder / "mine.py").write_text(MODULE)
    (folder / "data/offset.txt").write_text("1")
    new_process(folder)
    return folder


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize("change", ["nothing", "copied", "moved", "run moved out"])
def test_what_a_config_names_is_found_again(config, change, project, new_process, tmp_path):
    unbroken = outcome(clrl.train(config, "runs/whole").path)
    train_until(config, "runs/first", 30)
    run = project / "runs/first"
    if change in ("copied", "moved"):
        run = (shutil.copytree if change == "copied" else shutil.move)(project, tmp_path / "other") / "runs/first"
    elif change == "run moved out":
        run = run.rename(tmp_path / "alone")
    new_process(start := tmp_path / "other" if change == "copied" else tmp_path)
    assert outcome(clrl.resume(run.relative_to(start)).path) == unbroken
    new_process(tmp_path)
    assert clrl.evaluate(run)["tasks"]["Tiny-v0"]["return"] == unbroken[0]["returns"][-1][0]
    assert Path.cwd() == tmp_path


def test_a_module_is_found_beside_the_config_that_names_it(project, new_process, tmp_path):
    (project / "given.yaml").write_text(dump_yaml(CONFIGS["named"]))
    new_process(tmp_path)
    assert clrl.train("project/given.yaml", "run").config["imports"] == [str(project / "mine.py")]


def test_a_resume_is_refused_if_a_changed_module_changes_the_returns(project, new_process):
    train_until(CONFIGS["named"], "run", 30)
    (project / "mine.py").write_text(MODULE.replace("1 * reward", "100 * reward"))
    new_process(project)
    with pytest.raises(clrl.ConfigError, match=r"code of mine has changed.*earned 4 on 'Tiny-v0' now earns 400"):
        clrl.resume("run")
    (project / "mine.py").write_text(MODULE)
    new_process(project)
    assert not any("changed" in warning for warning in clrl.resume("run").results["warnings"])


def test_a_resume_records_that_a_module_has_changed(project, new_process):
    train_until(CONFIGS["named"], "run", 30)
    (project / "mine.py").write_text(f"# A comment.{MODULE}")
    new_process(project)
    assert "The code of mine changed before the resume at step 64." in clrl.resume("run").results["warnings"]


def test_a_changed_module_stops_a_continuation_and_is_named_in_an_evaluation(project, new_process, caplog):
    clrl.train(CONFIGS["named"], "run")
    (project / "mine.py").write_text(MODULE.replace("1 * reward", "100 * reward"))
    new_process(project)
    clrl.evaluate("run")
    assert "The code of mine has changed" in caplog.text
    with pytest.raises(clrl.ConfigError, match="code of mine has changed"):
        clrl.train({"continue_from": "run"}, "child")


def test_a_moved_study_keeps_the_seeds_that_started_from_stored_weights(project, new_process, tmp_path, cli):
    clrl.train(toy(), "base")
    (project / "study.yaml").write_text(dump_yaml(toy(init_from="base") | {"seeds": 1}))
    assert cli("study", "study.yaml", "--out", "study")[0] == 0
    new_process(project.rename(tmp_path / "moved"))
    assert cli("study", "study.yaml", "--out", "study")[0] == 0
    assert clrl.load_study("study").runs["status"].tolist() == ["complete"]
