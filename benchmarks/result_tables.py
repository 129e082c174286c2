"""Rewrites the tables of docs/results.md from the archives in experiments/.

python benchmarks/result_tables.py

A table follows a comment that names its kind and its studies, such as `<!-- returns: atari-two -->`.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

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
    rows = []
    for run in _study(name).runs.query("status == 'complete' and steps > 0").itertuples():
        record = clrl.load_run(run.path).record
        for task, low, learned, final in zip(record.tasks, record.low, *record.learned_and_final(), strict=True):
            rows.append((run.variant, task, low, learned, final, task == record.tasks[-1]))
    return pd.DataFrame(rows, columns=["variant", "task", "random", "learned", "final", "is_last"])


def _scratch_runs(name: str, task: str = "*") -> list[clrl.Run]:
    paths = unpacked(EXPERIMENTS / name / ARCHIVE).glob(f"**/runs/scratch_{task}-seed*")
    return [clrl.load_run(path) for path in sorted(paths)]


def returns(name: str) -> str:
    """Each task's return just after it was trained, and at the end."""
    table, rows = _task_returns(name), []
    for (variant, task), seeds in table.groupby(["variant", "task"], sort=False):
        digits, low = _digits(seeds[["random", "learned", "final"]]), seeds["random"].mean()
        later = [_by_seed(seeds["final"], digits), _share(seeds["final"].mean() - low, seeds["learned"].mean() - low)]
        cells = [variant, task, _number(low, digits), _by_seed(seeds["learned"], digits)]
        rows.append(cells + (["", ""] if seeds["is_last"].all() else later))
    titles = ["Variant", "Task", "Random", "Learned", "At the end", "Kept"][: 4 if table["is_last"].all() else 6]
    return _table(titles, (cells[: len(titles)] for cells in rows))


def specialists(name: str, *singled_out: str) -> str:
    """Each task's return, and the mean share of a lone specialist's gain over random, on all tasks and on some."""
    table = _task_returns(name)
    records = [run.record for run in _scratch_runs(name)]
    alone = pd.Series([each.learned_and_final()[1][0] for each in records], [each.tasks[0] for each in records])
    tasks, low = list(table["task"].unique()), table.groupby("task")["random"].mean()
    digits = {task: _digits(alone.loc[[task]].to_frame()) for task in tasks}

    def cells(seeds: pd.Series) -> list[str]:
        shares = (seeds.groupby(level=0).mean() - low) / (alone.groupby(level=0).mean() - low)
        means = shares.mean(), shares[list(singled_out)].mean()
        return [*(_by_seed(seeds.loc[[task]], digits[task]) for task in tasks), *(_share(each, 1) for each in means)]

    rows = [["Random", *(_number(low[task], digits[task]) for task in tasks), "", ""], ["Specialists", *cells(alone)]]
    for variant, runs in table.set_index("task").groupby("variant", sort=False):
        rows += [[f"{variant}, learned", *cells(runs["learned"])], [f"{variant}, at the end", *cells(runs["final"])]]
    return _table(["Agent", *tasks, "Share, all", f"Share, {' and '.join(singled_out)}"], rows)


def sight(*names: str) -> str:
    """What benchmarks/sight.py measured."""
    table, rows = pd.concat(pd.read_csv(EXPERIMENTS / name / "sight.csv") for name in names), []
    table["agent"] = table["variant"].str.startswith("dqn").map({True: "DQN", False: "PPO"})
    for (agent, game, steps), seeds in table.groupby(["agent", "game", "steps"], sort=False):
        digits, mean = _digits(seeds[["recorded"]]), seeds.mean(numeric_only=True)
        played = (_by_seed(seeds[column], digits) for column in ("recorded", "blind"))
        lost = _share(mean["recorded"] - mean["blind"], mean["recorded"] - mean["random"])
        dormant = _share(seeds["most_dormant_at_end"].max(), 1)
        rows.append((agent, game, f"{steps // 1000}k", _number(mean["random"], digits), *played, lost, dormant))
    return _table(["Agent", "Game", "Steps", "Random", "Return", "Blind", "Gain lost blind", "Dormant"], rows)


def scores(name: str) -> str:
    """The report's estimates, with their intervals."""
    columns = {"final_score": "Final score", "learned_score": "Learned score", "forgetting": "Forgetting"}
    rows = []
    for variant, estimates in _study(name).summary.groupby("variant", sort=False):
        chosen = estimates.set_index("metric").loc[list(columns), ["value", "low", "high"]]
        rows.append((variant, *(_interval(*each) for each in chosen.to_numpy())))
    return _table(["Variant", *columns.values()], rows)


def lifelong(name: str) -> str:
    """How well the first and the last tasks were learned, the last against fresh agents, and what is left of all."""
    study, stretch = _study(name), 20
    played = study.evaluations
    learned = played.query("segment == task_index + 1").pivot_table("score", ["variant", "seed"], "task", sort=False)
    first, last = learned.iloc[:, :stretch], learned.iloc[:, -stretch:]
    fresh = pd.Series(
        {
            (run.config["seed"], task): run.metrics["final_score"]
            for task in last.columns
            for run in _scratch_runs(name, task)
        }
    ).unstack()
    ends, rows = study.metrics.set_index(["variant", "seed"]), []
    for variant in study.runs["variant"].unique():
        columns = first.loc[variant], last.loc[variant], last.loc[variant] - fresh
        means = [*(each.mean(axis=1) for each in columns), ends.loc[variant, "final_score"]]
        rows.append((variant, *map(_estimated, means), _share(ends.loc[variant, "policy_dormant_units"].mean(), 1)))
    rows.append(("A fresh agent for each task", "", _estimated(fresh.mean(axis=1)), "", "", ""))
    titles = [f"Learned, first {stretch}", f"Learned, last {stretch}", "Less a fresh agent's", "Final score", "Dormant"]
    return _table(["Variant", *titles], rows)


def _training_returns(study: clrl.Study) -> pd.DataFrame:
    """By variant and seed, the mean in each cycle through the tasks, and then in the last visit."""
    logged, rows = study.scalars.query("tag == 'train/return'").set_index(["variant", "seed"]).sort_index(), {}
    for run in study.runs.itertuples():
        sequence = clrl.load_run(run.path).config["sequence"]
        curve = logged.loc[run.variant, run.seed]
        visits = curve["value"].groupby((curve["step"].to_numpy() - 1) // sequence["steps_per_task"]).mean()
        means = visits.groupby(visits.index // len(sequence["tasks"])).mean() if sequence["cycles"] > 1 else {}
        rows[run.variant, run.seed] = {f"Cycle {n + 1}": m for n, m in means.items()} | {"Last visit": visits.iloc[-1]}
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows)).sort_index(axis=1)


def cycles(name: str) -> str:
    """The training returns, and the dormant share at the end."""
    study = _study(name)
    table, dormant = _training_returns(study), study.metrics.groupby("variant")["policy_dormant_units"].mean()
    rows = (
        (variant, *(_estimated(seeds[each], 0) for each in table), _share(dormant[variant], 1))
        for variant, seeds in table.groupby(level=0, sort=False)
    )
    return _table(["Variant", *table, "Dormant"], rows)


def cycle_gains(name: str, *baselines: str) -> str:
    """Differences between those returns within a seed. The variant without cycles is the fresh agent."""
    table = _training_returns(_study(name))
    first, last, visit = (table.iloc[:, column].unstack(0, sort=False) for column in (0, -2, -1))
    fresh = visit.loc[:, last.isna().all()].squeeze(axis=1)
    gains = {
        "Last cycle, less the first": last - first,
        **{f"Less that of {each}": last.drop(columns=each).sub(last[each], axis=0) for each in baselines},
        "Last visit, less a fresh agent's": visit.sub(fresh, axis=0),
    }
    rows = (
        (variant, *(_estimated(each[variant], 0) if variant in each else "" for each in gains.values()))
        for variant in last.columns.drop(fresh.name)
    )
    return _table(["Variant", *gains], rows)


def published(name: str) -> str:
    """Each scenario's accuracy, beside the paper's."""
    theirs = pd.read_csv(EXPERIMENTS / name / "published.csv", index_col="method")
    ours = {cell: 100 * seeds for cell, seeds in _study(name).metrics.groupby("variant")["final_score"]}

    def cells(method: str, scenario: str) -> list[str]:
        seeds = ours.get(f"{scenario}-{method}")
        return ["", ""] if seeds is None else [_by_seed(seeds, 1), _number(theirs.loc[method, scenario], 1)]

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
            found, alarms = (" / ".join(map(str, seeds[column])) for column in ("tasks_found", "false_alarms"))
            missed, right = f"{delays.isna().sum()} of {len(delays)}", _by_seed(100 * seeds["inference_accuracy"], 1)
            delay = _number(delays.median(), 0) if delays.count() else ""
            rows.append((f"`{name}`", variant, found, right, delay, missed, alarms))
    titles = ["Study", "Model", "Tasks found", "Steps right, %", "Median delay", "Changes missed", "False alarms"]
    return _table(titles, rows)


KINDS: dict[str, Callable[..., str]] = {
    kind.__name__: kind
    for kind in (returns, specialists, sight, scores, lifelong, cycles, cycle_gains, published, online, inference)
}


def with_fresh_tables(page: str) -> str:
    return _TABLE.sub(lambda found: f"{found[1]}{KINDS[found[2]](*found[3].split())}\n", page)


if __name__ == "__main__":
    PAGE.write_text(with_fresh_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
