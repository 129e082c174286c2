"""`clrl study`, `clrl report` and `clrl archive`."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from clrl.cli.terminal import exit_on_signal, print_table, printable

if TYPE_CHECKING:
    from clrl.reports.table import Table
    from clrl.reports.writing import Report
    from clrl.studies.executors import Demands, Executor
    from clrl.studies.plan import Plan

_PIPED_WIDTH = 200
_COLUMN_GAP = 3

commands = typer.Typer()


@commands.command()
def study(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A study's name or a YAML file.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as seeds=5 or sequence.steps_per_task=5k."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, studies/NAME.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the study and list its runs.")] = False,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs at a time. By default, as many as fit.")
    ] = None,
    executor: Annotated[Literal["local", "ray", "slurm"], typer.Option(help="Where the runs are done.")] = "local",
) -> None:
    """Run variants over seeds, and report on them. Calling it again continues the study."""
    from clrl.studies.runner import check_plan, plan_study, raise_failures, run_study

    plan = plan_study(config, out, overrides or [])
    chosen = _executor(executor, plan, workers, check_plan(plan, runs_here=executor == "local"))
    if dry_run:
        _print_plan(plan)
        return
    print(printable(f"Running the study in {plan.folder.path}"), flush=True)
    with exit_on_signal():
        failures = run_study(plan, chosen)
    from clrl.reports import writing

    _print_report(writing.report([plan.folder.path], trusted=True))
    raise_failures(failures, plan.folder)


@commands.command()
def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Studies, runs, archives, or folders of them.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default PATH/report for one folder, or else ./report.")
    ] = None,
    statistic: Annotated[
        Literal["mean", "iqm"] | None, typer.Option(help="Over seeds. By default the study's, or the mean.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variant to compare the others with.")
    ] = None,
    variant: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Show only this variant. Repeat it for more.")
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="METRIC", help="A column of the summary. Repeat it for more.")
    ] = None,
    width: Annotated[float, typer.Option(metavar="INCHES", help="Of the figures, as they will be printed.")] = 9.0,
    video: Annotated[bool, typer.Option("--video", help="Film tasks just after learning, and at the end.")] = False,
) -> None:
    """Write tables, figures and one HTML page from runs or a study, finished or not."""
    from clrl.reports import writing

    _print_report(
        writing.report(
            folders,
            out,
            statistic=statistic,
            baseline=baseline,
            variants=variant or (),
            columns=column or (),
            width=width,
            video=video,
        )
    )


@commands.command()
def archive(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study, a run, or a folder of them.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Such as results.tar.xz.")],
) -> None:
    """Write one small file without checkpoints, from which `clrl report` gives the same tables and curves."""
    from clrl.analysis.archive import write_archive

    written = write_archive(folder, out)
    print(printable(f"Archive: {written} ({written.stat().st_size / 1000:,.0f} kB)"))


def evaluate_study(folder: Path, episodes: int) -> None:
    """For `clrl evaluate`."""
    from clrl.reports import writing
    from clrl.studies.executors.local import LocalExecutor
    from clrl.studies.folder import StudyFolder
    from clrl.studies.runner import raise_failures, reevaluate_study

    with exit_on_signal():
        raise_failures(reevaluate_study(StudyFolder(folder), episodes, LocalExecutor()), StudyFolder(folder))
    _print_report(writing.report([folder], trusted=True))


def _executor(name: str, plan: "Plan", workers: int | None, demands: "Demands") -> "Executor":
    from clrl.studies.executors.local import LocalExecutor
    from clrl.studies.executors.ray import RayExecutor
    from clrl.studies.executors.slurm import SlurmExecutor

    if name == "slurm":
        return SlurmExecutor(plan.folder.logs, plan.study.settings.slurm, workers)
    return RayExecutor(demands, workers) if name == "ray" else LocalExecutor(workers, demands.job_bytes)


def _print_plan(plan: "Plan") -> None:
    plan.choose()
    for line in plan.news():
        print(printable(line))
    jobs = [*plan.tuning_jobs(), *plan.reporting_jobs()]
    statuses = [job.status() for job in jobs]
    rows = ((job.label, status, job.name) for job, status in zip(jobs, statuses, strict=True))
    print_table(("run", "status", "folder"), rows, text_columns=3)
    print(printable(f"{len(jobs)} runs in {plan.folder.runs}, of which {statuses.count('complete')} are complete."))
    for cell in plan.cells:
        if cell.name not in plan.choices:
            print(printable(f"After tuning, {cell.name} adds {len(plan.study.settings.seeds)} seeds."))


def _print_report(written: "Report") -> None:
    for note in written.notes:
        print(printable(note))
    for section in written.sections:
        print(f"\n{printable(section.title)}")
        _print_summary(section.summary)
        for text in (*section.notes, *section.film_notes):
            print(printable(text))
    print()
    for line in written.findings:
        print(printable(line))
    print(printable(f"Report: {written.path}"))


def _print_summary(table: "Table") -> None:
    """Intervals go on a line of their own, and columns that the terminal has no room for go in a second table."""
    rows = []
    for cells in table.shown():
        rows.append([cell.text for cell in cells])
        if any(cell.detail for cell in cells):
            rows.append([cell.detail for cell in cells])
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(table.header, *rows, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
    parts = [[0, 1]]
    for column in range(2, len(widths)):
        if sum(widths[each] for each in parts[-1]) + widths[column] > room + _COLUMN_GAP:
            parts.append([0])
        parts[-1].append(column)
    for part in parts:
        kept = [[row[each] for each in part] for row in rows]
        print_table([table.header[each] for each in part], [row for row in kept if any(row)])
        print()
