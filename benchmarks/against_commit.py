"""Times this checkout and an earlier commit in turn, and prints a table.

python benchmarks/against_commit.py COMMIT [--pairs 3] [--cores 1] [NAME ...]

A name is a workload, whose steady rate is timed, or a shipped experiment with any overrides, such as
"atari-quick sequence.steps_per_task=8k", whose whole command is. The commit must run on the packages that are
installed. Run it on an idle Linux machine.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from markdown_table import header, row
from timing import measure
from workloads import FAST_ATARI, WORKLOADS, clrl_config

ROOT = Path(__file__).parents[1]
WITH_METHODS = "atari-methods"
# Defaults differ between versions, so whatever bears on the work is stated.
REHEARSAL = {"generator": "tiles", "relabel": False, "pool_size": 4096, "batch_size": 32, "strength": 1}
CORE_METHODS = {"ewc": {"strength": 1}, "pseudo_rehearsal": REHEARSAL, "continual_backprop": {}}


def _workload(name: str, cores: int) -> tuple[dict[str, Any], int, int]:
    """The config, and the steps between which it is timed."""
    workload = FAST_ATARI if name == WITH_METHODS else WORKLOADS[name]
    config, start = clrl_config(workload, cores), workload.warm_up
    if name == WITH_METHODS:
        tasks = config["sequence"]["tasks"]
        tasks.insert(0, tasks[0] | {"env": "ALE/Breakout-v5", "steps": workload.warm_up})
        config["methods"], start = CORE_METHODS, 2 * start
    return config, start, start + workload.steps


def _step_seconds(checkout: Path, name: str, cores: int) -> float:
    # Presets in the working folder would win over the checkout's own.
    os.chdir(checkout)
    sys.path.insert(0, str(checkout))
    import clrl

    (config, start, stop), times = _workload(name, cores), dict[int, float]()
    with tempfile.TemporaryDirectory() as folder:
        clrl.train(config, folder, on_progress=lambda step, *_: times.setdefault(step, time.perf_counter()))
    return (times[stop] - times[start]) / (stop - start)


def _command_seconds(checkout: Path, name: str, cores: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command, started = [sys.executable, "-m", "clrl", "train", *name.split(), "--out", folder], time.perf_counter()
        subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        return time.perf_counter() - started


def _with_memory(timer: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    """The seconds, and the peak megabytes of the largest process."""
    seconds = timer(*arguments)
    peaks = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return seconds, max(peaks) * 1024 / 1e6


def compare(name: str, earlier: Path, pairs: int, cores: int) -> str:
    is_workload = name in (*WORKLOADS, WITH_METHODS)
    timer = _step_seconds if is_workload else _command_seconds
    found = np.array(
        [[measure(cores, _with_memory, timer, each, name, cores) for each in (ROOT, earlier)] for _ in range(pairs)]
    )
    (seconds, megabytes), ratios = np.median(found, 0).T, found[:, 1, 0] / found[:, 0, 0]
    shown = [f"{1 / side:,.0f} steps/s" if is_workload else f"{side:.1f} s" for side in seconds]
    speed_up = f"{np.median(ratios):.2f}× ({ratios.min():.2f}–{ratios.max():.2f})"
    return row((f"`{name}`", cores, *shown, speed_up, " / ".join(f"{side:,.0f}" for side in megabytes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*", default=["cartpole", "ant", WITH_METHODS, "quickstart"])
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--cores", type=int, choices=range(1, len(os.sched_getaffinity(0)) + 1), default=1)
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as earlier:
        folders = ("clrl", "envs", "agents", "configs")
        archive = subprocess.check_output(["git", "archive", options.commit, *folders], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=earlier, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", earlier], check=True)
        print(header(("Work", "Cores", "Now", "Then", "Speed-up (range)", "Peak MB, now / then")))
        for name in options.names:
            print(compare(name, Path(earlier), options.pairs, options.cores), flush=True)


if __name__ == "__main__":
    main()
