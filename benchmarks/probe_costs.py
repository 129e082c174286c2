"""The plasticity probes' share of a shipped experiment's CPU time.

python benchmarks/probe_costs.py [EXPERIMENT [KEY=VALUE ...]]

A few percent is less than two runs differ by, so the probes are timed inside one run, against the rest of it. They
are charged for the episodes that are played only to fill their sample of states. The run has a single process.
"""

import logging
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from markdown_table import header, row

import clrl
from clrl.evaluation import episodes, plasticity


def probe_costs(name: str, *overrides: str) -> list[str]:
    spent = Counter[str]()

    def timed(owner: Any, function: str, applies: Callable[..., bool] = lambda *_: True) -> Any:
        stock = getattr(owner, function)

        def call(*arguments: Any) -> Any:
            started, result = time.process_time(), stock(*arguments)
            spent[function] += applies(*arguments) * (time.process_time() - started)
            return result

        return patch.object(owner, function, call)

    def start(*_: object) -> None:
        spent["start"] = spent["start"] or time.process_time()

    with (
        tempfile.TemporaryDirectory() as folder,
        timed(plasticity, "measure"),
        timed(plasticity, "_fit_loss"),
        timed(episodes, "_play", lambda envs, policy, numbers, *_: numbers.start > 0),
        timed(episodes.StateSample, "add"),
    ):
        clrl.train(name, folder, overrides=["threads=1", *overrides], on_progress=start)
    probes = spent["measure"] + spent["_play"] + spent["add"]
    rest = time.process_time() - spent["start"] - probes
    return [name, f"{rest:.0f}", f"{probes:.2f}", f"{spent['_fit_loss']:.2f}", f"{probes / rest:.1%}"]


if __name__ == "__main__":
    logging.getLogger("clrl").setLevel(logging.WARNING)
    print(header(["Experiment", "The rest, CPU s", "Probes, CPU s", "Of which the fit", "Added"]))
    for arguments in [sys.argv[1:]] if sys.argv[1:] else [["atari-quick"], ["ant-quick"], ["lifelong"]]:
        print(row(probe_costs(*arguments)), flush=True)
