"""The most that a second core can give: bare work in two processes that share nothing, against one.

python benchmarks/second_core.py
"""

import multiprocessing
import os
import time
from multiprocessing.connection import Connection

import numpy as np
import torch
from floor import simulator_step
from workloads import WORKLOADS, clrl_config

from clrl.config.resolve import resolve_config
from clrl.runs.experiment import Experiment

KINDS = ("ant", "atari-ppo", "matrix product")
WINDOW_SECONDS = 0.25
ROUNDS = 20


def _serve(core: int, pipe: Connection) -> None:
    """Answers each kind of work with its rate over one window."""
    os.sched_setaffinity(0, {core})
    torch.set_num_threads(1)
    matrix = torch.randn(256, 256)
    work = {KINDS[-1]: lambda: matrix @ matrix}
    for name in KINDS[:-1]:
        work[name] = simulator_step(WORKLOADS[name], Experiment(resolve_config(clrl_config(WORKLOADS[name], 1))))
    for kind in iter(pipe.recv, None):
        step, count, started = work[kind], 0, time.perf_counter()
        while (passed := time.perf_counter() - started) < WINDOW_SECONDS:
            step()
            count += 1
        pipe.send(count / passed)


def _rate(kind: str, pipes: list[Connection]) -> float:
    for pipe in pipes:
        pipe.send(kind)
    return sum(pipe.recv() for pipe in pipes)


def main() -> None:
    context, pipes = multiprocessing.get_context("spawn"), []
    for core in sorted(os.sched_getaffinity(0))[:2]:
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=(core, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    _rate(KINDS[0], pipes)
    rates = np.array([[(_rate(kind, pipes[:1]), _rate(kind, pipes)) for kind in KINDS] for _ in range(ROUNDS)])
    for pipe in pipes:
        pipe.send(None)
    for kind, (alone, together) in zip(KINDS, rates.transpose(1, 2, 0), strict=True):
        gains = together / alone
        print(
            f"{kind}: {np.median(gains):.2f}× ({gains.min():.2f}–{gains.max():.2f}); "
            f"one core alone varies by {alone.max() / alone.min():.2f}×"
        )


if __name__ == "__main__":
    main()
