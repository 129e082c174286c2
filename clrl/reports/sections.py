"""Everything that a report shows of one comparison."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

from threadpoolctl import threadpool_limits

from clrl.analysis.comparison import Comparison, Row
from clrl.analysis.gathering import Variant
from clrl.analysis.untrusted import rebuilding_safely
from clrl.common.errors import ConfigError, RunError
from clrl.reports import compass, points, samples, scores, timelines
from clrl.reports.films import Film, film_tasks
from clrl.reports.findings import findings_of
from clrl.reports.matrices import matrices
from clrl.reports.notes import notes_on
from clrl.reports.style import Picture, Styles, house_style, styles_of
from clrl.reports.table import Column, Table
from clrl.reports.tables import detail_tables, summary_table
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.logs import slugs
from clrl.runs.stored_run import Run

T = TypeVar("T")


@dataclass(frozen=True)
class Choices:
    columns: Sequence[Column]
    """Of the summary. Without any, it has its usual ones."""
    inches: float
    video: bool
    trusted: bool


@dataclass
class Section:
    title: str
    findings: list[str]
    summary: Table
    notes: list[str]
    tables: list[Table]
    figures: dict[str, list[Picture]]
    """By heading."""
    samples: list[Picture] = field(default_factory=list)
    sample_notes: list[str] = field(default_factory=list)
    films: list[list[Film]] = field(default_factory=list)
    """Those of one task and variant stand side by side."""
    film_notes: list[str] = field(default_factory=list)
    compasses: list[Picture] = field(default_factory=list)
    compass_notes: list[str] = field(default_factory=list)
    compass_json: dict[str, str] = field(default_factory=dict)

    @property
    def tables_on_page(self) -> list[Table]:
        """A long sequence's table of each task is only a file."""
        is_long = any(table.name == "blocks" for table in self.tables)
        return [table for table in self.tables if not (is_long and table.name == "tasks")]

    @property
    def pictures(self) -> list[Picture]:
        return [*(each for group in self.figures.values() for each in group), *self.samples, *self.compasses]


def build_section(comparison: Comparison, choices: Choices) -> Section:
    styles = styles_of(comparison)
    # The products are small, and more threads would only spin.
    with house_style(choices.inches), threadpool_limits(1):
        figures = _figures(comparison, styles, choices.columns)
        summary, tables = summary_table(comparison, choices.columns), detail_tables(comparison)
        section = Section(comparison.title, findings_of(comparison), summary, notes_on(comparison), tables, figures)
        # Cut by bytes first, which is how file systems limit a name.
        names = slugs([variant.name.encode()[:120].decode(errors="ignore") for variant in comparison.variants])
        for row, variant, name in zip(comparison.rows, comparison.variants, names, strict=True):
            if variant.finished and (run := variant.finished[0].run):
                _add_compass(section, row, variant, name, styles)
                if _is_generative(variant):
                    drawn = samples.sample_figures(run, f"samples-{name}", variant.name)
                    if why := _rebuild(run, choices.trusted, drawn, section.samples):
                        section.sample_notes.append(f"{variant.name}: no states are shown: {why}")
                if choices.video:
                    filmed = film_tasks(run, name, variant.name)
                    if why := _rebuild(run, choices.trusted, filmed, section.films):
                        section.film_notes.append(f"{variant.name}: films are missing: {why}")
    return section


def _figures(comparison: Comparison, styles: Styles, columns: Sequence[Column]) -> dict[str, list[Picture]]:
    by_task, averaged = [*scores.task_curves(comparison, styles)], [*scores.average_curves(comparison, styles)]
    return {
        "Curves": averaged + by_task if comparison.is_long else by_task + averaged,
        "Overview": [*points.overview(comparison, styles, columns), *points.trade_offs(comparison, styles)],
        "Matrices": list(matrices(comparison)),
        "Plasticity": [*timelines.probe_curves(comparison, styles), *timelines.gap_curves(comparison, styles)],
    }


def _add_compass(section: Section, row: Row, variant: Variant, name: str, styles: Styles) -> None:
    methods = compass.loaded_methods(variant.config)
    if unknown := [key for key, method in methods.items() if method is None]:
        section.compass_notes.append(
            f"{variant.name} has no compass: {', '.join(unknown)} is not one of clrl's methods, and a report does "
            "not import code to read what it declares."
        )
        return
    entry = compass.compass_entry(row, variant.config, methods, styles[variant])
    section.compass_json[name] = json.dumps({"entries": [entry]}, indent=1) + "\n"
    section.compasses.append(compass.draw_compass(f"compass-{name}", variant.name, entry, styles[variant]))


def _is_generative(variant: Variant) -> bool:
    methods = compass.loaded_methods(variant.config).values()
    return any(method is not None and "generative" in method.traits for method in methods)


def _rebuild(run: Run, trusted: bool, lazily_made: Iterator[T], into: list[T]) -> str | None:
    """Collects what needs the run's agent and envs, and returns the reason if that fails."""
    if not RunFolder(run.path).checkpoints.is_dir():
        return "they need the run's checkpoints."
    try:
        with nullcontext() if trusted else rebuilding_safely(run.path):
            into.extend(lazily_made)
    except (ConfigError, RunError) as error:
        advice = " For a run that needs your own code, use clrl evaluate --video, or the report that clrl study writes."
        return f"{str(error).rstrip('.')}.{'' if trusted else advice}"
    return None
