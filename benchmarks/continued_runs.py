"""Does a run that is continued with a third task keep as much as one that trains all three without a break?

python benchmarks/continued_runs.py [--seeds 0 1 2 3 4] > docs/results/continued-runs.csv

PPO trains on classic-mix, at half its usual budget.
"""

import argparse
import csv
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import clrl
from clrl.common.presets import expand

METHODS = ("ewc", "pseudo_rehearsal")
SEQUENCE = expand("envs", "classic-mix").data | {"steps_per_task": 25_000}


def runs_of(seed: int, folder: Path) -> Iterator[tuple[str, str, clrl.Run]]:
    def train(name: str, tasks: slice, methods: list[str], parent: clrl.Run | None = None) -> clrl.Run:
        config = {
            "sequence": SEQUENCE | {"tasks": SEQUENCE["tasks"][tasks]},
            "agent": "ppo-classic",
            "methods": methods,
            "evaluation": {"every": 0, "probe_states": 0},
            "continue_from": parent and parent.path,
            "seed": seed,
            "threads": 1,
        }
        return clrl.train(config, folder / name)

    first_two, third = slice(2), slice(2, 3)
    for method in METHODS:
        yield method, "unbroken", train(f"{method}-unbroken", slice(3), [method])
        yield method, "continued", train(f"{method}-continued", third, [method], train(method, first_two, [method]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    logging.getLogger("clrl").setLevel(logging.ERROR)
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(("method", "run", "seed", "first_two_before_third", "first_two_at_end", "third_at_end"))
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as folder:
            for method, kind, run in runs_of(seed, Path(folder)):
                before, end = run.record.scores()[-2:]
                table.writerow((method, kind, seed, *(f"{x:.4f}" for x in (before[:2].mean(), end[:2].mean(), end[2]))))
                sys.stdout.flush()
