"""Everything that a report shows of one comparison."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from clrl.analysis.comparison import Comparison, Row
from clrl.analysis.gathering import Variant
from clrl.analysis.untrusted import rebuilding_safely
from clrl.common.errors import ConfigError, RunError
from clrl.report import compass, points, samples, scores, timelines
from clrl.report.matrices import matrices
from clrl.report.notes import notes_on
from clrl.report.style import Picture, Styles, house_style, styles_of
from clrl.report.table import Column, Table
from clrl.report.tables import detail_tables, summary_table
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.logs import slugs


@dataclass
class Section:
    title: str
    summary: Table
    notes: list[str]
    tables: list[Table]
    figures: dict[str, list[Picture]]
    """By heading."""
    samples: list[Picture] = field(default_factory=list)
    sample_notes: list[str] = field(default_factory=list)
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


def build_section(comparison: Comparison, trusted: bool, columns: Sequence[Column], inches: float) -> Section:
    styles = styles_of(comparison)
    # The products are small, and more threads would only spin.
    with house_style(inches), threadpool_limits(1):
        figures = _figures(comparison, styles, columns)
        summary, tables = summary_table(comparison, columns), detail_tables(comparison)
        section = Section(comparison.title, summary, notes_on(comparison), tables, figures)
        # Cut by bytes first, which is how file systems limit a name.
        names = slugs([variant.name.encode()[:120].decode(errors="ignore") for variant in comparison.variants])
        for row, variant, name in zip(comparison.rows, comparison.variants, names, strict=True):
            if variant.finished:
                _add_compass(section, row, variant, name, styles)
                _add_samples(section, variant, name, trusted)
    return section


def _figures(comparison: Comparison, styles: Styles, columns: Sequence[Column]) -> dict[str, list[Picture]]:
    return {
        "Overview": [*points.overview(comparison, styles, columns), *points.trade_offs(comparison, styles)],
        "Curves": [*scores.average_curves(comparison, styles), *scores.task_curves(comparison, styles)],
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


def _add_samples(section: Section, variant: Variant, name: str, trusted: bool) -> None:
    run, methods = variant.finished[0].run, compass.loaded_methods(variant.config).values()
    if run is None or not any(method is not None and "generative" in method.traits for method in methods):
        return
    if not RunFolder(run.path).checkpoints.is_dir():
        section.sample_notes.append(f"{variant.name}: no states are shown, since they need the run's checkpoints.")
        return
    try:
        with nullcontext() if trusted else rebuilding_safely(run.path):
            section.samples += samples.sample_figures(run, f"samples-{name}", variant.name)
    except (ConfigError, RunError) as error:
        advice = "" if trusted else " The report that clrl study writes may import what a config names."
        section.sample_notes.append(f"{variant.name}: no states are shown: {str(error).rstrip('.')}.{advice}")
