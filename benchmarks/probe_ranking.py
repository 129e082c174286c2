"""How well each probe of plasticity ranks runs by their real shortfall in return against a fresh agent.

clrl study benchmarks/probe_ranking.yaml
python benchmarks/probe_ranking.py studies/probe_ranking

A run's shortfall is the mean, over the second half of its visits, of a fresh agent's score less its own. A probe is
averaged over its layers and over the boundaries just before those visits, so it never sees the visit that it predicts.
"""

import sys

import numpy as np
import pandas as pd
from markdown_table import header, row
from scipy import stats

import clrl


def run_figures(path: str) -> pd.DataFrame:
    """A row for each variant and seed: the shortfall, and each probe."""
    study, rows = clrl.load_study(path), {}
    runs = [clrl.load_run(folder) for folder in sorted((study.runs["path"][0]).parent.glob("scratch*"))]
    fresh = {_key(run, 0): run.results["scores"][-1][0] for run in runs}
    for variant, seed, folder in study.runs[["variant", "seed", "path"]].itertuples(index=False):
        run = clrl.load_run(folder)
        visits = range(len(run.results["order"]) // 2, len(run.results["order"]))
        shortfall = np.mean([fresh[_key(run, visit)] - run.results["scores"][visit + 1][visit] for visit in visits])
        before = run.scalars[run.scalars["step"].isin([run.results["boundaries"][visit - 1] for visit in visits])]
        probes = before["tag"].str.extract(r"^plasticity_loss/([^/]+)", expand=False)
        rows[variant, seed] = {"shortfall": shortfall, **before.groupby(probes)["value"].mean()}
    return pd.DataFrame.from_dict(rows, orient="index")


def _key(run: clrl.Run, task: int) -> tuple[object, ...]:
    return run.config["agent"]["learning_rate"], run.config["seed"], run.results["tasks"][task]


if __name__ == "__main__":
    figures = run_figures(sys.argv[1])
    print(header(["Variant", *figures]))
    for variant, means in figures.groupby(level=0, sort=False).mean().iterrows():
        print(row([variant, *(f"{mean:.2f}" for mean in means)]))
    print(f"\nOver {len(figures)} runs:\n\n{header(['Probe', 'Spearman', '95% interval'])}")
    for probe in figures.columns.drop("shortfall"):
        pair = figures[probe].to_numpy(), figures["shortfall"].to_numpy()
        rho = lambda *pair: stats.spearmanr(*pair).statistic  # noqa: E731
        low, high = stats.bootstrap(
            pair, rho, paired=True, method="percentile", n_resamples=999, rng=0
        ).confidence_interval
        print(row([f"`{probe}`", f"{rho(*pair):.2f}", f"{low:.2f} to {high:.2f}"]))
