"""Time `clrl report` on a synthetic study, or measure how often its intervals hold the truth."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from clrl.analysis.statistics import estimate
from tests.studies.synthetic import write_study


def coverage(studies: int = 2000) -> None:
    rng = np.random.default_rng(0)
    cases = {
        "Normal, mean": ("mean", 0, rng.standard_normal),
        "Normal, interquartile mean": ("iqm", 0, rng.standard_normal),
        "Exponential, mean": ("mean", 1, rng.standard_exponential),
        "One seed in five fails, mean": (
            "mean",
            0.8,
            lambda size: (rng.random(size) < 0.8) + rng.normal(0, 0.02, size),
        ),
    }
    print("| Scores | 3 seeds | 5 seeds | 10 seeds |\n|---|---|---|---|")
    for name, (statistic, truth, draw) in cases.items():
        found = [[estimate(draw(seeds), statistic) for _ in range(studies)] for seeds in (3, 5, 10)]
        shares = [np.mean([each.low <= truth <= each.high for each in estimates]) for estimates in found]
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tasks", type=int, default=3)
    parser.add_argument("--coverage", action="store_true")
    given = parser.parse_args()
    if given.coverage:
        coverage()
        return
    names = [f"variant-{number}" for number in range(given.variants)]
    tasks = [f"task-{number}" for number in range(given.tasks)]
    with tempfile.TemporaryDirectory() as folder:
        # The longest runs log 2,000 points a curve.
        study = write_study(Path(folder, "study"), names, tasks, range(given.seeds), friction=True, points=2000)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "clrl", "report", str(study)], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
    runs, references = given.variants * given.seeds, given.tasks * given.seeds
    print(f"{runs} runs of {given.tasks} tasks, and {references} from-scratch runs: {seconds:.1f} s")


if __name__ == "__main__":
    main()
