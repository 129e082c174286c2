"""Times `clrl train` on a workload from start to end, on one core: with an empty compiler cache, then a filled one.

python benchmarks/whole_command.py [WORKLOAD] [--steps 1000000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from markdown_table import header, row
from workloads import WORKLOADS, clrl_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="cartpole", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    print(header(("Cache", "Whole command, s", "Training", "Compiling")))
    with tempfile.TemporaryDirectory() as folder:
        config, workload = Path(folder, "config.yaml"), WORKLOADS[options.workload]
        config.write_text(json.dumps(clrl_config(replace(workload, warm_up=-1, steps=options.steps), 1)))
        # Torch keeps compiled headers in the temporary folder, whatever its cache's.
        variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache", "TMPDIR": folder}
        for cache in ("cold", "warm"):
            command, started = [sys.executable, "-m", "clrl", "train", config, "--out", cache], time.perf_counter()
            subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
            whole, results = time.perf_counter() - started, json.loads(Path(folder, cache, "results.json").read_text())
            seconds = (whole, results["train_seconds"], results.get("compile_seconds", 0))
            print(row((cache, *(f"{each:.0f}" for each in seconds))), flush=True)


if __name__ == "__main__":
    main()
