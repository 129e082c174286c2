"""Peak memory as a run grows: ten times as long, ten times the tasks, and a large buffer that is checkpointed.

python benchmarks/memory.py
"""

import logging
import multiprocessing
import resource
import tempfile
from typing import Any

METHODS = {"ewc": {"states": 64}, "pseudo_rehearsal": {"generator_steps": 10}, "continual_backprop": {}}


def cartpoles(tasks: int, steps: int) -> dict[str, Any]:
    task = {"env": "CartPole-v1", "repeat": tasks, "low": 22, "max_episode_steps": 50}
    return {"sequence": {"tasks": [task], "steps_per_task": steps}, "agent": "ppo-classic", "methods": METHODS}


def pong(steps: int) -> dict[str, Any]:
    agent = {"preset": "dqn-atari-fast", "learning_starts": "1M", "net_arch": [16]}
    return {"sequence": {"tasks": ["pong"], "steps_per_task": steps}, "agent": agent, "checkpoint": {"every": 9000}}


CASES = {
    "PPO with three methods, 3 tasks × 2k steps": cartpoles(3, 2048),
    "the same, ten times as long": cartpoles(3, 20_480),
    "the same, ten times the tasks": cartpoles(30, 2048),
    "DQN on Pong, 2k steps": pong(2000),
    "the same, ten times as long, checkpointing its buffer": pong(20_000),
}


def measure(title: str) -> None:
    import clrl
    from clrl.config.resolve import resolve_config
    from clrl.runs.api import prepare

    logging.getLogger("clrl").setLevel(logging.ERROR)
    config = CASES[title] | {"evaluation": {"episodes": 1, "every": 0, "max_episode_steps": 50}, "threads": 1}
    with tempfile.TemporaryDirectory() as folder:
        clrl.train(config, folder, overrides=["evaluation.probe_states=50"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    stated = sum(prepare(resolve_config(config, ["evaluation.probe_states=50"])).memory().values())
    print(f"| {title} | {stated / 1e6:,.0f} | {peak / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    print("| Run | Stated by --dry-run, MB | Peak of the process, MB |\n|---|---|---|")
    for case in CASES:
        process = multiprocessing.get_context("fork").Process(target=measure, args=(case,))
        process.start()
        process.join()
