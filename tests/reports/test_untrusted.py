"""A folder from someone else, read by a process that can import from it."""

import importlib
import shutil
import sys

import gymnasium as gym
import pytest

import clrl
from clrl.common.yaml_files import dump_yaml
from clrl.reports import sections
from clrl.runs.storage.checkpoints import Checkpoints

MODULE = "of_a_stranger"
TASK = {"env": "CartPole-v1", "max_episode_steps": 5, "low": 0, "high": 5}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = {
        "sequence": {"steps_per_task": 32, "tasks": [TASK, TASK | {"name": "again"}]},
        "agent": {"algorithm": "ppo", "n_envs": 1, "n_steps": 16, "batch_size": 16, "n_epochs": 1},
        "methods": {"pseudo_rehearsal": {"generator_steps": 1}},
        "evaluation": {"episodes": 1, "probe_states": 0},
        "threads": 1,
    }
    return clrl.train(config, tmp_path_factory.mktemp("trained") / "run")


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    path = shutil.copytree(trained.path, tmp_path / "run")
    (path / f"{MODULE}.py").write_text("import pathlib\npathlib.Path(__file__).with_name('ran').touch()\n")
    (path / "configs").mkdir()
    for name in ("base.yaml", "configs/quickstart.yaml"):
        (path / name).write_text(dump_yaml({"imports": [str(path / f"{MODULE}.py")]}))
    (path / "plugin-1.dist-info").mkdir()
    (path / "plugin-1.dist-info" / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    points = f"[clrl.methods]\nplugin = {MODULE}:Method\n[clrl.sequences]\nplugin = {MODULE}:sequence\n"
    (path / "plugin-1.dist-info" / "entry_points.txt").write_text(points)
    (path / "plugin.yaml").write_text("methods: {plugin: {}}")
    monkeypatch.chdir(path)
    monkeypatch.syspath_prepend(path)
    # As gymnasium's adapters for other libraries' envs do, this one imports what an argument names.
    adapter = gym.envs.registration.EnvSpec("Adapter-v0", lambda module: importlib.import_module(module))
    monkeypatch.setitem(gym.registry, adapter.id, adapter)
    # The other figures take most of the time, and read no config.
    monkeypatch.setattr(sections, "_figures", lambda *_: {})
    monkeypatch.setattr(sections, "_add_compass", lambda *_: None)
    yield path
    sys.modules.pop(MODULE, None)


def with_task(**changes):
    return {"sequence": {"steps_per_task": 32, "tasks": [TASK | changes]}}


def forge(folder, config, monkeypatch):
    """Its author can make the checkpoint agree with any config."""
    (folder / "config.yaml").write_text(dump_yaml(config))
    newest = Checkpoints.newest
    monkeypatch.setattr(Checkpoints, "newest", lambda self: newest(self) | {"config": config})


@pytest.mark.parametrize(
    "changes",
    [
        {"imports": [MODULE]},
        {"preset": "base.yaml"},
        {"preset": "quickstart"},
        {"preset": "plugin.yaml"},
        {"methods": {"pseudo_rehearsal": {}, "plugin": {}}},
        {"sequence": {"preset": "plugin"}},
        {"agent": {"algorithm": "ppo", "network": f"{MODULE}:Network"}},
        with_task(env=f"{MODULE}:CartPole-v1"),
        with_task(env="Adapter-v0", kwargs={"module": MODULE}),
        with_task(wrappers=[{"name": f"{MODULE}:Wrapper"}]),
    ],
    ids=str,
)
def test_reading_cannot_import_what_a_folder_names(folder, trained, changes, monkeypatch):
    forge(folder, {key: value for key, value in trained.config.items() if key != "imports"} | changes, monkeypatch)
    assert len(clrl.load_study(folder).metrics) == 1
    (section,) = clrl.report([folder], video=True).sections
    assert [MODULE in note for note in (*section.sample_notes, *section.film_notes)] == [True, True]
    assert not (folder / "ran").exists()


def test_a_study_that_has_just_run_its_configs_may_import(folder, trained, monkeypatch):
    forge(folder, trained.config | {"imports": [MODULE]}, monkeypatch)
    assert len(clrl.report([folder], trusted=True).sections[0].samples) == 1
    assert (folder / "ran").exists()


def test_a_run_that_needs_only_libraries_has_its_generated_states_shown(folder):
    finders = list(sys.meta_path)
    (section,) = clrl.report([folder]).sections
    assert (len(section.samples), section.sample_notes, sys.meta_path) == (1, [], finders)


def test_reading_builds_no_wrapper_that_writes_files(folder, trained, monkeypatch):
    wrapper = {"name": "RecordVideo", "kwargs": {"video_folder": str(folder / "films")}}
    forge(folder, trained.config | with_task(kwargs={"render_mode": "rgb_array"}, wrappers=[wrapper]), monkeypatch)
    assert "RecordVideo" in clrl.report([folder]).sections[0].sample_notes[0]
    assert not (folder / "films").exists()


def test_a_link_in_an_earlier_report_is_not_written_through(folder, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    (folder / "report").mkdir()
    (folder / "report" / ".written").write_text("report.html\n")
    (folder / "report" / "report.html").symlink_to(tmp_path / "mine.txt")
    with pytest.raises(clrl.ConfigError, match="is a link out of the report"):
        clrl.report([folder])
    assert (tmp_path / "mine.txt").read_text() == "mine"
