"""What a reader must know before quoting a comparison's numbers."""

from collections import Counter
from itertools import combinations

import numpy as np

from clrl.analysis.comparison import Comparison
from clrl.analysis.gathering import Variant
from clrl.analysis.statistics import FEWEST_SEEDS
from clrl.evaluation.metrics import NEEDS
from clrl.studies.identity import digest, experiment_of
from clrl.studies.naming import listing

_FEW_SEEDS = 5
_MOST_WARNINGS = 6


def notes_on(comparison: Comparison) -> list[str]:
    scale = [comparison.scale.note] if comparison.scale.note else []
    return scale + _unfinished(comparison) + _seeds(comparison) + _references(comparison) + _runs(comparison)


def _unfinished(comparison: Comparison) -> list[str]:
    missing = []
    for variant in comparison.variants:
        counts = Counter(trial.status for trial in variant.trials if trial.status != "complete")
        if counts:
            missing.append(f"{variant.name} ({', '.join(f'{count} {status}' for status, count in counts.items())})")
    notes = [f"Only finished runs are in the tables. Left out: {listing(missing)}."] if missing else []
    failed = [(v.name, trial) for v in comparison.variants for trial in v.trials if trial.status == "failed"]
    if failed:
        name, trial = failed[0]
        notes.append(
            "If a run failed because it diverged, the remaining seeds flatter its variant. "
            f"Seed {trial.seed} of {name} failed: {trial.error or trial.results.error}"
        )
    return notes


def _seeds(comparison: Comparison) -> list[str]:
    notes, rows = [], [row for row in comparison.rows if row.metrics]
    if few := [row.name for row in rows if len(row.metrics) < FEWEST_SEEDS]:
        notes.append(
            f"Too few seeds for an interval or a probability of improvement, which need {FEWEST_SEEDS}: {listing(few)}."
        )
    if any(FEWEST_SEEDS <= len(row.metrics) < _FEW_SEEDS for row in rows):
        notes.append(f"Fewer than {_FEW_SEEDS} seeds can all miss a rare failure, so take these intervals as rough.")
    if len({frozenset(row.metrics) for row in rows}) > 1:
        notes.append("The variants did not all finish the same seeds. A seed also draws the physics and the order.")
    return notes


def _references(comparison: Comparison) -> list[str]:
    notes, variants = [], comparison.variants
    lacking = {
        kind
        for variant in variants
        for trial in variant.finished
        for kind, is_there in (
            ("scratch", len(trial.scratch) >= len({task for tasks in trial.results.order for task in tasks})),
            ("joint", trial.joint is not None),
            ("random", trial.random is not None),
        )
        if kind in variant.references and not is_there
    }
    if lacking:
        notes.append(f"Some references are unfinished, so their metrics have fewer seeds: {listing(sorted(lacking))}.")
    if any(", agent of " in row.name for row in comparison.references):
        notes.append("The variants' agents differ. Each is compared with references that were trained with its own.")
    return notes


def _runs(comparison: Comparison) -> list[str]:
    notes, variants = [], comparison.variants
    notes += sorted({note for variant in variants for trial in variant.trials if (note := trial.results.measure_note)})
    if comparison.counts_from_low:
        notes.append("Every run's retention counts from `low` here, since some were trained before version 0.3.")
    if len({digest(experiment_of(variant.config).get("evaluation")) for variant in variants}) > 1:
        notes.append("The variants' evaluation settings differ, which affects their scores and their curves' areas.")
    if edited := sorted({key for pair in combinations(variants, 2) for key in Variant.conflicts(*pair)}):
        notes.append(f"The variants ran with different versions of {listing(edited)}.")
    sparse = {v.name: reasons for v in variants for trial in v.finished if (reasons := trial.results.null_reasons())}
    if sparse:
        missing = " ".join(
            f"{name.replace('_', ' ').capitalize()} needs {NEEDS[name]}."
            for name in NEEDS
            if any(name in reasons for reasons in sparse.values())
        )
        notes.append(
            f"Not every task was played at every boundary in {listing([*sparse])}, so some metrics are missing. "
            f"{missing} Ω base and Ω all need earlier tasks at every boundary, and areas and the plasticity gap need "
            "each task just before its visit."
        )
    if len({trial.results.steps for variant in variants for trial in variant.finished}) > 1:
        steps = {v.name: np.mean([trial.results.steps for trial in v.finished]) for v in variants if v.finished}
        means = listing([f"{name} {mean:,.0f}" for name, mean in steps.items()], 12)
        notes.append(f"Some visits ended early, and an area covers only what was played. Mean steps: {means}.")
    warned: dict[str, list[str]] = {}
    for variant in variants:
        for trial in variant.finished:
            for warning in trial.results.warnings:
                warned.setdefault(warning, []).append(f"{variant.name} (seed {trial.seed})")
    notes += [f"{warning} In: {listing(runs, 3)}." for warning, runs in [*warned.items()][:_MOST_WARNINGS]]
    if len(warned) > _MOST_WARNINGS:
        notes.append(f"The runs' results.json files hold {len(warned) - _MOST_WARNINGS} more warnings.")
    return notes
