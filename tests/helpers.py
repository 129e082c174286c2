"""Small experiments that run in a fraction of a second."""

import contextlib
import copy
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import clrl
from clrl.common.errors import Interrupted
from clrl.common.settings import merged
from clrl.config.resolve import resolve_config
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.learning.objective import Objective
from clrl.methods.registry import _BUILT_IN
from clrl.runs.api import prepare

ROOT = Path(__file__).parent.parent
NEED_LABELS = ["brain_inspired_replay", "icarl"]
METHODS = sorted(_BUILT_IN.keys() - NEED_LABELS)
"""Those that serve RL agents."""
IMAGE = {"image": [2, 26, 26]}

AGENTS = {
    "ppo": {"algorithm": "ppo", "n_envs": 4, "n_steps": 8, "batch_size": 16, "n_epochs": 2, "learning_rate": 3e-3},
    "dqn": {
        **{"algorithm": "dqn", "n_envs": 4, "train_freq": 2, "batch_size": 16, "learning_starts": 8, "n_steps": 2},
        **{"target_update_interval": 24, "learning_rate": 3e-3},
    },
    "pqn": {"algorithm": "pqn", "n_envs": 4, "n_steps": 8, "batch_size": 16, "n_epochs": 2},
    "sac": {"algorithm": "sac", "n_envs": 4, "batch_size": 16, "learning_starts": 8, "learning_rate": 3e-3},
}

_GENERATOR = {"generator_steps": 3, "generator_states": 32}
SMALL = {
    "ewc": {"states": 16},
    "mas": {"states": 16},
    "fromp": {"strength": 1, "memory_size": 12, "candidates": 16, "batch_size": 3},
    "pseudo_rehearsal": {**_GENERATOR, "pool_size": 16, "pool_reuse": 2, "batch_size": 8},
    "repr": {**_GENERATOR, "transfer_steps": 3},
    "gdumb": {"memory_size": 24, "transfer_steps": 3},
    "rehearsal": {"memory_size": 24},
    "agem": {"memory_size": 24},
    "clear": {"memory_size": 48, "unroll_length": 3},
    "continual_backprop": {"replacement_rate": 0.05, "maturity": 2, "max_utility": None},
    "redo": {"every": 5, "tau": 0.6},
    "shrink_perturb": {"every": 3},
    "xdg": {"gated": 0.5},
    "imm": {"states": 16},
    "ebll": {"autoencoder_steps": 3},
    "gem": {"memory_size": 24},
    "dmc": {"states": 32, "transfer_steps": 3},
    "progress_compress": {"states": 16, "transfer_steps": 3},
    "pathnet": {"modules": 3, "path_width": 2},
    "den": {"max_drift": 0.01},
    "c_chain": {"states": 48},
    "normalize_project": {"every": 3},
}
"""Settings under which each method acts within a few updates."""

_VARIANTS = [
    *(("ewc", {"fisher": fisher, "online": True, "value_weight": 1}) for fisher in ("sample", "empirical", "batched")),
    *(("pseudo_rehearsal", {"generator": kind}) for kind in ("noise", "gan", "vae")),
    ("pseudo_rehearsal", {"conditional": True}),
    ("pseudo_rehearsal", {"feature_weight": 0.3}),
    ("pseudo_rehearsal", {"replay": "features"}),
    ("pseudo_rehearsal", {"relabel": True}),
    ("ewc", {"q_values": "values", "normalize": False}),
    ("repr", {"generator_distillation": 5}),
    ("imm", {"merge": "mean"}),
    ("redo", {"states": 40}),
    ("vcl", {"covers": "all", "acts_with": "mean", "first_task_kl": True, "divide_by_steps": True}),
    *(("rehearsal", {"selection": rule, "candidates": 32}) for rule in ("herding", "gradient_matching")),
]
CASES = [pytest.param({name: SMALL.get(name, {})}, id=name) for name in METHODS] + [
    pytest.param({name: SMALL.get(name, {}) | changes}, id=f"{name}-{next(iter(changes.values()))}")
    for name, changes in _VARIANTS
]
"""Every method, and each setting that takes another path through one."""


def small(*names):
    return {name: SMALL.get(name, {}) for name in names}


def toy(agent="ppo", methods=(), *, tasks=2, steps=70, env=None, settings=None, **more):
    """`env` adds kwargs, `settings` changes the agent, and any other keyword changes the section of that name."""
    env = {"continuous": True, **(env or {})} if agent == "sac" else env
    config = {
        "sequence": {
            "steps_per_task": steps,
            "tasks": [
                {
                    "env": "tests.toys:Drift-v0",
                    "name": f"t{n}",
                    "low": 0,
                    "high": 12,
                    "kwargs": {"offset": n, **(env or {})},
                }
                for n in range(tasks)
            ],
        },
        "agent": {**AGENTS[agent], "net_arch": [16, 16]},
        "methods": methods if isinstance(methods, dict) else small(*methods),
        "evaluation": {"episodes": 2, "every": 0, "probe_states": 0},
        "threads": 1,
        "device": "cpu",
    }
    return copy.deepcopy(merged(config, {"agent": settings, **more} if settings else more))


def build(config):
    return prepare(resolve_config(config))


def digest(config, folder):
    return clrl.train(config, folder).results["weights_sha256"]


def train_until(config, folder, step):
    """Train until SIGTERM arrives in the round that starts at or after `step`."""

    def stop(now, total, activity):
        if now >= step and not activity.startswith(("evaluating", "consolidating")):
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Interrupted):
        if config is None:
            clrl.resume(folder, on_progress=stop)
        else:
            clrl.train(config, folder, on_progress=stop)


def outcome(folder):
    """Everything that a resumed run must share with an unbroken one."""
    results = {key: value for key, value in clrl.load_run(folder).results.items() if not key.endswith("_seconds")}
    return results, *((Path(folder) / name).read_text() for name in ("evaluations.csv", "scalars.csv"))


def random_states(learner, count, seed=0):
    layout, rng = learner.blueprint.observations, np.random.default_rng(seed)
    shape = (count, *layout.shape)
    states = rng.integers(256, size=shape) if layout.dtype == "uint8" else rng.normal(size=shape)
    return torch.from_numpy(states.astype(layout.dtype))


def random_experience(learner, count, task=0, seed=0, n_envs=1):
    rng, states = np.random.default_rng(seed), random_states(learner, count + n_envs, seed).numpy()
    never = np.zeros(count, bool)
    actions, rewards = rng.integers(2, size=count), rng.normal(size=count).astype(np.float32)
    return Experience(task, n_envs, states[:count], actions, rewards, states[n_envs:], never, never)


def rollout(*columns):
    return Batch(
        0, **dict(zip(("observations", "actions", "log_probs", "advantages", "returns"), columns, strict=True))
    )


def sampled(*arrays):
    names = ("observations", "actions", "rewards", "next_observations", "discounts")
    return Batch(0, **dict(zip(names, map(torch.from_numpy, arrays), strict=True)))


def nudge(learner, task=0, seed=0, scale=1.0):
    """One update that pulls every output towards random targets."""
    generator = torch.Generator().manual_seed(seed)

    def loss(outputs):
        errors = (output.raw - torch.randn(output.raw.shape, generator=generator) for output in outputs.values())
        return scale * sum(error.square().sum(1).mean() / 2 for error in errors)

    learner.update([Objective(task, random_states(learner, 16, seed), loss)])


def scramble(learner, scale=0.3, seed=0):
    """Moves off the initial weights, where zero biases and tiny heads would hide mistakes."""
    values = learner.parameters.values
    values.add_(scale * torch.randn(values.shape, generator=torch.Generator().manual_seed(seed)))


def command(*arguments, module="clrl"):
    return [sys.executable, "-m", module, *map(str, arguments)]


@contextlib.contextmanager
def started(*arguments, module="clrl"):
    process = subprocess.Popen(
        command(*arguments, module=module), cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
