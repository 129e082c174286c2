"""Figures of how training goes: its return, the plasticity probes, users' probes, and the gap to a fresh agent."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from clrl.analysis.comparison import Comparison
from clrl.evaluation.catalog import USERS_PROBES, quantity
from clrl.reports import lines, style
from clrl.reports.lines import HOW_DRAWN, MOST_POINTS, draw_seeds, entries_of
from clrl.reports.style import Picture, Style, Styles, add_legend, new_figure, picture
from clrl.reports.tables import RAW_PROBES
from clrl.reports.task_values import draw_values, values_by_seed
from clrl.runs.records.curves import Curve

_MOST_SEPARATE_VISITS = 80
_MOST_USERS_PROBES = 12
_LOSSES = {
    "training_return": "training return",
    "reward_per_step": "reward a step",
    "plasticity_loss_fit": "loss in fitting\nnew targets",
    "plasticity_loss_dormant": "loss by\ndormant units",
    "plasticity_loss_stable_rank": "loss by\nstable rank",
    "plasticity_loss_weight_magnitude": "loss by\nweight growth",
}
_RAW_PROBES = {
    "dormant_units": "dormant share,\nall layers",
    "policy_dormant_units": "dormant share,\npolicy",
    "critic_dormant_units": "dormant share,\ncritic",
    "stable_rank": "stable rank",
    "weight_magnitude": "weight\nmagnitude",
}


def _draw_by_visit(axes: Axes, curves: Sequence[Curve], look: Style, boundaries: Sequence[Sequence[int]]) -> None:
    """A line for each visit, by each seed's own `boundaries`. One across them would show returns that no task paid."""
    visits = [np.searchsorted(ends, curve.steps) for curve, ends in zip(curves, boundaries, strict=True)]
    for visit in range(count := max(map(len, boundaries), default=0)):
        parts = [Curve(c.steps[own == visit], c.values[own == visit]) for c, own in zip(curves, visits, strict=True)]
        draw_seeds(axes, parts, look, most=max(2, MOST_POINTS // count))


def probe_curves(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    caption = (
        "Return, and the loss of plasticity where the runs measured it. A loss compares the network with its untrained "
        "self on the same states: 0 is none, and more is worse."
    )
    yield from _over_steps(comparison, styles, "plasticity", _LOSSES, caption)
    yield from _over_steps(comparison, styles, "raw-probes", _RAW_PROBES, RAW_PROBES)
    tags = comparison.users_probes[:_MOST_USERS_PROBES]
    labels = {tag: style.wrapped(tag.removeprefix(USERS_PROBES), 18) for tag in tags}
    yield from _over_steps(comparison, styles, "probes", labels, "Your probes over time.")


def _over_steps(
    comparison: Comparison, styles: Styles, name: str, labels: dict[str, str], caption: str
) -> Iterator[Picture]:
    for file, shown in lines.figures_of(comparison, name):
        logged = {variant: [comparison.training(trial.run) for trial in trials] for variant, trials in shown.items()}
        if not (probes := _worth_drawing(labels, [each for runs in logged.values() for each in runs])):
            continue
        schedule = lines.schedule_of(shown)
        physics = values_by_seed({trial.seed: trial.results for trials in shown.values() for trial in trials})
        figure = new_figure(1.3 * len(probes) + 1.05 * len(physics) + 0.4)
        heights = [0.8] * len(physics) + [1] * len(probes)
        panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (constant, by_seed) in zip(panels, physics.items(), strict=False):
            draw_values(axes, constant, by_seed)
        is_long = len(schedule.order) > _MOST_SEPARATE_VISITS
        for axes, probe in zip(panels[len(physics) :], probes, strict=True):
            for variant, runs in logged.items():
                curves = [each[probe] for each in runs if probe in each]
                if probe in ("training_return", "reward_per_step") and not is_long:
                    ends = [t.results.boundaries for t, each in zip(shown[variant], runs, strict=True) if probe in each]
                    _draw_by_visit(axes, curves, styles[variant], ends)
                else:
                    draw_seeds(axes, curves, styles[variant], quantity(probe), 50 if is_long else MOST_POINTS)
            lines.fit(axes)
            axes.set_ylabel(labels[probe])
        for axes in panels:
            lines.mark_boundaries(axes, shown)
        style.step_axis(panels[-1], lines.last_step(shown), int(style.width()) - 1)
        panels[-1].set_xlabel("steps")
        figure.align_ylabels()
        add_legend(figure, entries_of(shown, styles))
        remarks = [caption, *(["Each point is a mean over several visits."] if is_long else []), HOW_DRAWN]
        remarks += (
            ["Each seed's physics and parameters are grey lines, and the first seed's are dark."] if physics else []
        )
        yield picture(file, " ".join(remarks), figure)


def _worth_drawing(labels: dict[str, str], runs: list[dict[str, Curve]]) -> list[str]:
    """The dormant share of all layers is drawn only where some run's layers are not named by their part."""
    has_parts = all("policy_dormant_units" in run for run in runs if "dormant_units" in run)
    logged = [name for name in labels if any(name in run for run in runs)]
    return [name for name in logged if not (name == "dormant_units" and has_parts)]


def gap_curves(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    for name, shown in lines.figures_of(comparison, "plasticity-gap"):
        gaps = {}
        for variant in shown:
            rows = [[visit.plasticity_gap for visit in comparison.visits[trial]] for trial in variant.finished]
            if whole := [row for row in rows if len(row) > 1 and None not in row]:
                gaps[variant] = [Curve(np.arange(1, len(row) + 1), np.array(row)) for row in whole]
        if not gaps:
            continue
        figure = new_figure(min(2.6, 0.3 * style.width() + 0.8))
        axes = figure.subplots()
        for variant, curves in gaps.items():
            draw_seeds(axes, curves, styles[variant], most=50)
        axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
        lines.fit(axes)
        axes.xaxis.set_major_locator(MaxNLocator(int(2 * style.width()), integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlabel="position in the sequence", ylabel="plasticity gap", xmargin=0.02)
        add_legend(figure, [(variant.name, styles[variant]) for variant in gaps])
        caption = f"A fresh agent's area under the curve minus this agent's. Above 0, it learns worse. {HOW_DRAWN}"
        yield picture(name, caption, figure)
