"""The examples in the manual of release 0.2, as they were printed. Shorter local presets stand in for long ones."""

import importlib
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import clrl
from clrl.common.yaml_files import parse_yaml
from clrl.config.resolve import resolve_config
from tests.helpers import ROOT
from tests.release.stored import FIXTURES, released

pytestmark = pytest.mark.usefixtures("no_pictures", "own_registries")
EXAMPLES = json.loads((FIXTURES / "examples-0.2.json").read_text())
PROGRAMS = [program for page in ("extending", "sequences", "supervised") for program in EXAMPLES[page]["python"]]
SHORT = ["sequence.steps_per_task=256", "evaluation={episodes: 1, every: 0, probe_states: 0}"]


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("envs").mkdir()
    Path("envs/classic-mix.yaml").write_text(f"preset: {ROOT / 'envs/classic-mix.yaml'}\nsteps_per_task: 2048\n")
    yield
    gym.registry.pop("Corridor-v0", None)
    sys.modules.pop("keep_answers", None)


def commands(page, verb):
    lines = [line for block in EXAMPLES[page]["sh"] for line in block.replace("\\\n", " ").splitlines()]
    words = [shlex.split(line, comments=True) for line in lines]
    return [each[1:] for each in words if each[0].endswith("clrl") and each[1] == verb]


def succeeds(cli, *arguments):
    status, output, errors = cli(*arguments)
    assert status == 0, errors
    return output


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_a_program_passes_its_own_assertion(number):
    assert "assert " in PROGRAMS[number]
    Path(f"released_{number}.py").write_text(PROGRAMS[number])
    importlib.import_module(f"released_{number}")
    del sys.modules[f"released_{number}"]


@pytest.mark.slow
def test_the_programs_that_train_a_preset(capsys):
    exec(EXAMPLES["README"]["python"][0], {})
    assert -1 < float(capsys.readouterr().out) < 1
    exec(EXAMPLES["sb3"]["python"][0], {})
    run = clrl.load_run("runs/sb3")
    assert (run.status, run.results["steps"]) == ("complete", 6144)


def test_the_programs_that_read_a_study():
    shutil.copytree(released("0.2") / "study", "studies/compare")
    exec(EXAMPLES["studies"]["python"][0] + EXAMPLES["metrics"]["python"][0], names := {})
    assert set(names["study"].summary.query("metric == 'forgetting'")["variant"]) >= {"fine-tuning", "l2"}
    assert set(names["drift"]["variant"]) >= {"fine-tuning", "l2"}


@pytest.mark.slow
def test_what_follows_training(cli):
    clrl.train("classic-mix", "runs/first", overrides=SHORT)
    exec(EXAMPLES["after-training"]["python"][0], names := {})
    assert names["total"] > 5
    Path("harder.yaml").write_text("tasks: [{env: CartPole-v1, name: cartpole, max_episode_steps: 5}]")
    for command in commands("after-training", "evaluate"):
        assert "cartpole" in succeeds(cli, *command)
    assert "name: car" in succeeds(cli, "train", written(*EXAMPLES["after-training"]["yaml"]), "--dry-run")


def written(text):
    Path("mine.yaml").write_text(text)
    return "mine.yaml"


@pytest.mark.parametrize(
    ("page", "text", "expected"),
    [
        pytest.param("README", "{}", "generator: tiles", marks=pytest.mark.slow),
        ("agents", "sequence: classic-mix\n{}", "optimizer: adamw"),
        ("configuration", "{}", "name: swing"),
        ("inference", "sequence: {{tasks: [CartPole-v1]}}\nagent: ppo-classic\n{}", "max_tasks: 4"),
        ("long-sequences", "{}", "full_every: 50"),
        ("methods", "sequence: classic-mix\nagent: ppo-classic\n{}", "replacement_rate: 0.0003"),
    ],
)
def test_a_config_passes_every_check(page, text, expected, cli):
    assert expected in succeeds(cli, "train", written(text.format(*EXAMPLES[page]["yaml"])), "--dry-run")


@pytest.mark.parametrize("text", EXAMPLES["sequences"]["yaml"], ids=range(5))
def test_a_sequence_is_read(text, cli):
    config = {"sequence": written(text), "agent": "ppo-ant"}
    if "mine:" in text:
        assert resolve_config(config).sequence.tasks[0].measure == parse_yaml(text)["tasks"][0]["measure"]
    else:
        assert "algorithm: ppo" in succeeds(cli, "train", "classic-mix", *map("=".join, config.items()), "--dry-run")


@pytest.mark.parametrize(
    "command",
    [each for page in ("README", "inference", "sequences", "supervised") for each in commands(page, "train")],
    ids=" ".join,
)
def test_a_training_command_names_a_config_and_its_settings(command):
    """Most of these need a download or an optional package before they can be built."""
    assert resolve_config(command[1], command[2:]).sequence.tasks


@pytest.mark.slow
@pytest.mark.parametrize("command", commands("studies", "study")[:4] + commands("results", "study"), ids=" ".join)
def test_a_study_command_passes_every_check(command, cli):
    Path("my-study.yaml").write_text(EXAMPLES["studies"]["yaml"][0])
    # The changelog's upgrade step for this removed study.
    command = ["defaults-atari" if word == "atari-two" else word for word in command]
    assert "fine-tuning" in succeeds(cli, *command, "--dry-run")


@pytest.mark.slow
def test_the_report_commands(cli):
    config = released("0.2") / "study.yaml"
    variants = "variants={fine-tuning: {}, ewc: {methods: {ewc: {states: 16}}}}"
    for out, seeds in (("studies/compare", "[0]"), ("more", "[1]")):
        succeeds(cli, "study", config, variants, f"seeds={seeds}", "references=[]", "--out", out)
    succeeds(cli, "archive", "more", "--out", "results/compare-more-seeds")
    for name, methods in (("ewc", "{ewc: {states: 16}}"), ("plain", "{}")):
        clrl.train(released("0.2") / "runs/ppo-clear/config.yaml", f"runs/{name}", overrides=[f"methods={methods}"])
    for command in (*commands("reports", "archive"), *commands("reports", "report")):
        succeeds(cli, *command)
    assert all(list(Path(folder).glob("*.html")) for folder in ("studies/compare/report", "paper/results"))


@pytest.mark.slow
def test_the_tutorial_can_be_followed(cli):
    for source in (*EXAMPLES["tutorial"]["yaml"], *EXAMPLES["tutorial"]["python"]):
        Path(source.split()[1]).write_text(source)
    for program, command, *arguments in map(shlex.split, "".join(EXAMPLES["tutorial"]["sh"]).splitlines()):
        if program == "python":
            runpy.run_path(command)
        else:
            succeeds(cli, command, *arguments, *{"train": SHORT, "study": [*SHORT, "seeds=1"]}.get(command, ()))
    assert set(clrl.load_study("results").metrics["variant"]) == {"fine-tuning", "ewc", "mine"}
    assert Path("paper/final-scores.pdf").exists()


@pytest.mark.slow
def test_the_commands_that_export_a_model_and_start_from_it(cli):
    clrl.train("quickstart", "runs/quickstart", overrides=[*SHORT, "methods={}"])
    (export,), (train,) = commands("sb3", "export"), commands("sb3", "train")
    succeeds(cli, *export)
    assert re.search(r"init_from: .*\s*.*cartpole\.zip", succeeds(cli, *train, "--dry-run"))
