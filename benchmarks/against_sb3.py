"""Times clrl and stable-baselines3 in turn, on one core and on two, and prints a Markdown table.

python benchmarks/against_sb3.py [--pairs 3] [WORKLOAD ...]

Each timing is a process of its own, pinned to its cores. Run it on an idle Linux machine.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import psutil
from workloads import WORKLOADS, Workload, time_clrl, time_sb3


def _pinned(cores: int, pipe: Connection, function: Callable[..., float], arguments: tuple[Any, ...]) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    logging.getLogger("clrl").setLevel(logging.ERROR)
    pipe.send(function(*arguments))


def measure(cores: int, function: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    """The function's result, and the peak memory of its process tree in MB, with shared pages counted once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_pinned, args=(cores, theirs, function, arguments))
    process.start()
    theirs.close()
    root, peak = psutil.Process(process.pid), 0
    while not ours.poll():
        with contextlib.suppress(psutil.Error):
            own = sum(child.memory_full_info().uss for child in root.children(recursive=True))
            peak = max(peak, root.memory_info().rss + own)
        time.sleep(1)
    result = ours.recv()
    process.join()
    return result, peak / 1e6


def _floor(workload: Workload) -> float:
    from floor import floor_rate

    return floor_rate(workload)


def compare(workload: Workload, cores: int, pairs: int, floor: float) -> str:
    # On one core, subprocesses and a second thread can only cost time.
    setups = [(1, False)] if cores == 1 else [(cores, False), (cores, True), (1, False), (1, True)]
    if workload.is_atari:
        setups = setups[:2]
    trials = {setup: measure(cores, time_sb3, workload, *setup) for setup in setups}
    threads, subprocesses = best = max(trials, key=trials.__getitem__)
    ours, theirs = [measure(cores, time_clrl, workload, cores)], [trials[best]]
    for _ in range(pairs - 1):
        theirs.append(measure(cores, time_sb3, workload, *best))
        ours.append(measure(cores, time_clrl, workload, cores))
    ratios = [mine[0] / other[0] for mine, other in zip(ours, theirs, strict=True)]
    rate, sb3_rate = (statistics.median(each[0] for each in side) for side in (ours, theirs))
    cells = (
        workload.title,
        cores,
        f"{rate:,.0f}",
        f"{sb3_rate:,.0f} ({'Subproc' if subprocesses else 'Dummy'}, {threads})",
        f"**{statistics.median(ratios):.2f}×** ({min(ratios):.2f}–{max(ratios):.2f})",
        f"{cores * floor:,.0f} ({rate / (cores * floor):.0%})",
        " / ".join(f"{max(each[1] for each in side):,.0f}" for side in (ours, theirs)),
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    print(
        "| Workload | Cores | clrl, steps/s | SB3 (vector env, threads) | Ratio (range) | Floor (reached) "
        "| Peak MB, clrl / SB3 |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in options.workloads:
        floor, _ = measure(1, _floor, WORKLOADS[name])
        for cores in (1, 2):
            print(compare(WORKLOADS[name], cores, options.pairs, floor), flush=True)


if __name__ == "__main__":
    main()
