"""The tables of one comparison."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from clrl.analysis.comparison import Comparison, Row
from clrl.analysis.statistics import FEWEST_SEEDS, UNBOUNDED, estimate
from clrl.common.errors import ConfigError, unknown
from clrl.evaluation.blocks import Block, block_means
from clrl.evaluation.catalog import USERS_PROBES, quantity
from clrl.reports.table import Column, Line, Table, duration, number, significant, with_prefix
from clrl.studies.identity import experiment_of
from clrl.studies.naming import describe, differences

as_bytes = partial(with_prefix, unit="B")
_fine = partial(number, decimals=3)

FINAL = Column("final_score", "final score")
LEARNED = Column("learned_score", "learned score")
FORGETTING = Column("forgetting", "forgetting")
GAP = Column("plasticity_gap", "plasticity gap")
_STORED = Column("stored_bytes", "stored", as_bytes, interval=False)
_TIME = Column("train_seconds", "time", duration, interval=False)
_SUMMARY = (
    *(FINAL, LEARNED, FORGETTING, Column("forward_transfer", "forward transfer"), GAP, _STORED, _TIME),
    Column("probability_of_improvement", "P(better)"),
)
_RETENTION = (
    Column("gain_over_baseline", "gain over baseline"),
    Column("median_final_score", "final, median task"),
    Column("clipped_final_score", "final, clipped at 1"),
    Column("backward_transfer", "backward transfer"),
    Column("omega_base", "Ω base"),
    Column("omega_new", "Ω new"),
    Column("omega_all", "Ω all"),
)
_LEARNING = (
    Column("learning_curve_area", "learning-curve area"),
    Column("scratch_transfer", "transfer against scratch"),
    Column("pooled_scratch_transfer", "the same, seeds pooled"),
    Column("scratch_difference", "area minus scratch's"),
    Column("plasticity_loss_fit", "loss in fitting"),
    Column("plasticity_loss_dormant", "loss by dormant units"),
    Column("plasticity_loss_stable_rank", "loss by stable rank"),
    Column("plasticity_loss_weight_magnitude", "loss by weight growth"),
)
RAW_PROBES = (
    "Raw probes, on the states of the task being trained. A change of task alone moves them, so they do not show lost "
    "plasticity. The rank is that of the policy's last hidden layer, and the others are means over layers."
)
_RAW = (
    Column("dormant_units", "dormant units", _fine),
    Column("policy_dormant_units", "dormant in the policy", _fine),
    Column("critic_dormant_units", "dormant in the critic", _fine),
    Column("stable_rank", "stable rank", partial(number, decimals=1)),
    Column("weight_magnitude", "weight magnitude", _fine),
)
_COSTS = (
    Column("parameters", "parameters", partial(number, decimals=0), interval=False),
    _STORED,
    Column("memory_bytes", "weights + stored", as_bytes, interval=False),
    Column("updates", "updates", partial(number, decimals=0), interval=False),
    Column("operations", "multiply-adds", with_prefix, interval=False),
    Column("model_size_efficiency", "model-size efficiency", _fine, interval=False),
    Column("storage_efficiency", "storage efficiency", _fine, interval=False),
    Column("compute_efficiency", "compute efficiency", significant, interval=False),
)
_INFERENCE = Column("inference_accuracy", "task inferred rightly")


def _probe_columns(comparison: Comparison) -> list[Column]:
    return [Column(tag, tag.removeprefix(USERS_PROBES), significant) for tag in comparison.users_probes]


def chosen_columns(comparisons: Sequence[Comparison], keys: Sequence[str]) -> list[Column]:
    probes = [column for comparison in comparisons for column in _probe_columns(comparison)]
    columns = {
        column.key: column for column in (*_SUMMARY, *_RETENTION, *_LEARNING, *_RAW, _INFERENCE, *_COSTS, *probes)
    }
    for key in keys:
        if key not in columns:
            raise ConfigError(f"--column: {unknown('metric', key, columns)}")
    return [columns[key] for key in dict.fromkeys(keys)]


def how_estimated(comparison: Comparison) -> str:
    is_mean = comparison.statistic == "mean"
    centre = (
        "Means over seeds"
        if is_mean
        else "Interquartile means over seeds, and for final and learned scores over tasks too"
    )
    raw = " Scores are raw returns." if comparison.scale.is_raw else ""
    return f"{centre}, with 95% bootstrap intervals where there are at least {FEWEST_SEEDS}.{raw}"


def _metric_table(
    comparison: Comparison, name: str, title: str, caption: str, columns: Sequence[Column], rows: Sequence[Row]
) -> Table:
    lines = [
        Line([row.name], len(row.metrics), [comparison.estimate(row, c.key) for c in columns], row.variant is not None)
        for row in rows
    ]
    return Table(name, title, f"{how_estimated(comparison)} {caption}".strip(), ["variant"], columns, lines)


def summary_table(comparison: Comparison, chosen: Sequence[Column] = ()) -> Table:
    caption = (
        "A variant that forgot has a high learned score and high forgetting. One that could no longer learn has a low "
        "learned score and a positive plasticity gap, which needs references: [scratch]. P is the chance that a run "
        f"ends a task above a run of {comparison.baseline_names}."
    )
    if chosen:
        is_relative = any(column.key in ("gain_over_baseline", "probability_of_improvement") for column in chosen)
        caption = f"The baseline is {comparison.baseline_names}." if is_relative else ""
    rows = [*comparison.rows, *comparison.references]
    return _metric_table(comparison, "summary", "Summary", caption, chosen or _SUMMARY, rows)


def detail_tables(comparison: Comparison) -> list[Table]:
    retention = (
        f"The gain is the final score minus that of {comparison.baseline_names} with the same seed. Ω base and Ω all "
        "are relative to the joint reference, or to the from-scratch one in a study without it."
    )
    learning = (
        f"The learning-curve area is over each task's first β + 1 evaluations, with β = {comparison.beta}. Transfer "
        "against scratch is undefined if a fresh agent's area reaches 1. The losses of plasticity compare the final "
        "network with its untrained self."
        + " Some tasks were evaluated only at their boundaries, so their areas rest on two points."
        * (comparison.beta == 1)
    )
    costs = "Stored is the most that is carried across a boundary, beside the network."
    table, rows, probes = partial(_metric_table, comparison), comparison.rows, _probe_columns(comparison)
    inference = [_INFERENCE] if any(row.values(_INFERENCE.key) for row in rows) else []
    singly = [Block(name, [task]) for task, name in enumerate(comparison.tasks)]
    tables = [
        table("retention", "Retention", retention, _RETENTION, [*rows, *comparison.references]),
        table("learning", "Learning and plasticity", learning, [*_LEARNING, *inference], rows),
        table("raw-probes", "Raw probes", f"At the last evaluation. {RAW_PROBES}", _RAW, rows),
        table("probes", "Your probes", "Each probe's last value.", probes, rows if probes else []),
        table("costs", "Costs", costs, _COSTS, rows),
        _task_table(comparison, "blocks", "Each block of tasks", comparison.blocks if comparison.is_long else []),
        _task_table(comparison, "tasks", "Each task", singly),
        _tuning_table(comparison),
        _variant_table(comparison),
    ]
    return [each for each in tables if each.lines]


def _task_table(comparison: Comparison, name: str, title: str, blocks: Sequence[Block]) -> Table:
    lines = []
    for variant in comparison.variants if blocks else []:
        cells = []
        for results in (trial.results for trial in variant.finished):
            both = results.learned_and_final()
            values = [*comparison.scale.scores(results, both), *both, np.array(comparison.retention(results), float)]
            cells.append(block_means(np.array(values), blocks))
        for block, by_column in zip(blocks, np.array(cells).T, strict=False):
            scores, returns = comparison.score_range(block.tasks), comparison.return_range(block.tasks)
            ranges = zip(by_column, (scores, scores, returns, returns, UNBOUNDED), strict=True)
            estimates = [estimate(by_seed, comparison.statistic, within) for by_seed, within in ranges]
            lines.append(Line([variant.name, block.name], len(cells), estimates))
    columns = (
        *(LEARNED, FINAL, Column("learned_return", "learned return"), Column("final_return", "final return")),
        Column("retention", "retention"),
    )
    which = "the" if len(blocks) == len(comparison.tasks) else "some"
    caption = f"{how_estimated(comparison)} Retention is undefined for a seed that did not learn {which} task."
    return Table(name, title, caption, ["variant", "task"], columns, lines)


def _tuning_table(comparison: Comparison) -> Table:
    lines = []
    for variant in comparison.variants:
        for candidate in variant.candidates:
            trials, metric = candidate["trials"], candidate["metric"]
            values = [value for trial in trials if (value := trial.own_metric(metric)) is not None]
            outcome = "chosen" if candidate["chosen"] else "" if len(values) == len(trials) else "incomplete"
            labels = [variant.name, describe(candidate["settings"]), metric, outcome]
            lines.append(Line(labels, len(values), [estimate(values, within=quantity(metric))]))
    caption = "Means over the tuning seeds, on each run's own scale. No other table or figure uses these runs."
    labels = ["variant", "candidate", "metric", "outcome"]
    return Table("tuning", "Tuning", caption, labels, [Column("value", "value", significant)], lines)


def _variant_table(comparison: Comparison) -> Table:
    own = differences([experiment_of(variant.config) for variant in comparison.variants])
    lines = [
        Line(
            [
                variant.name,
                ", ".join(variant.config.get("methods") or ()) or "none",
                describe(settings),
                " ".join(str(trial.seed) for trial in variant.finished),
            ],
            len(variant.finished),
            [],
        )
        for variant, settings in zip(comparison.variants, own, strict=True)
    ]
    caption = "The settings are those on which the variants disagree. Each run's config.yaml has all the others."
    return Table("variants", "Variants", caption, ["variant", "methods", "settings", "finished seeds"], [], lines)
