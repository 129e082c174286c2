"""Evaluating only some of the tasks."""

import json

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clrl
from clrl.common.errors import Interrupted
from clrl.runs.records.recorder import Recorder
from clrl.runs.storage.checkpoints import Checkpoints
from tests.helpers import toy

pytestmark = pytest.mark.usefixtures("no_pictures")


def short(**evaluation):
    config = toy(tasks=5, steps=64, evaluation={"every": "auto", "probe_states": 8, **evaluation})
    config["sequence"]["tasks"][4]["eval_only"] = True
    return config


def long(count=30, **evaluation):
    config = toy(tasks=1, steps=32, evaluation={"tasks": "current", "episodes": 1, **evaluation})
    config["sequence"]["tasks"][0] |= {"repeat": count, "high": 1000}
    return config


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return clrl.train(short(), tmp_path_factory.mktemp("whole") / "run")


@pytest.mark.parametrize(
    ("evaluation", "played", "null"),
    [
        ({"tasks": "current"}, "0 0 1 1 2 2 3", {"forgetting", "forward_transfer"}),
        ({"tasks": "seen"}, "0 0 01 01 012 012 0123", {"forgetting", "forward_transfer"}),
        ({"tasks": "current", "full_every": 2}, "0 0 1 01234 2 2 3", {"forgetting", "forward_transfer"}),
        ({"tasks": "current", "full_every": 1}, "0 01234 1 01234 2 01234 3", set()),
    ],
)
def test_what_is_played_equals_a_whole_evaluations_and_the_rest_is_null(whole, out, evaluation, played, null):
    run = clrl.train(short(**evaluation), out())
    by_step = run.evaluations.groupby("step")["task_index"].unique()
    assert ["".join(map(str, tasks)) for tasks in by_step] == ["01234", *played.split(), "01234"]
    assert len(run.evaluations.merge(whole.evaluations)) == len(run.evaluations)
    for key in ("weights_sha256", "retention"):
        assert run.results[key] == whole.results[key]
    assert run.metrics == {name: None if name in null else value for name, value in whole.metrics.items()}
    assert run.results.get("null_reasons", {}).keys() == null
    scores = np.array(run.results["scores"], float)
    assert (np.isnan(scores) | (scores == np.array(whole.results["scores"]))).all()


def test_a_long_run_is_saved_at_some_boundaries_stored_compactly_and_resumed_exactly(out, monkeypatch):
    monkeypatch.setattr("clrl.evaluation.plan._MOST_SAVES", 3)
    saves, writes, save, write = [], [], Checkpoints.save, Recorder.write_results
    monkeypatch.setattr(Checkpoints, "save", lambda *given: saves.append(given[2] // 32) or save(*given))
    monkeypatch.setattr(Recorder, "write_results", lambda *a, **k: writes.append(a[2] // 32) or write(*a, **k))
    run = clrl.train(long(full_every=25), out())
    saved = {int(path.stem.removeprefix("segment-")) for path in run.path.glob("weights/*")}
    assert saved == set(saves) == set(writes) == {0, 10, 20, 25, 30}
    rows = json.loads((run.path / "results.json").read_text())["returns"]
    assert [number for number, row in enumerate(rows) if len(row) == 30] == [0, 25, 30]
    assert rows[7].keys() == {"6"}
    (warning,) = [each for each in run.results["warnings"] if "never learned" in each]
    assert warning.startswith("30 of the tasks, first 't0-1'")

    def die(step, total, activity):
        if step == 14 * 32:
            raise Interrupted("as if killed", 9)

    with pytest.raises(Interrupted):
        clrl.train(long(full_every=25), folder := out(), on_progress=die)
    resumed = clrl.resume(folder)
    assert resumed.results | {"train_seconds": 0} == run.results | {"train_seconds": 0}
    assert resumed.evaluations.equals(run.evaluations)


@pytest.mark.parametrize("tasks", ["current", "all"])
def test_tensorboard_has_a_long_runs_averages_wherever_a_whole_block_was_played(out, tasks):
    run = clrl.train(long(25, tasks=tasks), out())
    events, matrix = EventAccumulator(str(run.path)).Reload(), run.record.scores()

    def curve(group):
        return [point.value for point in events.Scalars(f"average/{group}/score")]

    rows = matrix[[0, -1]] if tasks == "current" else matrix
    assert curve("tasks_4-6") == pytest.approx(rows[:, 3:6].mean(1))
    assert curve("all_tasks") == pytest.approx(rows.mean(1))
    assert curve("current_task") == pytest.approx(matrix.diagonal(-1))
    assert not [tag for tag in events.Tags()["scalars"] if "t0-" in tag]
    assert ("eval/t0-7/score" in set(run.scalars["tag"])) == (tasks == "all")


def test_full_every_without_a_sparse_evaluation_is_pointed_out(out):
    run = clrl.train(toy(tasks=1, evaluation={"full_every": 5}), out())
    assert any("full_every changes nothing" in warning for warning in run.results["warnings"])
