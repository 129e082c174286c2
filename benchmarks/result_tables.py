"""Rewrites the tables of docs/results.md from the archives in experiments/, and the images of the studies named.

python benchmarks/result_tables.py [STUDY ...]

A table follows a comment that names its kind and its studies, such as `<!-- returns: demo -->`. An image is
`images/STUDY.png`, and its title names the report's figure, as in `![Scores](images/demo.png "curves")`.
"""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_table import header, row

import clrl
from clrl.analysis.statistics import estimate
from clrl.runs.storage.archives import unpacked

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
EXPERIMENTS = PAGE.parents[1] / "experiments"
ARCHIVE = "results.tar.xz"
_TABLE = re.compile(r"^(<!-- (\w+): (.+) -->\n\n)(?:\|.*\n)*", re.MULTILINE)


def _number(value: float, digits: int) -> str:
    return f"{round(value, digits) + 0:,.{digits}f}".replace("-", "−")


def _by_seed(values: pd.Series, digits: int) -> str:
    each = " / ".join(_number(value, digits) for value in values)
    return f"**{_number(values.mean(), digits)}** ({each})" if len(values) > 1 else each


def _interval(value: float | None, low: float | None, high: float | None, digits: int = 2) -> str:
    if value is None:
        return ""
    if low is None or high is None:
        return _number(value, digits)
    return f"{_number(value, digits)} [{_number(low, digits)}, {_number(high, digits)}]"


def _estimated(values: pd.Series, digits: int = 2) -> str:
    found = estimate(values)
    return _interval(found.value, found.low, found.high, digits)


def _digits(values: pd.DataFrame) -> int:
    largest = values.abs().to_numpy().max()
    return 2 if largest <= 1 else 1 if largest < 100 else 0


def _share(part: float, whole: float) -> str:
    return f"{_number(100 * part / whole, 0)}%" if whole > 0 else ""


def _table(titles: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join([header(titles), *map(row, rows)])


@cache
def _study(name: str) -> clrl.Study:
    return clrl.load_study(EXPERIMENTS / name / ARCHIVE)


def _task_returns(name: str) -> pd.DataFrame:
    """`kept` is the run's retention, which a task has if it was judged learned before the last visit."""
    rows = []
    for run in _study(name).runs.query("status == 'complete' and steps > 0").itertuples():
        record = clrl.load_run(run.path).record
        for task, returns in enumerate(zip(record.low, record.row(0), *record.learned_and_final(), strict=True)):
            is_last = record.last_rows[task] == len(record.order)
            rows.append((run.variant, record.tasks[task], *returns, record.retention[task], is_last))
    columns = ["variant", "task", "low", "untrained", "learned", "final", "kept", "is_last"]
    return pd.DataFrame(rows, columns=columns)


def _scratch_runs(name: str, task: str = "*") -> list[clrl.Run]:
    paths = unpacked(EXPERIMENTS / name / ARCHIVE).glob(f"**/runs/scratch_{task}-seed*")
    return [clrl.load_run(path) for path in sorted(paths)]


def returns(name: str) -> str:
    """Each task's return just after it was trained, and at the end."""
    table, rows = _task_returns(name), []
    for (variant, task), seeds in table.groupby(["variant", "task"], sort=False):
        digits, shares = _digits(seeds[["untrained", "learned", "final"]]), 100 * seeds["kept"].dropna()
        kept = f"{_by_seed(shares, 0) if len(shares) else ''}{f' (n={len(shares)})' * (len(shares) < len(seeds))}"
        cells = [variant, task, _number(seeds["untrained"].mean(), digits), _by_seed(seeds["learned"], digits)]
        rows.append(cells + (["", ""] if seeds["is_last"].all() else [_by_seed(seeds["final"], digits), kept]))
    titles = ["Variant", "Task", "Untrained", "Learned", "At the end", "Kept, %"]
    titles = titles[:4] if table["is_last"].all() else titles
    return _table(titles, (cells[: len(titles)] for cells in rows))


def human(name: str) -> str:
    """Each game's mean score as learned, each seed's at the end, and the mean that benchmarks/blind.py measured."""
    study, blind, rows = _study(name), _blind_scores(name), []
    for variant, runs in study.runs.query("status == 'complete'").groupby("variant", sort=False):
        records = [clrl.load_run(path).record for path in runs["path"]]
        learned, final = np.swapaxes([each.scores(each.learned_and_final()) for each in records], 0, 1)
        unseeing = blind.loc[[Path(path).name for path in runs["path"]], records[0].tasks]
        rows += [
            [variant, "learned", *(_number(mean, 2) for mean in learned.mean(0))],
            ["", "at the end", *(_by_seed(pd.Series(seeds), 2) for seeds in final.T)],
            ["", "blind", *(_number(mean, 2) for mean in unseeing.mean())],
        ]
    return _table(["Variant", "Score", *records[0].tasks], rows)


def _blind_scores(name: str) -> pd.DataFrame:
    return pd.read_csv(EXPERIMENTS / name / "blind.csv").pivot(index="run", columns="task", values="score")


def human_totals(name: str) -> str:
    """A game counts if it ends above a human's score, and does not when it is played blind."""
    blind, seeds = _blind_scores(name), []
    for run in _study(name).runs.query("status == 'complete'").itertuples():
        loaded = clrl.load_run(run.path)
        record, stored = loaded.record, [each["stored_bytes"] for each in loaded.results["costs"]]
        is_above = record.scores(record.row(-1)) > 1
        counts = is_above & (blind.loc[Path(run.path).name, record.tasks] < 1)
        kept = 100 * pd.Series(record.retention[:-1], dtype=float).dropna()
        # Nothing is stored for the last game.
        growth = np.diff(stored[:-1]).mean()
        seeds.append((run.variant, is_above.sum(), counts.sum(), kept.mean(), len(kept), stored[0] / 1e6, growth / 1e6))
    table = pd.DataFrame(seeds, columns=["variant", "above", "counted", "kept", "learned", "first", "further"])
    rows = (
        [
            variant,
            *(" / ".join(map(str, own[each])) for each in ("above", "counted", "learned")),
            _by_seed(own["kept"], 0),
        ]
        + [_number(own[each].mean(), 2) for each in ("first", "further")]
        for variant, own in table.groupby("variant", sort=False)
    )
    titles = [
        "Variant",
        "Above a human",
        "And below when blind",
        "Earlier games learned",
        "Kept, %",
        "MB for one game",
        "For each further",
    ]
    return _table(titles, rows)


def scores(name: str) -> str:
    """The report's estimates, with their intervals."""
    columns = {"final_score": "Final score", "learned_score": "Learned score"}
    rows = []
    for variant, estimates in _study(name).summary.groupby("variant", sort=False):
        chosen = estimates.set_index("metric").loc[list(columns), ["value", "low", "high"]]
        rows.append((variant, *(_interval(*each) for each in chosen.to_numpy())))
    return _table(["Variant", *columns.values()], rows)


def lifelong(name: str) -> str:
    """How well the last tasks were learned, alone and against fresh agents, and what is left of all."""
    study, stretch = _study(name), 20
    played = study.evaluations
    learned = played.query("segment == task_index + 1").pivot_table("score", ["variant", "seed"], "task", sort=False)
    last = learned.iloc[:, -stretch:]
    fresh = pd.Series(
        {
            (run.config["seed"], task): run.metrics["final_score"]
            for task in last.columns
            for run in _scratch_runs(name, task)
        }
    ).unstack()
    ends, rows = study.metrics.set_index(["variant", "seed"]), []
    for variant in study.runs["variant"].unique():
        columns = last.loc[variant], last.loc[variant] - fresh
        means = [*(each.mean(axis=1) for each in columns), ends.loc[variant, "final_score"]]
        rows.append((variant, *map(_estimated, means)))
    rows.append(("A fresh agent for each task", _estimated(fresh.mean(axis=1)), "", ""))
    titles = [f"Learned, last {stretch}", "Less a fresh agent's", "Final score"]
    return _table(["Variant", *titles], rows)


def _logged_returns(study: clrl.Study) -> pd.DataFrame:
    return study.scalars.query("tag == 'train/return'").set_index(["variant", "seed"]).sort_index()


def _visit_returns(study: clrl.Study) -> Iterator[tuple[tuple[str, int], clrl.Run, pd.Series]]:
    """Each variant and seed, its run, and the mean training return of each visit that logged one."""
    logged = _logged_returns(study)
    for each in study.runs.query("status == 'complete'").itertuples():
        run, curve = clrl.load_run(each.path), logged.loc[each.variant, each.seed]
        visit = np.searchsorted(run.record.boundaries, curve["step"])
        yield (each.variant, each.seed), run, curve["value"].groupby(visit).mean()


def visits(name: str) -> str:
    """The training return in each visit and in the last steps, and the plasticity that is lost at the end."""
    study, stretch = _study(name), 500_000
    table = pd.DataFrame({key: means for key, _, means in _visit_returns(study)}).T
    table.columns = [f"Visit {each + 1}" for each in table]
    logged = _logged_returns(study)
    is_late = logged["step"] > logged["step"].groupby(level=[0, 1]).transform("max") - stretch
    table[f"Last {stretch // 1000}k"] = logged["value"][is_late].groupby(level=[0, 1]).mean()
    losses = {"dormant": "Dormant", "stable_rank": "Rank", "weight_magnitude": "Weights", "fit": "Fit"}
    ends = study.metrics.groupby("variant")[[f"plasticity_loss_{each}" for each in losses]].mean()
    rows = (
        [variant, *(_by_seed(seeds[each].dropna(), 0) for each in table), *(_number(v, 2) for v in ends.loc[variant])]
        for variant, seeds in table.groupby(level=0, sort=False)
    )
    return _table(["Variant", *table, *losses.values()], rows)


def _training_returns(study: clrl.Study) -> pd.DataFrame:
    """By variant and seed, the mean in each cycle through the tasks, and then in the last visit."""
    rows = {}
    for key, run, by_visit in _visit_returns(study):
        means = by_visit.groupby(by_visit.index // len(run.record.tasks)).mean()
        rows[key] = {f"Cycle {n + 1}": m for n, m in means.items()} | {"Last visit": by_visit.iloc[-1]}
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows))


def cycles(name: str) -> str:
    """The training returns, and the dormant share at the end."""
    study = _study(name)
    table, dormant = _training_returns(study), study.metrics.groupby("variant")["policy_dormant_units"].mean()
    rows = (
        (variant, *(_estimated(seeds[each], 0) for each in table), _share(dormant[variant], 1))
        for variant, seeds in table.groupby(level=0, sort=False)
    )
    return _table(["Variant", *table, "Dormant units, raw"], rows)


def published(name: str) -> str:
    """Each scenario's accuracy, beside the paper's."""
    theirs = pd.read_csv(EXPERIMENTS / name / "published.csv", index_col="method")
    ours = {cell: 100 * seeds for cell, seeds in _study(name).metrics.groupby("variant")["final_score"]}

    def cells(method: str, scenario: str) -> list[str]:
        seeds = ours.get(f"{scenario}-{method}")
        return ["", ""] if seeds is None else [_number(seeds.mean(), 1), _number(theirs.loc[method, scenario], 1)]

    titles = [title for scenario in theirs for title in (scenario.capitalize(), "Published")]
    rows = ([method, *(cell for scenario in theirs for cell in cells(method, scenario))] for method in theirs.index)
    return _table(["Method", *titles], rows)


def online(name: str) -> str:
    """The online accuracy on some stretches of ten tasks."""
    accuracies = _study(name).scalars.query("tag == 'train/return'")
    decade = accuracies.groupby(["variant", "seed"]).cumcount() // 10
    means = 100 * accuracies.groupby(["variant", decade, "seed"], sort=False)["value"].mean()
    shown = (0, 2, 4, 9)
    rows = ((each, *(_by_seed(means[each, d], 1) for d in shown)) for each in accuracies["variant"].unique())
    return _table(["Variant", *(f"Tasks {10 * d + 1} to {10 * d + 10}" for d in shown)], rows)


def inference(*names: str) -> str:
    """How well the tasks were inferred."""
    rows = []
    for name in names:
        for variant, paths in _study(name).runs.groupby("variant", sort=False)["path"]:
            results = [each for path in paths if "inference" in (each := clrl.load_run(path).results)]
            if not results:
                continue
            seeds = pd.DataFrame([each["inference"] | each["metrics"] for each in results])
            delays = seeds["delays"].explode().astype(float)
            missed, right = f"{delays.isna().sum()} of {len(delays)}", _share(seeds["inference_accuracy"].mean(), 1)
            found, alarms = (f"{seeds[column].mean():.2g}" for column in ("tasks_found", "false_alarms"))
            rows.append((f"`{name}`", variant, len(seeds), found, right, missed, alarms))
    return _table(["Study", "Model", "Seeds", "Tasks found", "Steps right", "Changes missed", "False alarms"], rows)


_BUILDERS = (returns, human, human_totals, scores, lifelong, visits, cycles, published, online, inference)
KINDS: dict[str, Callable[..., str]] = {kind.__name__: kind for kind in _BUILDERS}


def with_fresh_tables(page: str) -> str:
    return _TABLE.sub(lambda found: f"{found[1]}{KINDS[found[2]](*found[3].split())}\n", page)


def write_image(name: str, page: str) -> None:
    for figure in re.findall(rf'\(images/{name}\.png "(.+)"\)', page):
        with tempfile.TemporaryDirectory() as folder:
            clrl.report(EXPERIMENTS / name / ARCHIVE, folder).figures[figure].savefig(
                PAGE.parent / f"images/{name}.png"
            )


if __name__ == "__main__":
    PAGE.write_text(page := with_fresh_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    for study in sys.argv[1:]:
        write_image(study, page)
