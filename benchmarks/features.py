"""The CPU time of every agent, method and command, through Python and through the command line, on one core.

python benchmarks/features.py [--size small|large] [NAME ...]

Each trains on two short tasks that no preset was tuned on: vectors when small, and mostly full Atari frames when
large. The visits are so short that a method's work at a boundary stands out. Python's times leave the imports out.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import numpy as np
from markdown_table import header, row

import clrl
from clrl.methods.registry import METHODS

Config = dict[str, Any]
CLASSIFIERS_ONLY = ("icarl", "brain_inspired_replay")
COMMANDS = ("evaluate", "resume", "report", "study")

_rng = np.random.default_rng(0)
points, pictures = (
    {part: (_rng.random((2000, *shape), np.float32), _rng.integers(4, size=2000)) for part in ("train", "test")}
    for shape in ((16,), (1024,))
)


def trainings(is_large: bool) -> dict[str, Config]:
    def config(agent: Config, tasks: list[Any], steps: int) -> Config:
        evaluation = {"episodes": 2, "every": 0, "max_episode_steps": 10, "probe_states": 0}
        return {"sequence": {"tasks": tasks, "steps_per_task": steps}, "agent": agent, "evaluation": evaluation}

    def twice(env: str) -> list[Any]:
        return [{"env": env, "view": "permutation", "repeat": 2, "low": -1000}]

    def fits(method: str) -> Config:
        """A second network's thousand updates on full frames would take minutes at each boundary."""
        known = METHODS.find(method).settings_type.model_fields
        return {key: 10 for key in ("transfer_steps", "generator_steps") if is_large and key in known}

    discrete = ["asterix", "seaquest"] if is_large else twice("MountainCar-v0")
    suite, steps = ("atari", 256) if is_large else ("classic", 4096)
    ppo = {"preset": f"ppo-{suite}", "n_envs": 4, "n_steps": 64, "n_epochs": 1}
    data = {"env": f"features:{'pictures' if is_large else 'points'}", "repeat": 2, "kwargs": {"classes": 2}}
    agents = {
        "ppo": config(ppo, discrete, steps),
        "probed ppo": config(ppo, discrete, steps) | {"evaluation": {"every": 0, "max_episode_steps": 10}},
        "recurrent ppo": config(ppo | {"recurrent": "gru"}, discrete, steps),
        "dqn": config({"preset": f"dqn-{suite}", "buffer_size": 4096, "learning_starts": 128}, discrete, steps),
        "pqn": config({"algorithm": "pqn", "n_envs": 4}, discrete, steps),
        "sac": config({"algorithm": "sac"}, twice("Humanoid-v5" if is_large else "MountainCarContinuous-v0"), 256),
        "supervised": config({"algorithm": "supervised"}, [data], 16_384) | {"evaluation": {"every": 0}},
    }
    agents["supervised"]["sequence"]["hide_identity"] = True
    methods = {
        name: agents["supervised" if name in CLASSIFIERS_ONLY else "ppo"] | {"methods": {name: fits(name)}}
        for name in METHODS.summaries()
    }
    return agents | methods


def _cpu_seconds(work: Callable[[], object]) -> float:
    started = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - started


def _times(call: Callable[[], object], *arguments: str) -> list[float]:
    command = [sys.executable, "-m", "clrl", *arguments]
    return [_cpu_seconds(call), _cpu_seconds(lambda: subprocess.run(command, check=True, capture_output=True))]


def _stop_at(last: int) -> Callable[..., None]:
    def follow(step: int, *_: object) -> None:
        if step > last:
            raise KeyboardInterrupt

    return follow


def time_training(config: Config) -> list[float]:
    Path("run.yaml").write_text(json.dumps(config))
    return _times(lambda: clrl.train(config, "python"), "train", "run.yaml", "--out", "cli")


def time_command(name: str, config: Config) -> list[float]:
    if name == "study":
        study = config | {"variants": {"plain": {}, "ewc": {"methods": ["ewc"]}}, "seeds": 2}
        Path("study.yaml").write_text(json.dumps(study))
        return _times(lambda: clrl.study(study, "python"), "study", "study.yaml", "--out", "cli")
    stop = _stop_at(config["sequence"]["steps_per_task"]) if name == "resume" else None
    with suppress(KeyboardInterrupt):
        clrl.train(config, "python", on_progress=stop)
    shutil.copytree("python", "cli")
    return _times(lambda: getattr(clrl, name)("python"), name, "cli")


def rows(names: list[str], is_large: bool) -> Iterator[str]:
    configs = trainings(is_large)
    with tempfile.TemporaryDirectory() as folder:
        clrl.train(configs["ewc"], folder)
    for name in names or [*configs, *COMMANDS]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            try:
                times = time_command(name, configs["ppo"]) if name in COMMANDS else time_training(configs[name])
                yield row((name, *(f"{each:.1f}" for each in times)))
            except clrl.ConfigError as error:
                yield row((name, f"Refused: {error}", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--size", choices=("small", "large"), default="small")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    # The command line reads the data sets from this module.
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    logging.getLogger("clrl").setLevel(logging.ERROR)
    print(header(("Feature", "Python, s", "Command line, s")))
    for line in rows(options.names, options.size == "large"):
        print(line, flush=True)


if __name__ == "__main__":
    main()
