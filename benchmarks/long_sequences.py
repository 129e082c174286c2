"""The CPU time and the disk of a run and its report, with 100 tiny tasks and with 1,000.

Each length has eleven full evaluations. Imports and caches are paid for by a short run beforehand, since they would
flatter the ratio.

python benchmarks/long_sequences.py [KEY=VALUE ...]
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

from markdown_table import header, row

import clrl


def config(tasks: int) -> dict[str, object]:
    task = {"env": "CartPole-v1", "max_episode_steps": 10, "low": 0, "high": 10, "view": "permutation", "repeat": tasks}
    return {
        "sequence": {"steps_per_task": 32, "tasks": [task]},
        "agent": {"preset": "ppo-classic", "n_envs": 2, "n_steps": 16, "batch_size": 32, "n_epochs": 1},
        "evaluation": {"tasks": "current", "full_every": tasks // 10, "episodes": 1, "probe_states": 8},
        "threads": 1,
    }


def costs(tasks: int, overrides: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        run = clrl.train(config(tasks), Path(folder, "run"), overrides=overrides)
        trained = time.process_time()
        clrl.report([run.path])
        reported = time.process_time()
        size = sum(path.stat().st_size for path in run.path.rglob("*") if path.is_file())
    return [trained - started, reported - trained, reported - started, size / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    overrides = parser.parse_args().overrides
    logging.getLogger("clrl").setLevel(logging.ERROR)
    _, short, long = (costs(tasks, overrides) for tasks in (10, 100, 1000))
    ratios = [more / less for more, less in zip(long, short, strict=True)]
    print(header(["Tasks", "Run, CPU s", "Report, CPU s", "Both, CPU s", "Disk, MB"]))
    for name, values in (("100", short), ("1,000", long), ("Ratio", ratios)):
        print(row([name, *(f"{value:.1f}" for value in values)]))


if __name__ == "__main__":
    main()
