"""Times clrl and stable-baselines3 in turn, on one core and on two, and prints two Markdown tables.

python benchmarks/against_sb3.py [--pairs 5] [--cores 2] [--rejax PYTHON] [WORKLOAD ...]

Each timing is a process of its own, pinned to its cores. Run it on an idle Linux machine. `cartpole-lstm` needs
sb3-contrib.
"""

import argparse
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from markdown_table import header, row
from timing import Timing, measure, time_clrl, time_sb3
from workloads import FAST_ATARI, WORKLOADS, Workload

RATES = (
    *("Workload", "Cores", "clrl, steps/s", "SB3 (vector env, threads)", "Ratio (range)", "Rejax", "Ratio (range)"),
    *("Second core (range)", "Floor (reached)", "Peak MB, clrl / SB3"),
)
PROFILE = ("Workload", "Cores", "Envs", "Their floor", "Acting", "Learning", "The floor of those two")


def _floor(workload: Workload) -> tuple[float, float]:
    # Imported here, so that clrl's modules do not count towards SB3's memory.
    from floor import floor_seconds

    return floor_seconds(workload)


def _rejax(python: str, name: str) -> Timing:
    printed = subprocess.check_output([python, Path(__file__).with_name("rejax_rate.py"), name], text=True)
    return Timing(float(printed), megabytes=0)


def best_sb3_setup(workload: Workload, cores: int) -> tuple[int, bool]:
    """Its number of threads, and whether its envs are subprocesses."""
    # On one core, subprocesses and a second thread can only cost time.
    if cores == 1:
        return 1, False
    threads = (cores,) if workload.is_atari else (cores, 1)
    setups = [(count, subprocesses) for count in threads for subprocesses in (False, True)]
    rates = {setup: [measure(cores, time_sb3, workload, *setup).rate] for setup in setups}
    # A second thread hardly changes a small network's speed, so one noisy trial would often choose wrongly.
    if not workload.is_atari:
        finalists = sorted(setups, key=rates.__getitem__)[-2:]
        rates = {setup: rates[setup] for setup in finalists}
        for setup in finalists * 2:
            rates[setup].append(measure(cores, time_sb3, workload, *setup).rate)
    return max(rates, key=lambda setup: median(rates[setup]))


def _ratio(above: Sequence[Timing], below: Sequence[Timing]) -> str:
    ratios = [one.rate / other.rate for one, other in zip(above, below, strict=True)]
    return f"**{median(ratios):.2f}×** ({min(ratios):.2f}–{max(ratios):.2f})"


def _rate(timings: Sequence[Timing]) -> str:
    return f"{median(timing.rate for timing in timings):,.0f}"


def _peer(timings: Sequence[Timing], threads: int, subprocesses: bool) -> str:
    return f"{_rate(timings)} ({'Subproc' if subprocesses else 'Dummy'}, {threads})"


def compare(name: str, pairs: int, counts: range, rejax_python: str | None) -> tuple[list[str], list[str]]:
    """The workload's rows of both tables."""
    workload = WORKLOADS[name]
    setups = {} if workload is FAST_ATARI else {cores: best_sb3_setup(workload, cores) for cores in counts}
    ours: dict[int, list[Timing]] = {cores: [] for cores in counts}
    theirs: dict[int, list[Timing]] = {cores: [] for cores in counts}
    rejax: dict[int, list[Timing]] = {cores: [] for cores in counts}
    floors = []
    for _ in range(pairs):
        # The machine's speed drifts, so the two timings of every ratio are neighbours.
        theirs[1] += [measure(1, time_sb3, workload, *setups[1])] if setups else []
        for cores in counts:
            ours[cores].append(measure(cores, time_clrl, workload, cores))
        if setups and 2 in counts:
            theirs[2].append(measure(2, time_sb3, workload, *setups[2]))
        for cores in counts if rejax_python and name == "cartpole-compiled" else ():
            rejax[cores].append(measure(cores, _rejax, rejax_python, name))
        floors.append(measure(1, _floor, workload))
    simulator, arithmetic = map(median, zip(*floors, strict=True))
    rates, profile = [], []
    for cores in counts:
        rate, floor = median(timing.rate for timing in ours[cores]), cores / (simulator + arithmetic)
        cells = (
            f"{rate:,.0f}",
            *((_peer(theirs[cores], *setups[cores]), _ratio(ours[cores], theirs[cores])) if setups else ("", "")),
            *((_rate(rejax[cores]), _ratio(ours[cores], rejax[cores])) if rejax[cores] else ("", "")),
            _ratio(ours[cores], ours[1]) if cores > 1 else "",
            f"{floor:,.0f} ({rate / floor:.0%})",
            " / ".join(f"{max(t.megabytes for t in side[cores]):,.0f}" for side in (ours, theirs) if side[cores]),
        )
        rates.append(row((workload.title, cores, *cells)))
        envs, acting, learning = (median(t.seconds[part] for t in ours[cores]) for part in ours[cores][0].seconds)
        seconds = (envs, simulator / cores, acting, learning, arithmetic / cores)
        profile.append(row((workload.title, cores, *(f"{1e6 * part:,.0f}" for part in seconds))))
    return rates, profile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--cores", type=int, choices=(1, 2), default=2, help="the most that are tried")
    parser.add_argument("--rejax", metavar="PYTHON", help="of an environment with rejax, for cartpole-compiled")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]!r}")
    if options.pairs < 1 or len(os.sched_getaffinity(0)) < options.cores:
        parser.error("it needs that many cores and at least one pair")
    print(header(RATES))
    profile = []
    for name in options.workloads:
        rates, parts = compare(name, options.pairs, range(1, options.cores + 1), options.rejax)
        print(*rates, sep="\n", flush=True)
        profile += parts
    print("\nMicroseconds of one clrl step:\n", header(PROFILE), *profile, sep="\n")


if __name__ == "__main__":
    main()
