import json
from pathlib import Path

import pytest

import clrl
from clrl.runs.storage.results import Results, parse_results
from tests.studies.synthetic import config_of, write_run

FIXTURES = Path(__file__).parents[1] / "fixtures"
WRITTEN = {"status": "complete", "tasks": ["a", "b"], "order": [[0], [1]], "low": [0, 10], "high": [100, 20]}


@pytest.mark.parametrize("name", ["dqn-classic", "ppo-ant"])
def test_a_released_file_is_written_again_as_it_was(name):
    path = FIXTURES / "format-1" / name / "results.json"
    stored = json.loads(path.read_text())
    assert parse_results(stored, path).to_json() == stored


def test_scores_and_metrics_follow_from_the_returns_and_are_null_where_those_are():
    record = Results(**WRITTEN, returns=[[0, None], [80, None], [20, 15]], metrics={"own": 3}, later_field=1)
    written = json.loads(json.dumps(record.to_json(), allow_nan=False))
    assert written["scores"] == [[0, None], [0.8, None], [0.2, 0.5]]
    expected = {"final_score": 0.35, "learned_score": 0.65, "forgetting": 0.6, "backward_transfer": -0.6}
    assert written["metrics"] == pytest.approx(expected | {"forward_transfer": None, "own": 3})
    assert written["isolated_forgetting"] == [[None, None], [pytest.approx(0.6), None]]
    assert written["later_field"] == 1
    assert "error" not in written


def test_one_trained_task_without_a_range_makes_every_score_raw():
    written = Results(**WRITTEN | {"high": [100, 10]}, returns=[[0, 1], [80, 2], [20, 15]]).to_json()
    assert (written["score_scale"], written["scores"][-1]) == ("raw", [20, 15])
    assert written["score_note"].endswith("is known for b.")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"returns": [[0], ["many"]]}, "returns: Input should be a valid number"),
        ({"returns": [[0]]}, "has 2 rows of returns, not 1"),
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
