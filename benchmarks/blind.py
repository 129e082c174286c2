"""Plays every task of each finished run blind, with its final network, and adds the scores to a table.

python benchmarks/blind.py STUDY_FOLDER TABLE.csv [--episodes 10]

Runs that the table already has are left out, since those from an archive have no weights. A run is known by its
folder's name, which changes with its settings.
"""

import argparse
from pathlib import Path

import pandas as pd

import clrl

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("table", type=Path)
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    rows = pd.read_csv(arguments.table).to_dict("records") if arguments.table.exists() else []
    known = {each["run"] for each in rows}
    for run in clrl.load_study(arguments.study).runs.query("status == 'complete' and steps > 0").itertuples():
        if (name := Path(run.path).name) in known:
            continue
        rows += [
            {"run": name, "task": task}
            | {key: played[key] for key in ("sighted_return", "return", "standard_error", "score")}
            for task, played in clrl.evaluate(run.path, episodes=arguments.episodes, blind=True)["tasks"].items()
        ]
        pd.DataFrame(rows).to_csv(arguments.table, index=False, float_format="%.6g")
