"""Files that were cut short, emptied or deleted after a run had written them."""

import os
import shutil

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import clrl
from clrl.runs.records.measures import own_metrics
from clrl.runs.storage.checkpoints import Checkpoints
from tests.helpers import outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
CONFIG = toy(checkpoint={"every": 32}, log_every=8, evaluation={"every": 32})
TABLES = ["evaluations.csv", "scalars.csv"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return clrl.train(CONFIG, tmp_path_factory.mktemp("unbroken"))


@pytest.fixture
def stopped(out):
    train_until(CONFIG, folder := out(), 100)
    return folder


@pytest.mark.parametrize("name", TABLES)
def test_rows_that_a_table_has_lost_are_written_again_from_an_earlier_checkpoint(name, stopped, unbroken, caplog):
    os.truncate(stopped / name, Checkpoints(stopped / "checkpoints").newest()["recorder"]["logs"][name] - 5)
    assert outcome(clrl.resume(stopped).path) == outcome(unbroken.path)
    assert f"{name} has lost rows" in caplog.text


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("size", [*(pytest.param(size, marks=pytest.mark.slow) for size in (None, 0, 9)), 330])
def test_rows_that_no_checkpoint_can_write_again_are_declared_missing(name, size, stopped, unbroken):
    os.truncate(stopped / name, size) if size is not None else (stopped / name).unlink()
    stopped_at = clrl.load_run(stopped).results["steps"]
    run = clrl.resume(stopped)
    assert any(warning.startswith(f"{name} was damaged, and lacks its rows") for warning in run.results["warnings"])
    assert run.results["returns"] == unbroken.results["returns"]
    table, whole = (getattr(each, name.removesuffix(".csv")) for each in (run, unbroken))
    table = table[table["step"] != stopped_at].reset_index(drop=True)
    assert table["step"].max() == 140
    assert table.equals(whole[whole["step"].isin(table["step"])].reset_index(drop=True))


@pytest.mark.parametrize("lost", [slice(-1, None), slice(5, 6), slice(5, 9)], ids=["last", "one", "an evaluation"])
def test_a_finished_run_whose_table_lost_rows_has_no_area(lost, unbroken, out, caplog):
    shutil.copytree(unbroken.path, folder := out())
    assert own_metrics(clrl.load_run(folder))["learning_curve_area"] is not None and "lost rows" not in caplog.text
    lines = (folder / "evaluations.csv").read_bytes().splitlines(keepends=True)
    del lines[lost]
    (folder / "evaluations.csv").write_bytes(b"".join(lines))
    metrics = own_metrics(clrl.load_run(folder))
    assert metrics["learning_curve_area"] is None and "has lost rows" in caplog.text
    assert metrics["final_score"] == unbroken.metrics["final_score"]


@pytest.mark.parametrize("size", [None, 1000])
def test_a_resume_writes_a_cut_events_file_again(size, stopped, unbroken):
    (path,) = stopped.glob("events.*")
    path.unlink() if size is None else os.truncate(path, size)
    clrl.resume(stopped)
    mended, whole = (EventAccumulator(str(each), {"tensors": 0}).Reload() for each in (stopped, unbroken.path))
    for tag in {*unbroken.scalars["tag"], "config/text_summary"}:
        assert [event.step for event in mended.Tensors(tag)] == [event.step for event in whole.Tensors(tag)]


@pytest.mark.parametrize("name", ["results.json", "provenance.json"])
def test_a_truncated_record_stops_nothing_and_is_written_again(name, unbroken, out):
    shutil.copytree(unbroken.path, folder := out())
    os.truncate(folder / name, 40)
    assert clrl.evaluate(folder)["tasks"]["t1"]["return"] == unbroken.results["returns"][-1][1]
    assert outcome(clrl.resume(folder).path) == outcome(unbroken.path)


def test_truncated_results_with_no_checkpoint_behind_them_are_not_trained_over(unbroken, out):
    shutil.copytree(unbroken.path, folder := out(), ignore=shutil.ignore_patterns("checkpoints"))
    os.truncate(folder / "results.json", 40)
    with pytest.raises(clrl.ConfigError, match=r"results\.json: cannot be read"):
        clrl.resume(folder)


def test_a_running_tensorboard_forgets_the_points_that_a_resume_abandons(stopped, unbroken):
    watching = EventAccumulator(str(stopped), size_guidance={"tensors": 0}).Reload()
    shutil.rmtree(max((stopped / "checkpoints").iterdir()))
    shutil.rmtree(max((stopped / "checkpoints").iterdir()))
    clrl.resume(stopped)
    expected = unbroken.scalars.query("tag == 'sequence/task'")["step"].tolist()
    for board in (watching, EventAccumulator(str(stopped), size_guidance={"tensors": 0})):
        assert [event.step for event in board.Reload().Tensors("sequence/task")] == expected
