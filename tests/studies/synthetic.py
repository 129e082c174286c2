"""Folders that look like finished runs and studies, from returns that a test chooses."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from clrl.common.yaml_files import dump_yaml
from clrl.runs.storage.logs import EVALUATION_COLUMNS, SCALAR_COLUMNS, csv_text

STEPS = 1000
LAYERS = ("actor.dense1", "actor.dense2", "critic.dense1", "critic.dense2")


def config_of(tasks, seed=0, methods=(), low=0.0, high=100.0, **sections):
    entries = [{"env": "CartPole-v1", "name": name, "low": low, "high": high, "wrappers": []} for name in tasks]
    return {
        "sequence": {"steps_per_task": STEPS, "tasks": entries},
        "agent": {"algorithm": "ppo", "task_identity": "input"},
        "methods": {name: {} for name in methods},
        "evaluation": {"episodes": 2, "every": "auto", "max_episode_steps": 500},
        "seed": seed,
    } | sections


def write_run(path, config, returns, order=None, points=10, stored=0, **results):
    """`returns` has a row for each evaluation, evenly spaced, with the same number in every segment.

    None stands for a task that an evaluation did not play.
    """
    path, returns, entries = Path(path), np.array(returns, float), config["sequence"]["tasks"]
    tasks = [entry["name"] for entry in entries]
    order = order or [[task] for task in range(len(tasks))]
    each = (len(returns) - 1) // len(order)
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(dump_yaml(config))
    episodes = [
        (row * STEPS // each, row // each, int(row % each == 0), task, csv_text(name), episode, total, None, 9, 0)
        for row, totals in enumerate(returns)
        for task, name in enumerate(tasks)
        for episode, total in enumerate((totals[task] - 1, totals[task] + 1))
        if np.isfinite(total)
    ]
    pd.DataFrame(episodes, columns=EVALUATION_COLUMNS[:-1]).to_csv(path / "evaluations.csv", index=False)
    _write_scalars(path, returns, order, points, np.random.default_rng([config["seed"], stored]))
    costs = [
        {
            "parameters": 1000,
            "stored_bytes": stored,
            "experience_bytes": 16 * STEPS * count,
            "updates": 10 * count,
            "operations": 4000 * count,
            "one_pass_operations": 1000 * count,
        }
        for count in range(1, len(order) + 1)
    ]
    written = {
        "format_version": 1,
        "seed": config["seed"],
        "status": "complete",
        "steps": STEPS * len(order),
        "train_seconds": 2.0,
        "tasks": tasks,
        "order": order,
        "low": [entry["low"] for entry in entries],
        "high": [entry["high"] for entry in entries],
        "returns": np.where(np.isfinite(returns), returns, None)[::each].tolist(),
        "standard_errors": np.ones_like(returns[::each]).tolist(),
        "retention": [1.0] * len(tasks),
        "physics": [{}] * len(tasks),
        "boundaries": [STEPS * count for count in range(1, len(order) + 1)],
        "costs": costs,
        "warnings": [],
    }
    (path / "results.json").write_text(json.dumps(written | results))
    return path


def _write_scalars(path, returns, order, points, rng):
    total, drift = STEPS * len(order), rng.uniform(0.1, 1)
    evaluated, logged = np.linspace(0, total, len(returns)), np.linspace(0, total, points + 1)[1:]
    rows = [
        (int(step), "train/return", np.interp(step, evaluated, returns[:, order[int((step - 1) // STEPS)][0]]))
        for step in logged
    ]
    for step in evaluated:
        for depth, layer in enumerate(LAYERS):
            worn = drift * step / total
            values = {"dormant": 0.4 * worn, "stable_rank": 60 - 10 * depth - 20 * worn, "weight_magnitude": 0.1 + worn}
            rows += [(int(step), f"plasticity/{kind}/{layer}", value) for kind, value in values.items()]
    pd.DataFrame(rows, columns=SCALAR_COLUMNS).to_csv(path / "scalars.csv", index=False)


def write_manifest(path, variants, references=(), failures=None):
    """`variants` gives each name its config and its trials."""
    entries = [
        {"name": name, "baseline": index == 0, "grid": {}, "config": config, "trials": trials, "candidates": []}
        for index, (name, (config, trials)) in enumerate(variants.items())
    ]
    manifest = {"format_version": 1, "name": Path(path).name, "description": "", "statistic": "mean"}
    manifest |= {"references": list(references), "variants": entries, "failures": failures or {}}
    (Path(path) / "study.json").write_text(json.dumps(manifest))
    return Path(path)


def simulated_returns(tasks, forgets, stiffens, rng, each=4):
    """An agent that learns the present task ever more slowly, and loses the others."""
    rows = [np.full(tasks, 5.0)]
    for task in range(tasks):
        for _ in range(each):
            row = rows[-1] * (1 - forgets / each)
            row[task] = rows[-1][task] + (95 - rows[-1][task]) * 0.55 * (1 - stiffens * task / tasks)
            rows.append(row)
    return np.array(rows) + rng.normal(0, 3, (len(rows), tasks))


def write_study(path, names, tasks, seeds, friction=False, points=10):
    """A study with from-scratch references, in which no two variants behave alike."""
    rng, runs = np.random.default_rng(0), Path(path) / "runs"
    physics = {s: [{"friction": 0.02 * 100 ** rng.random()} if friction else {} for _ in tasks] for s in seeds}
    scratch = {seed: {task: f"scratch-{seed}-{index}" for index, task in enumerate(tasks)} for seed in seeds}
    for seed in seeds:
        for task, own in zip(tasks, physics[seed], strict=True):
            returns = simulated_returns(1, 0, 0, rng)
            write_run(runs / scratch[seed][task], config_of([task], seed), returns, physics=[own])
    variants = {}
    for index, name in enumerate(names):
        forgets, stiffens = (0.9, 0.3) if index == 0 else rng.random(2) ** 2
        config, trials = config_of(tasks, methods=["ewc"] if index else [], log_every=index + 1), []
        for seed in seeds:
            returns = simulated_returns(len(tasks), forgets * rng.uniform(0.8, 1.2), stiffens, rng)
            more = {"points": points, "stored": 500 * index**3, "physics": physics[seed]}
            run = write_run(runs / f"run-{index}-{seed}", config | {"seed": seed}, returns, **more)
            trials.append({"seed": seed, "run": run.name, "scratch": scratch[seed]})
        variants[name] = config, trials
    return write_manifest(path, variants, ["scratch"])
