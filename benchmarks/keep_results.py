"""Copies what docs/results.md shows of a study: its figures, and the small tables that they are drawn from.

python benchmarks/keep_results.py STUDY_FOLDER FIGURE ...
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd

import clrl
from clrl.analysis.curves import read_training

RESULTS = Path(__file__).parents[1] / "docs" / "results"
METRICS = (
    *("final_score", "clipped_final_score", "learned_score", "forgetting", "scratch_difference"),
    *("dormant_units", "stable_rank", "weight_magnitude", "parameters", "stored_bytes"),
)
STEPS_IN_A_BIN = 50_000


def training_curves(study: clrl.Study) -> pd.DataFrame:
    """Each run's training return and probes, as means over the bin that ends at `step`."""
    curves = [
        pd.DataFrame({"variant": run.variant, "seed": run.seed, "step": curve.steps, name: curve.values})
        for run in study.runs.query("steps > 0").itertuples()
        for name, curve in read_training(clrl.load_run(run.path)).items()
    ]
    table = pd.concat(curves)
    table["step"] = -(-table["step"] // STEPS_IN_A_BIN) * STEPS_IN_A_BIN
    return table.groupby(["variant", "seed", "step"], sort=False).mean().sort_index().reset_index()


def tables(study: clrl.Study) -> dict[str, pd.DataFrame]:
    episodes = study.evaluations.groupby(["variant", "seed", "step", "task"], sort=False)
    return {
        "metrics": study.metrics.filter(["variant", "seed", "scale", *METRICS]).dropna(axis=1, how="all"),
        "evaluations": episodes[["return", "score"]].mean().reset_index(),
        "training": training_curves(study),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("figures", nargs="*", help="names from the report's figures/, such as curves")
    options = parser.parse_args()
    out = RESULTS / options.study.resolve().name
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables(clrl.load_study(options.study)).items():
        if len(table):
            table.to_csv(out / f"{name}.csv", index=False, float_format="%.7g")
    for name in options.figures:
        shutil.copyfile(options.study / "report" / "figures" / f"{name}.png", out / f"{name}.png")


if __name__ == "__main__":
    main()
