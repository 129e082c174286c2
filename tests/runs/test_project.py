"""Runs that depend on a user's own module and data file."""

import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import clrl
from clrl.common.yaml_files import dump_yaml
from tests.helpers import outcome, toy, train_until
from tests.studies.tiny import run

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


def test_a_resume_is_refused_after_an_edit_to_the_code_but_not_after_a_comment(project, new_process):
    train_until(CONFIGS["named"], "run", 30)
    (project / "mine.py").write_text(MODULE.replace("1 * reward", "100 * reward"))
    new_process(project)
    with pytest.raises(clrl.ConfigError, match=r"mine\.Tiny changed"):
        clrl.resume("run")
    (project / "mine.py").write_text(f"# A comment.{MODULE}")
    new_process(project)
    assert clrl.resume("run").status == "complete"


def test_a_regenerated_file_stops_a_resume(project, new_process):
    train_until(CONFIGS["data"], "run", 30)
    (project / "data/offset.txt").write_text("2")
    with pytest.raises(clrl.ConfigError, match=r"offset\.txt changed"):
        clrl.resume("run")


def test_a_run_imports_the_plugin_that_its_sequence_came_from(project, new_process, monkeypatch):
    (site := project / "site-packages/mine-1.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (site / "entry_points.txt").write_text("[clrl.sequences]\nplugged = mine:SEQUENCE\n")
    (project / "mine.py").unlink()

    def install(module):
        (site.parent / "mine.py").write_text(f"{module}\nSEQUENCE = {CONFIGS['imported']['sequence']}")
        new_process(project)
        sys.path.append(str(site.parent))

    install(MODULE)
    run = clrl.train(toy() | {"sequence": "plugged"}, "run")
    install(MODULE)
    assert clrl.evaluate("run")["tasks"]["Tiny-v0"]["return"] == run.results["returns"][-1][0]
    install(MODULE.replace("1 * reward", "100 * reward"))
    with pytest.raises(clrl.ConfigError, match=r"mine\.Tiny changed"):
        clrl.evaluate("run")


def test_a_moved_study_keeps_the_seeds_that_started_from_stored_weights(project, new_process, tmp_path):
    clrl.train(toy(), "base")
    (project / "study.yaml").write_text(dump_yaml(toy(init_from="base") | {"seeds": 1}))
    assert run("study.yaml", "study") == ["study, seed 0"]
    new_process(project.rename(tmp_path / "moved"))
    assert run("study.yaml", "study") == []
    assert clrl.load_study("study").runs["status"].tolist() == ["complete"]
