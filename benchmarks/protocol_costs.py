"""Trains each published protocol briefly, on every one of its tasks, and scales the time up to its full length.

python benchmarks/protocol_costs.py [CONFIG ...]
"""

import itertools
import logging
import sys
import tempfile
import time
from statistics import median

from markdown_table import header, row

import clrl
from clrl.config.resolve import resolve_config
from clrl.tasks.sequence import Sequence

# The generator and the transfer of `repr` run this share of their steps.
REPR_SHARE = 1 / 5000
SHORT = ["sequence.cycles=1", "evaluation={episodes: 1, every: 0, max_episode_steps: 5, probe_states: 0}"]
SHORT_DQN = ["agent.learning_starts=32", "agent.buffer_size=2k"]
PROTOCOLS = {
    "ant-friction": ["sequence.steps_per_task=2048"],
    "atari-cora": ["sequence.steps_per_task=1024"],
    "atari-ewc": [*SHORT_DQN, "sequence.steps_per_task=128", "methods.ewc={min_steps: 0, states: 8}"],
    "atari-repr": [*SHORT_DQN, "sequence.steps_per_task=256", "methods.repr.generator_states=256"],
    "continual-world": [
        "sequence.steps_per_task=150",
        "agent.learning_starts=50",
        "evaluation.tasks=current",
        "threads=1",
    ],
}
# It needs an extra, so it is timed only when it is named.
OPTIONAL = "continual-world"


def cost(name: str) -> str:
    full = resolve_config(name)
    sequence, overrides = Sequence(full.sequence, full.seed), [*SHORT, *PROTOCOLS[name]]
    if rehearses := "repr" in full.methods:
        settings = full.to_dict()["methods"]["repr"]
        for key in ("generator_steps", "transfer_steps"):
            overrides.append(f"methods.repr.{key}={round(settings[key] * REPR_SHARE)}")
    # On one core, CPU time is the cost, whatever else the machine does.
    marks, clock = [], time.process_time if "threads=1" in overrides else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        clrl.train(name, folder, overrides=overrides, on_progress=lambda *mark: marks.append((clock(), *mark)))
    rounds, boundaries = [], 0.0
    for (started, step, _, activity), (ended, next_step, *_) in itertools.pairwise(marks):
        if next_step > step:
            rounds.append((ended - started) / (next_step - step))
        elif activity == "consolidating" and rehearses:
            boundaries += (ended - started) / REPR_SHARE
    # The median leaves out the rounds before DQN starts to learn.
    seconds = median(rounds)
    evaluations = 1 + sequence.total_steps // full.evaluation.every
    cells = (
        f"`{name}`",
        f"{sequence.total_steps / 1e6:,.0f}M",
        f"{1 / seconds:,.0f}",
        f"{(sequence.total_steps * seconds + boundaries) / 3600:,.0f}",
        f"{evaluations * len(sequence.tasks) * full.evaluation.episodes:,}",
    )
    return row(cells)


if __name__ == "__main__":
    logging.getLogger("clrl").setLevel(logging.ERROR)
    print(header(("Config", "Steps", "Steps/s", "Hours of training", "Evaluation episodes")))
    for protocol in sys.argv[1:] or [name for name in PROTOCOLS if name != OPTIONAL]:
        print(cost(protocol), flush=True)
