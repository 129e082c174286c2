"""Cells of the `split-mnist` study beside the published ones (van de Ven, Tuytelaars and Tolias 2022).

python benchmarks/split_mnist.py --seeds 1 task-ewc class-icarl

It trains the named cells, or all of them, and prints their test accuracies in percent. Finished runs are reused.
"""

import argparse

from markdown_table import header, row

import clrl
from clrl.studies.executors.local import LocalExecutor
from clrl.studies.runner import check_plan, plan_study, run_study

SCENARIOS = ("task", "domain", "class")
PUBLISHED = {
    "none": (84.32, 60.13, 19.89),
    "joint": (99.67, 98.59, 98.17),
    "separate": (99.57, None, None),
    "xdg": (99.10, None, None),
    "ewc": (99.06, 63.03, 20.64),
    "si": (99.20, 66.94, 21.20),
    "lwf": (99.60, 71.18, 21.89),
    "fromp": (99.12, 84.86, 77.38),
    "generative-replay": (99.50, 95.57, 90.35),
    "brain-inspired-replay": (99.61, 97.26, 94.41),
    "experience-replay": (98.98, 93.75, 88.79),
    "agem": (98.54, 87.67, 65.10),
    "icarl": (None, None, 92.5),
}
CELLS = {
    f"{scenario}-{method}": accuracy
    for method, accuracies in PUBLISHED.items()
    for scenario, accuracy in zip(SCENARIOS, accuracies, strict=True)
    if accuracy is not None
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", metavar="CELL")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", default="studies/split-mnist")
    arguments = parser.parse_args()
    if unknown := set(arguments.cells) - set(CELLS):
        parser.error(f"no such cell: {', '.join(sorted(unknown))}. Choose from: {', '.join(CELLS)}")
    dropped = [f"variants.{cell}=false" for cell in CELLS if arguments.cells and cell not in arguments.cells]
    plan = plan_study("split-mnist", arguments.out, [f"seeds={arguments.seeds}", *dropped])
    if failures := run_study(plan, LocalExecutor(arguments.workers, check_plan(plan, runs_here=True))):
        raise SystemExit(f"These runs failed: {', '.join(failures)}")
    print(header(["Cell", "clrl", "Seeds", "Published", "Difference"]))
    for cell, scores in clrl.load_study(arguments.out).metrics.groupby("variant", sort=False)["final_score"]:
        ours = 100 * scores.mean()
        print(row([f"`{cell}`", f"{ours:.2f}", len(scores), f"{CELLS[cell]:.2f}", f"{ours - CELLS[cell]:+.2f}"]))


if __name__ == "__main__":
    main()
