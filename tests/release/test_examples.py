"""The examples in the manual of release 0.1, as they were printed. Shorter local presets stand in for long ones."""

import importlib
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import clrl
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("no_pictures")
RELEASE = ROOT / "tests/fixtures/release-0.1"
EXAMPLES = json.loads((RELEASE / "examples.json").read_text())
PROGRAMS = [*EXAMPLES["extending"]["python"], *EXAMPLES["sequences"]["python"]]


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("envs").mkdir()
    Path("envs/classic-mix.yaml").write_text(f"preset: {ROOT / 'envs/classic-mix.yaml'}\nsteps_per_task: 2048\n")
    yield
    gym.registry.pop("Corridor-v0", None)


def commands(page, verb):
    lines = [line for block in EXAMPLES[page]["sh"] for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(f"clrl {verb} ")]


def succeeds(cli, *arguments):
    status, output, errors = cli(*arguments)
    assert status == 0, errors
    return output


@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_a_program_passes_its_own_assertion(number):
    assert "assert " in PROGRAMS[number]
    Path(f"released_{number}.py").write_text(PROGRAMS[number])
    importlib.import_module(f"released_{number}")
    del sys.modules[f"released_{number}"]


def test_the_stable_baselines3_program_trains():
    exec(EXAMPLES["sb3"]["python"][0], {})
    run = clrl.load_run("runs/sb3")
    assert (run.status, run.results["steps"]) == ("complete", 6144)


def test_the_program_that_reads_a_study():
    shutil.copytree(RELEASE / "study", "studies/compare")
    exec(EXAMPLES["studies"]["python"][0], names := {})
    assert set(names["study"].summary.query("metric == 'forgetting'")["variant"]) >= {"fine-tuning", "l2"}


@pytest.mark.parametrize(
    ("page", "text", "expected"),
    [
        ("configuration", "{}", "name: swing"),
        ("methods", "sequence: classic-mix\nagent: ppo-classic\n{}", "replacement_rate: 0.0003"),
        ("sequences", "sequence: sequence.yaml\nagent: ppo-ant", "name: moon"),
    ],
)
def test_a_config_passes_every_check(page, text, expected, cli):
    (example,) = EXAMPLES[page]["yaml"]
    Path("sequence.yaml").write_text(example)
    Path("mine.yaml").write_text(text.format(example))
    assert expected in succeeds(cli, "train", "mine.yaml", "--dry-run")


@pytest.mark.parametrize("command", commands("README", "train"), ids=" ".join)
def test_a_training_command_passes_every_check(command, cli):
    assert "algorithm: " in succeeds(cli, *command, "--dry-run")


@pytest.mark.parametrize("command", commands("studies", "study"), ids=" ".join)
def test_a_study_command_passes_every_check(command, cli):
    Path("my-study.yaml").write_text("".join(EXAMPLES["studies"]["yaml"]))
    assert "fine-tuning" in succeeds(cli, *command, "--dry-run")


def test_the_report_commands(cli):
    shutil.copytree(RELEASE / "study", "studies/compare")
    config = RELEASE / "runs/ppo-clear/config.yaml"
    for name, methods in (("ewc", "{ewc: {states: 16}}"), ("plain", "{}")):
        clrl.train(config, f"runs/{name}", overrides=[f"methods={methods}"])
    for command in commands("reports", "report"):
        succeeds(cli, *command)
    assert all(list(Path(folder).glob("*.html")) for folder in ("studies/compare/report", "paper/results"))


def test_the_commands_that_export_a_model_and_start_from_it(cli):
    short = ["sequence.steps_per_task=256", "evaluation={episodes: 1, every: 0}"]
    clrl.train("quickstart", "runs/quickstart", overrides=[*short, "methods={}"])
    (export,), (train,) = commands("sb3", "export"), commands("sb3", "train")
    succeeds(cli, *export)
    assert re.search(r"init_from: .*\s*.*cartpole\.zip", succeeds(cli, *train, "--dry-run"))
