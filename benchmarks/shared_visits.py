"""The processor time of a shortened `compare` study with and without shared_visits, and whether its weights agree.

python benchmarks/shared_visits.py [--seeds 1]

The runs are done one after another in this process, so the figures hold on a machine that is also doing other work.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Sequence

import clrl
from clrl.runs.signals import StopRequest
from clrl.studies.executors import Outcomes
from clrl.studies.jobs import Job, run_job
from clrl.studies.runner import plan_study, run_study

SHORTENED = {"sequence.steps_per_task": 25_000, "references": []}


def in_this_process(jobs: Sequence[Job], stop: StopRequest) -> Outcomes:
    return ((job, run_job(job)) for job in jobs)


def measure(seeds: int, shared_visits: int) -> tuple[float, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        plan = plan_study("compare", folder, SHORTENED | {"seeds": seeds, "shared_visits": shared_visits})
        started = time.process_time()
        if failures := run_study(plan, in_this_process):
            raise SystemExit(str(failures))
        seconds = time.process_time() - started
        return seconds, [clrl.load_run(job.path).results["weights_sha256"] for job in plan.reporting_jobs()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    seeds = parser.parse_args().seeds
    logging.getLogger("clrl").setLevel(logging.ERROR)
    # The branched study goes first, so it is the one that pays for whatever is loaded on first use.
    (branched, ours), (unbranched, theirs) = measure(seeds, 1), measure(seeds, 0)
    same = sum(one == other for one, other in zip(ours, theirs, strict=True))
    print(f"unbranched {unbranched:.0f} s, branched {branched:.0f} s; the same weights in {same} of {len(ours)} runs")
