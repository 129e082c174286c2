"""The examples of docs/trackers.md. They need packages that only `make test-trackers` installs."""

import re
from importlib.util import find_spec

import pytest

import clrl
from tests.helpers import ROOT, toy

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "trackers.md").read_text(), re.DOTALL)


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))

    def run(package):
        if find_spec(package) is None:
            pytest.skip(f"needs {package}")
        (code,) = [each for each in EXAMPLES if f"import {package}\n" in each]
        if "runs/first" in code:
            clrl.train(toy(methods=["ewc"]), "runs/first")
        exec(code, names := {})
        return names

    return run


def test_weights_and_biases_stores_every_point_offline(example, tmp_path):
    run = example("wandb")["run"]
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    points = {}
    for history in (Record.FromString(data).history for data in leveldb_records(path.read_bytes())):
        points |= {(history.step.num, item.key or item.nested_key[0]): float(item.value_json) for item in history.item}
    assert len(run.scalars) > 20
    assert [points[step, tag] for step, tag, _ in run.scalars.to_numpy()] == run.scalars["value"].tolist()


def leveldb_records(data):
    """W&B's file is a LevelDB log after a header of seven bytes, and its package has no public reader."""
    at, record = 7, b""
    while (at := at + (left if (left := -at % 32768) < 7 else 0)) < len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield record
            record = b""


def test_mlflow_stores_the_curves_and_settings_in_a_local_folder(example, tmp_path):
    names = example("mlflow")
    run, mlflow = names["run"], names["mlflow"]
    stored = mlflow.last_active_run()
    curve = mlflow.MlflowClient().get_metric_history(stored.info.run_id, "eval/t0/return")
    expected = run.scalars.query("tag == 'eval/t0/return'")[["step", "value"]].to_numpy().tolist()
    assert [[point.step, point.value] for point in curve] == expected
    assert stored.data.metrics["metrics/final_score"] == pytest.approx(run.metrics["final_score"])
    assert stored.data.params["methods.ewc.states"] == "16"
    assert len(list(tmp_path.glob("mlruns/**/results.json"))) == 1


def test_optuna_trains_with_what_it_suggests_and_finds_the_best_run(example):
    search = example("optuna")["search"]
    runs = [clrl.load_run(f"search/{trial.number}") for trial in search.trials]
    assert [run.config["methods"]["ewc"]["strength"] for run in runs] == [t.params["strength"] for t in search.trials]
    assert search.best_value == max(run.metrics["final_score"] for run in runs)
