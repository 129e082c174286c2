"""What methods, probes, logging and evaluation cost, the exact Fisher's time, and the command line's start-up.

python benchmarks/overheads.py

A few percent is less than two runs differ by, so each part is timed inside one run, against the rest of that run.
"""

import itertools
import logging
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import torch
from timing import timed
from workloads import WORKLOADS, clrl_config

import clrl
from clrl.config.resolve import resolve_config
from clrl.evaluation import evaluator
from clrl.learning.learner import Learner
from clrl.methods.generators.bank import GeneratorBank
from clrl.methods.parts.fisher import diagonal_fisher
from clrl.methods.plasticity.continual_backprop import ContinualBackprop
from clrl.methods.regularization.ewc import EWC
from clrl.methods.rehearsal.pseudo_rehearsal import PseudoRehearsal
from clrl.runs.experiment import Experiment
from clrl.runs.machine import claim_machine
from clrl.runs.records.recorder import Recorder
from clrl.runs.trainer import Trainer

PARTS = {
    "EWC": [(EWC, "penalize"), (EWC, "observe")],
    "continual backprop": [(ContinualBackprop, "after_step"), (Learner, "apply")],
    "logging": [(Recorder, "log_training"), (Learner, "scalars")],
    "probes": [(evaluator, "probe")],
    "round": [(Trainer, "_train_round")],
}
WARM_UP, STEPS = 2048, 8192
EVALUATION_EVERY = 50_000


def ant_overheads(task_number: int) -> str:
    """The last of `task_number` tasks is timed. The earlier ones are short, but each is consolidated."""
    config = clrl_config(WORKLOADS["ant"], 1)
    task = config["sequence"]["tasks"][0]
    config["sequence"] = {
        "hide_identity": True,
        "tasks": [
            task | {"repeat": task_number - 1, "steps": 16},
            task | {"name": "last", "steps": WARM_UP + STEPS + 1},
        ],
    }
    config["methods"] = {"ewc": {}, "continual_backprop": {"maturity": 0}}
    config["evaluation"]["tasks"] = "current"
    running, seconds = Counter[str](), Counter[str]()

    def follow(step: int, total: int, activity: str) -> None:
        if activity == "last" and step == total - 1 - STEPS:
            running.clear()
        elif activity == "last" and step == total - 1:
            seconds.update(running)

    with ExitStack() as stack:
        for part, targets in PARTS.items():
            for owner, name in targets:
                stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), running, part)))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        clrl.train(config, folder, on_progress=follow)
        with claim_machine():
            evaluator.probe(Experiment(resolve_config(clrl_config(WORKLOADS["ant"], 1))).learner, _states(1000, 27), 0)
    seconds["probes"] = running["probes"] * STEPS / EVALUATION_EVERY
    plain = seconds.pop("round") - sum(seconds[part] for part in ("EWC", "continual backprop", "logging"))
    return f"Ant, task {task_number}: " + ", ".join(f"{part} +{spent / plain:.1%}" for part, spent in seconds.items())


def method_overheads(name: str, overrides: list[str]) -> str:
    """Pseudo-rehearsal and continual backprop together, over the steps after the first task."""
    seconds = Counter[str]()

    def follow(step: int, total: int, activity: str) -> None:
        if activity == "consolidating" and not seconds["first task"]:
            seconds.clear()
            seconds["first task"] = step

    parts = (
        (Trainer, "_train_round", "round"),
        *((Learner, hook, "methods") for hook in ("_add_methods", "finish_step")),
        (PseudoRehearsal, "observe", "methods"),
    )
    with ExitStack() as stack:
        for owner, hook, part in parts:
            stack.enter_context(patch.object(owner, hook, timed(getattr(owner, hook), seconds, part)))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        clrl.train(name, folder, overrides=["threads=1", "evaluation.every=0", *overrides], on_progress=follow)
    return f"{name}: a step takes {seconds['round'] / (seconds['round'] - seconds['methods']):.2f} times as long"


def activities(name: str) -> str:
    """Where a shipped experiment's time goes."""
    marks: list[tuple[str, float]] = []

    def follow(step: int, total: int, activity: str) -> None:
        kind = activity.split()[0]
        marks.append((kind if kind in ("evaluating", "consolidating") else "training", time.perf_counter()))

    fitting = Counter[str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(GeneratorBank, "learn", timed(GeneratorBank.learn, fitting, "generators")),
    ):
        clrl.train(name, folder, overrides=["threads=1"], on_progress=follow)
    seconds = Counter[str]()
    for (kind, started), (_, ended) in itertools.pairwise([*marks, ("", time.perf_counter())]):
        seconds[kind] += ended - started
    shares = ", ".join(f"{kind} {spent / seconds.total():.0%}" for kind, spent in seconds.items())
    return f"{name}: {seconds.total():.0f} s; {shares}; fitting all generators {fitting.total():.1f} s"


def _states(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def exact_fisher() -> str:
    learner = Experiment(resolve_config(clrl_config(WORKLOADS["atari-ppo"], 1))).learner
    states = torch.randint(256, (1024, 4, 84, 84), dtype=torch.uint8)
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    with claim_machine():
        diagonal_fisher(learner, 0, states, states, np.random.default_rng(0))
    seconds, grown = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"Exact Fisher, Nature CNN, 18 actions, 1,024 states, one core: {seconds:.1f} s, +{grown / 1e3:.0f} MB"


def start_up(argument: str) -> str:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "clrl", argument], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return f"clrl {argument}: {statistics.median(times):.2f} s"


if __name__ == "__main__":
    logging.getLogger("clrl").setLevel(logging.ERROR)
    print(exact_fisher(), ant_overheads(2), ant_overheads(50), start_up("--help"), start_up("list"), sep="\n")
    print(method_overheads("quickstart", ["methods.continual_backprop=true"]))
    print(method_overheads("lifelong", ["sequence.tasks.0.repeat=20"]))
    print(activities("quickstart"))
    print(activities("atari-quick"))
