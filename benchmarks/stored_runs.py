"""What the scripts that examine a finished study's networks share."""

import argparse
import multiprocessing
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd

import clrl
from clrl.analysis.rewinding import StoredRun
from clrl.common.cores import available_cores
from clrl.runs.machine import claim_machine

Row = dict[str, object]
Measure = Callable[[StoredRun], Iterable[Row]]


def _table(measure: Measure, path: str) -> pd.DataFrame:
    with claim_machine():
        return pd.DataFrame(measure(StoredRun(Path(path))))


def print_for_study(measure: Measure, description: str | None, methods: set[str]) -> None:
    """Prints CSV rows for each complete run with just `methods`, of the study on the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", type=Path)
    runs = clrl.load_study(parser.parse_args().study).runs.query("steps > 0 and status == 'complete'")
    runs = runs.loc[[set(clrl.load_run(path).config["methods"]) == methods for path in runs["path"]]]
    if runs.empty:
        parser.error(f"the study has no complete run with methods {sorted(methods)}")
    with multiprocessing.get_context("spawn").Pool(min(available_cores(), len(runs))) as pool:
        measured = pool.map(partial(_table, measure), runs["path"], chunksize=1)
    table = pd.concat(measured, keys=pd.MultiIndex.from_frame(runs[["variant", "seed"]])).droplevel(-1)
    print(table.to_csv(float_format="%.4g"), end="")
