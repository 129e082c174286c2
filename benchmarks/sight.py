"""How much of each run's first game needs sight, and how many of its units are dormant by then.

python benchmarks/sight.py STUDY_FOLDER [VARIANT ...] > sight.csv
"""

import argparse

import pandas as pd

import clrl

DORMANT = "plasticity/dormant/"


def first_game(run: clrl.Run) -> dict[str, object]:
    results, scalars = run.record, run.scalars
    game, steps = results.tasks[0], results.boundaries[0]
    played = clrl.evaluate(run.path, boundary=1, tasks=game, blind=True)["tasks"][game]
    dormant = scalars[scalars["tag"].str.startswith(DORMANT) & scalars["step"].between(1, steps)]
    return {
        "game": game,
        "steps": steps,
        "random": results.low[0],
        "recorded": results.row(1)[0],
        "replayed": played["sighted_return"],
        "blind": played["return"],
        "most_dormant": dormant["value"].max(),
        "most_dormant_at_end": dormant[dormant["step"] == dormant["step"].max()]["value"].max(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("variants", nargs="*")
    arguments = parser.parse_args()
    rows = (
        {"variant": run.variant, "seed": run.seed} | first_game(clrl.load_run(run.path))
        for run in clrl.load_study(arguments.study).runs.query("status == 'complete'").itertuples()
        if run.variant in (arguments.variants or [run.variant])
    )
    print(pd.DataFrame(rows).to_csv(index=False, float_format="%.6g"), end="")
