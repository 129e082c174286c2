import csv
import subprocess
import sys

import imageio.v2 as imageio
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clrl
from clrl.common.yaml_files import dump_yaml, parse_yaml
from clrl.config.resolve import resolve_config
from tests.helpers import METHODS, command, small, toy

SHORT = [
    *("evaluation={episodes: 1, every: 0, max_episode_steps: 20, probe_states: 20}", "threads=1"),
    *("methods.ewc.states=16", "methods.pseudo_rehearsal={generator_steps: 2, pool_size: 16, batch_size: 8}"),
    "methods.continual_backprop={maturity: 1, replacement_rate: 0.1, max_utility: null}",
]
ATARI = ["atari-quick", "sequence.steps_per_task=48"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "task"),
    [
        ([*ATARI, "agent.n_envs=2"], "breakout"),
        ([*ATARI, "agent=dqn-atari-fast", "agent.n_envs=2", "agent.learning_starts=36"], "breakout"),
        (["ant-quick", "sequence.steps_per_task=64"], "friction-1.5"),
    ],
    ids=["atari-ppo", "atari-dqn", "ant"],
)
def test_the_main_job_with_all_three_methods(arguments, task, cli, out):
    status, output, _ = cli("train", *arguments, *SHORT, "--out", folder := out())
    assert status == 0 and "ETA" not in output.splitlines()[-1] and "\x1b" not in output
    assert any(line.startswith(task) for line in output.splitlines()) and "retention" in output
    events = EventAccumulator(str(folder)).Reload()
    scalars, results = events.Tags()["scalars"], clrl.load_run(folder).results
    assert {"loss/ewc", "loss/pseudo_rehearsal", "sequence/task"} <= set(scalars)
    assert ("sequence/friction" in scalars) == (task == "friction-1.5")
    steps = [0, *results["boundaries"]]
    for prefix in (f"eval/{task}/return", "plasticity/dormant/", "plasticity/stable_rank/"):
        tag = next(tag for tag in scalars if tag.startswith(prefix))
        assert [event.step for event in events.Scalars(tag)] == steps
    assert all(events.Scalars(tag)[-1].value > 0 for tag in scalars if tag.startswith("plasticity/replaced/"))
    assert {"retention/matrix", f"samples/pseudo_rehearsal/{task}"} <= set(events.Tags()["images"])
    assert {"config/text_summary", "custom_scalars__config__"} <= set(events.Tags()["tensors"])


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["repr", "separate", "xdg", "packnet", "hat", "progressive", "vcl"])
def test_methods_that_bring_networks_run_on_real_atari(name, out):
    sequence = {"tasks": ["pong", "boxing"], "task_defaults": {"max_episode_steps": 8}}
    config = toy("dqn", small(name), sequence=sequence, steps=16, settings={"n_envs": 1}, evaluation={"episodes": 1})
    results = clrl.train(config, out()).results
    assert results["status"] == "complete" and results["costs"][-1]["updates"] == 10


def test_a_name_stays_text_in_tags_the_terminal_and_the_csv(cli, tmp_path):
    names, config = ["=cmd()/../[red]x$\\foo$", "\x1b[31m<b>"], toy(methods=["pseudo_rehearsal"])
    for task, name in zip(config["sequence"]["tasks"], names, strict=True):
        task["name"] = name
    (tmp_path / "odd.yaml").write_text(dump_yaml(config))
    status, output, errors = cli("train", tmp_path / "odd.yaml", "--out", tmp_path / "run")
    assert status == 0 and names[0] in output and "\x1b" not in output + errors
    with (tmp_path / "run" / "evaluations.csv").open(newline="") as file:
        assert {row["task"] for row in csv.DictReader(file)} == {"'" + names[0], names[1]}
    run = clrl.load_run(tmp_path / "run")
    assert set(run.evaluations["task"]) == set(names)
    assert all(tag.count("/") == 2 for tag in run.scalars["tag"] if tag.startswith("eval/"))


def test_a_dry_run_prints_a_config_that_loads_and_its_memory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output, _ = cli("train", "atari-repr", "--dry-run")
    assert status == 0 and resolve_config(parse_yaml(output)) == resolve_config("atari-repr")
    assert "(agent.buffer_size): 1.4 GB" in output and not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.slow
def test_evaluate_films_each_task(out):
    tasks = [
        {"env": env, "name": name, "max_episode_steps": 6} for env, name in (("Acrobot-v1", "../a"), ("Ant-v5", "b"))
    ]
    folder = clrl.train(toy(sequence={"tasks": tasks}, steps=8), out()).path
    result = subprocess.run(command("evaluate", folder, "--episodes", 3, "--video"), capture_output=True, text=True)
    if "'b' could not be filmed" in result.stderr:
        pytest.skip("MuJoCo finds no OpenGL here")
    assert result.returncode == 0, result.stderr
    films = sorted((folder / "videos").iterdir())
    assert [imageio.get_reader(film).count_frames() for film in films] == [6, 6]


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_help_and_list_do_not_import_torch(argument):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *command(argument)[1:]], capture_output=True, text=True
    )
    assert result.returncode == 0 and "torch" not in result.stderr and "numpy" not in result.stderr
    assert all(
        name in result.stdout
        for name in (
            [*METHODS, "atari-quick", "ppo-ant", "sac", "radam", "impala", "crelu"] if argument == "list" else ["train"]
        )
    )
