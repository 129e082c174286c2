"""Kills a run with SIGKILL at random moments, and checks that each one recovers exactly.

python benchmarks/random_kills.py [--kills 50]

The run checkpoints so often that many kills land in the middle of a save.
"""

import argparse
import logging
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

import clrl

CONFIG = {
    "sequence": {"preset": "classic-mix", "steps_per_task": 200, "task_defaults": {"max_episode_steps": 20}},
    "agent": {"preset": "dqn-classic", "n_envs": 8, "learning_starts": 32, "batch_size": 16, "net_arch": [16, 16]},
    "methods": {
        "ewc": {"states": 32},
        "pseudo_rehearsal": {"generator_steps": 5, "pool_size": 64},
        "continual_backprop": {"replacement_rate": 0.02, "maturity": 2},
    },
    "evaluation": {"episodes": 2, "probe_states": 20},
    "checkpoint": {"every": 16},
    "log_every": 16,
    "threads": 1,
}


def outcome(folder: Path) -> tuple[object, ...]:
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    results = {key: value for key, value in clrl.load_run(folder).results.items() if key != "train_seconds"}
    files = sorted(folder.glob("events.*"))
    events = [(event.step, event.summary) for file in files for event in LegacyEventFileLoader(str(file)).Load()]
    points = [(step, value.tag, value.simple_value) for step, summary in events for value in summary.value]
    return results, points, *((folder / name).read_bytes() for name in ("evaluations.csv", "scalars.csv"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills
    logging.getLogger("clrl").setLevel(logging.ERROR)
    rng, recovered, mid_save, done = np.random.default_rng(0), 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        # The first run pays for the imports, which the forked ones inherit.
        expected = outcome(clrl.train(CONFIG, Path(scratch, "unbroken")).path)
        started = time.monotonic()
        clrl.train(CONFIG, Path(scratch, "timed"))
        duration = time.monotonic() - started
        while done < kills:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            process = multiprocessing.get_context("fork").Process(target=clrl.train, args=(CONFIG, folder))
            process.start()
            process.join(rng.uniform(0, duration))
            if process.exitcode is not None:
                continue
            process.kill()
            process.join()
            done += 1
            mid_save += any(folder.rglob("*.partial"))
            run = clrl.resume(folder) if (folder / "config.yaml").exists() else clrl.train(CONFIG, folder)
            recovered += outcome(run.path) == expected
    print(f"{recovered} of {kills} killed runs recovered exactly; {mid_save} were killed in the middle of a save")
    raise SystemExit(recovered != kills)


if __name__ == "__main__":
    main()
