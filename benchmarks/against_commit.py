"""Times this checkout and an earlier commit in turn, through the command line, on one core. It prints a table.

python benchmarks/against_commit.py COMMIT [--pairs 3] [WORKLOAD ...]

The commit must run on the packages that are installed. Run it on an idle Linux machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from markdown_table import header, row
from workloads import WORKLOADS, clrl_config

ROOT = Path(__file__).parents[1]
STEPS = {"cartpole": 20_480, "ant": 16_384, "atari-fast": 6144}


def rate(checkout: Path, name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps(clrl_config(replace(WORKLOADS[name], warm_up=-1, steps=STEPS[name]), 1)))
        command = [sys.executable, "-m", "clrl", "train", config, "--out", Path(folder, "run")]
        subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        return STEPS[name] / json.loads(Path(folder, "run/results.json").read_text())["train_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("workloads", nargs="*", default=list(STEPS), help=f"any of {', '.join(STEPS)}")
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_intermixed_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", options.commit, "clrl", "envs", "agents"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=earlier, check=True)
        print(header(("Workload", "Now, steps/s", "Then", "Ratio (range)")))
        for name in options.workloads:
            pairs = [(rate(ROOT, name), rate(Path(earlier), name)) for _ in range(options.pairs)]
            rates, ratios = (f"{median(side):,.0f}" for side in zip(*pairs, strict=True)), [a / b for a, b in pairs]
            spread = f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
            print(row((WORKLOADS[name].title, *rates, spread)), flush=True)


if __name__ == "__main__":
    main()
