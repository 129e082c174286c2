import json

import numpy as np
import pytest

import clrl
from clrl.runs.storage.results import Results, parse_results
from tests.release.stored import released
from tests.studies.synthetic import config_of, write_run

WRITTEN = {"status": "complete", "tasks": ["a", "b"], "order": [[0], [1]], "low": [0, 10], "high": [100, 20]}


@pytest.mark.parametrize("name", ["dqn-classic", "ppo-ant"])
def test_a_released_file_keeps_every_value(name):
    path = released("0.1") / "presets" / name / "results.json"
    stored = json.loads(path.read_text())
    written = parse_results(stored, path).to_json() | {"format_version": 1}
    assert {key: written[key] for key in stored} == stored


def test_scores_and_metrics_follow_from_the_returns_and_are_null_where_those_are():
    record = Results(**WRITTEN, returns=[[0, None], [80, None], [20, 15]], metrics={"own": 3}, later_field=1)
    written = json.loads(json.dumps(record.to_json(), allow_nan=False))
    assert written["scores"] == [[0, None], [0.8, None], [0.2, 0.5]]
    expected = {"final_score": 0.35, "learned_score": 0.65, "forgetting": 0.6, "backward_transfer": -0.6}
    assert written["metrics"] == pytest.approx(expected | {"forward_transfer": None, "own": 3})
    assert written["isolated_forgetting"] == [[None, None], [pytest.approx(0.6), None]]
    assert written["later_field"] == 1
    assert "error" not in written


def test_compact_rows_mean_what_full_ones_do_and_a_null_metric_has_its_reason(tmp_path):
    sequence = {"tasks": list("abc"), "order": [[0], [1], [2]], "low": [0] * 3, "high": [10] * 3}
    compact = Results(**WRITTEN | sequence, returns=[[0, 1, 2], {0: 8}, {1: 7}, [2, 3, 6]])
    written = json.loads(json.dumps(compact.to_json(), allow_nan=False))
    assert (written["returns"][1], written["scores"][2]) == ({"0": 8}, {"1": 0.7})
    assert written["isolated_forgetting"] == [{}, {}, {"1": pytest.approx(0.4)}]
    assert written["metrics"]["backward_transfer"] == pytest.approx(-0.5)
    assert written["null_reasons"].keys() == {name for name, value in written["metrics"].items() if value is None}
    assert "each earlier task at every boundary" in written["null_reasons"]["forgetting"]
    expected = [[0, 1, 2], [8, np.nan, np.nan], [np.nan, 7, np.nan], [2, 3, 6]]
    np.testing.assert_array_equal(parse_results(written, tmp_path).matrix(), expected)


def test_one_trained_task_without_a_range_makes_every_score_raw():
    written = Results(**WRITTEN | {"high": [100, 10]}, returns=[[0, 1], [80, 2], [20, 15]]).to_json()
    assert (written["score_scale"], written["scores"][-1]) == ("raw", [20, 15])
    assert written["score_note"].endswith("is known for b.")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"returns": [[0], ["many"]]}, "returns: Input should be a valid number"),
        ({"returns": [[0]]}, "has 2 rows of returns, not 1"),
        ({"returns": [[0], {"1": 5}]}, "names a task that is not in tasks"),
        ({"low": []}, "an entry for each of the 1 tasks"),
        ({"order": [[1]]}, "order names a task"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, message):
    path = write_run(tmp_path / "run", config_of(["a"]), [[0], [1]]) / "results.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(clrl.ConfigError, match=f"results.json: is damaged: .*{message}"):
        clrl.load_run(path.parent)


@pytest.mark.parametrize("row", ["0,0,1,0,a,0,1.0.5,,9,0", "0,0,1,7,a,0,1,,9,0", "0,0,1,0,a,0,10,0,1,0,a,0,1,,9,0"])
def test_a_damaged_table_is_refused_by_name(tmp_path, row):
    path = write_run(tmp_path / "run", config_of(["a"]), [[0], [1]]) / "evaluations.csv"
    path.write_text(f"{path.read_text()}{row}\n")
    with pytest.raises(clrl.ConfigError, match=r"evaluations\.csv: "):
        clrl.load_study(path.parent)
