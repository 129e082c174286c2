"""The published figures against the archives, and the archives against the studies that are said to give them."""

import importlib
import re
from types import SimpleNamespace

import pandas as pd
import pytest

from clrl.analysis.gathering import gather
from clrl.studies.config import read_study
from clrl.studies.identity import experiment_of
from clrl.studies.variants import expand_study
from tests.helpers import ROOT


@pytest.fixture
def tables(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("result_tables")


ARCHIVED = sorted(path.parent.name for path in ROOT.glob("experiments/*/results.tar.xz"))
LARGE = ("lifelong-methods", "split-mnist", "methods")


@pytest.mark.parametrize("name", [pytest.param(each, marks=[pytest.mark.slow] * (each in LARGE)) for each in ARCHIVED])
def test_a_study_resolves_to_the_settings_of_its_archives_runs(name):
    study = read_study(name, ["seeds=3"] if name == "demo" else [])
    planned = {cell.name: experiment_of(cell.candidates[0].config) for cell in expand_study(study)}
    archived = gather([ROOT / "experiments" / name]).variants
    assert sorted(variant.name for variant in archived) == sorted(planned)
    for variant in archived:
        assert variant.finished and {trial.seed for trial in variant.finished} <= {*study.settings.seeds}
        for trial in variant.finished:
            assert (experiment_of(trial.run.config), trial.sources.corrections) == (planned[variant.name], [])


def test_every_archive_has_a_table():
    named = " ".join(re.findall(r"<!-- \w+: (.+) -->", (ROOT / "docs/results.md").read_text())).split()
    assert [name for name in ARCHIVED if name not in named] == []


@pytest.mark.slow
def test_the_tables_of_results_are_those_of_the_archives(tables):
    page = tables.PAGE.read_text(encoding="utf-8")
    stale = re.sub(r"(-->\n\n)(\|.*\n)+", r"\1| old |\n| rows |\n", page)
    assert stale != page == tables.with_fresh_tables(stale)


def test_a_visits_return_is_the_mean_of_the_points_up_to_its_last_step(tables, monkeypatch):
    """The first visit is too short to log a return, and the others differ in length."""
    points = {"variant": "only", "seed": 0, "tag": "train/return", "step": [5, 11, 12, 31], "value": [1, 3, 10, 30]}
    runs = pd.DataFrame([{"variant": "only", "seed": 0, "status": "complete", "path": "any"}])
    run = SimpleNamespace(record=SimpleNamespace(boundaries=[1, 11, 31]))
    monkeypatch.setattr(tables.clrl, "load_run", lambda _: run)
    [(_, _, means)] = tables._visit_returns(SimpleNamespace(scalars=pd.DataFrame(points), runs=runs))
    assert means.to_dict() == {1: 2, 2: 20}
