"""`clrl.study`, which does from Python what the command does. `clrl.report` is the other half."""

from pathlib import Path

from clrl.analysis.study import Study, load_study
from clrl.config.overrides import Overrides
from clrl.config.resolve import ConfigSource
from clrl.reports.writing import report
from clrl.studies.executors.local import LocalExecutor
from clrl.studies.runner import check_plan, plan_study, raise_failures, run_study


def study(
    config: ConfigSource, out: str | Path | None = None, *, overrides: Overrides = (), workers: int | None = None
) -> Study:
    """Run or continue a study on this machine, from a name, a YAML file or a mapping, and write its report."""
    plan = plan_study(config, out, overrides)
    failures = run_study(plan, LocalExecutor(workers, check_plan(plan, runs_here=True).job_bytes))
    report([plan.folder.path], trusted=True)
    raise_failures(failures, plan.folder)
    return load_study(plan.folder.path)
