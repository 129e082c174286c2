"""Plays every task of each finished run blind, with its final network.

python benchmarks/blind.py STUDY_FOLDER [--episodes 10] > blind.csv
"""

import argparse

import pandas as pd

import clrl

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    rows = (
        {"variant": run.variant, "seed": run.seed, "task": task}
        | {key: played[key] for key in ("sighted_return", "return", "standard_error", "score")}
        for run in clrl.load_study(arguments.study).runs.query("status == 'complete' and steps > 0").itertuples()
        for task, played in clrl.evaluate(run.path, episodes=arguments.episodes, blind=True)["tasks"].items()
    )
    print(pd.DataFrame(rows).to_csv(index=False, float_format="%.6g"), end="")
