"""`clrl.study` and `clrl.report`, which do from Python what the commands do."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from clrl.analysis.study import Study, load_study
from clrl.config.overrides import Overrides
from clrl.config.resolve import ConfigSource
from clrl.reports.style import WIDTH
from clrl.reports.writing import Report, write_report
from clrl.studies.config import Statistic
from clrl.studies.executors.local import LocalExecutor
from clrl.studies.runner import check_plan, plan_study, raise_failures, run_study


def study(
    config: ConfigSource, out: str | Path | None = None, *, overrides: Overrides = (), workers: int | None = None
) -> Study:
    """Run or continue a study on this machine, from a name, a YAML file or a mapping, and write its report."""
    plan = plan_study(config, out, overrides)
    failures = run_study(plan, LocalExecutor(workers, check_plan(plan, runs_here=True)))
    write_report([plan.folder.path], trusted=True)
    raise_failures(failures, plan.folder)
    return load_study(plan.folder.path)


def report(
    paths: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    *,
    statistic: Statistic | None = None,
    baseline: str | None = None,
    variants: Sequence[str] = (),
    columns: Sequence[str] = (),
    width: float = WIDTH,
    video: bool = False,
) -> Report:
    """Write the report of studies, runs or archives. Its `figures` and `tables` are there by name, to restyle."""
    paths = [paths] if isinstance(paths, str | PathLike) else list(paths)
    return write_report(
        paths, out, statistic=statistic, baseline=baseline, variants=variants, columns=columns, width=width, video=video
    )
