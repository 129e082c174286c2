"""Time `clrl report` on a synthetic study: python benchmarks/report_speed.py [--tasks 20]"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.studies.synthetic import write_study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tasks", type=int, default=3)
    given = parser.parse_args()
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
