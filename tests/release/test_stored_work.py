"""Runs and a study that release 0.1 wrote. If one of these fails, migrate the format; never write them anew."""

import json
import shutil
import signal
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

import clrl
from clrl.config.resolve import resolve_config
from clrl.runs.signals import StopRequest
from clrl.studies.identity import experiment_of
from clrl.studies.jobs import run_job
from clrl.studies.runner import plan_study, run_study
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("no_pictures")
RELEASE = ROOT / "tests/fixtures/release-0.1"
NAMES = sorted(path.name for path in (RELEASE / "runs").iterdir())
CORRECTED: dict[str, str] = {
    "ppo-clear": "replayed advantages were raw beside standardised new ones, so their weight followed the rewards",
    "ppo-hat": "the embeddings' magnified gradient entered the clip, and shrank that of the weights",
}
"""Runs that now go on differently from the release, each with the wrong result that was corrected."""


@pytest.fixture(params=NAMES)
def stored(request, tmp_path):
    return shutil.copytree(RELEASE / "runs" / request.param, tmp_path / "runs" / request.param)


def newest_checkpoint(folder):
    return max((folder / "checkpoints").iterdir())


def arrays_in(checkpoint):
    """Without their names, which a later layout may change."""
    arrays = safetensors.numpy.load_file(checkpoint / "arrays.safetensors")
    return Counter(array.tobytes() for array in arrays.values() if array.size)


def test_the_runs_hold_every_method_and_both_agents():
    configs = [clrl.load_run(RELEASE / "runs" / name).config for name in NAMES]
    assert len({method for config in configs for method in config["methods"]}) == 21
    assert {config["agent"]["algorithm"] for config in configs} == {"ppo", "dqn"}


def test_a_run_opens_whole_so_that_saving_it_at_once_loses_no_array(stored, monkeypatch):
    enter, released = StopRequest.__enter__, newest_checkpoint(stored)

    def enter_and_stop(self):
        enter(self)
        signal.raise_signal(signal.SIGTERM)
        return self

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StopRequest, "__enter__", enter_and_stop)
        clrl.resume(stored)
    again = newest_checkpoint(stored)
    assert again != released and again.name.endswith("step-96")
    assert (arrays_in(released) - arrays_in(again)).total() == 0
    assert clrl.resume(stored).status == "complete"


def test_a_run_evaluates_to_the_returns_that_it_recorded(stored):
    recorded = clrl.load_run(stored).evaluations.query("step == 96").groupby("task")["return"].agg(list)
    played = clrl.evaluate(stored)
    assert played["step"] == 96 and list(played["tasks"]) == ["a", "b", "c"]
    for task, result in played["tasks"].items():
        assert result["returns"] == pytest.approx(recorded[task], rel=1e-5)


def test_a_run_resumes_to_the_weights_that_the_release_reached(stored):
    before = clrl.load_run(stored)
    rows, episodes = before.results["returns"], before.evaluations
    after = clrl.resume(stored)
    assert after.status == "complete" and not after.results["restarted_episodes"]
    assert after.results["returns"][: len(rows)] == rows and len(after.results["returns"]) == 4
    assert after.evaluations[episodes.columns][: len(episodes)].equals(episodes)
    expected = safetensors.numpy.load_file(RELEASE / "final-weights" / f"{stored.name}.safetensors")
    reached = safetensors.numpy.load_file(stored / "weights/segment-003.safetensors")
    # RePR's student starts at its teacher, so Adam turns rounding errors, which differ by processor, into whole steps.
    tolerance = 1e-2 if stored.name == "dqn-repr" else 1e-4
    differing = [name for name in expected if not np.allclose(reached[name], expected[name], 1e-4, tolerance)]
    assert bool(differing) == (stored.name in CORRECTED), differing


@pytest.mark.parametrize("stored", ["ppo-anchors", "dqn-rehearsal", "ppo-clear", "dqn-repr"], indirect=True)
def test_a_run_pools_with_a_new_seed(stored):
    clrl.resume(stored)
    clrl.train(stored / "config.yaml", stored.with_name("new"), overrides=["seed=1"])
    summary = clrl.load_study(stored.parent).summary.query("metric == 'final_score'")
    assert summary["seeds"].tolist() == [2]


def test_runs_and_the_study_are_reported_as_they_were_left(cli, tmp_path):
    shutil.copytree(RELEASE / "study", tmp_path / "all/study")
    shutil.copytree(RELEASE / "runs/dqn-rehearsal", tmp_path / "all/run")
    status, _, errors = cli("report", tmp_path / "all", "--out", tmp_path / "report")
    assert status == 0, errors
    page = next((tmp_path / "report").glob("*.html")).read_text()
    assert all(name in page for name in ("fine-tuning", "l2", "pseudo_rehearsal")) and "left out" not in page


def test_a_half_finished_study_runs_only_what_is_left_and_pools_its_seeds(tmp_path):
    folder, ran = shutil.copytree(RELEASE / "study", tmp_path / "study"), []
    before = {path.name for path in (folder / "runs").iterdir()}

    def here(jobs, stop):
        ran.extend(jobs)
        return ((job, run_job(job)) for job in jobs)

    assert run_study(plan_study(RELEASE / "study.yaml", folder), here) == {}
    assert sorted(job.label for job in ran) == [
        f"{name}, seed 1" for name in ("fine-tuning", "l2", "random", "scratch a", "scratch b")
    ]
    (resumed,) = [job for job in ran if job.name in before]
    assert len(json.loads((resumed.path / "provenance.json").read_text())["starts"]) == 2
    study = clrl.load_study(folder)
    seeds = study.summary.set_index(["metric", "variant"])["seeds"]
    assert seeds["final_score"][["fine-tuning", "l2"]].tolist() == [2, 2]
    assert study.visits["scratch_area"].notna().all() and len(study.visits) == 8
    ran.clear()
    assert run_study(plan_study(RELEASE / "study.yaml", folder), here) == {} and ran == []


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_config_is_the_same_experiment_when_it_is_resolved_again(name):
    path = RELEASE / "runs" / name
    assert experiment_of(resolve_config(path / "config.yaml").to_dict()) == experiment_of(clrl.load_run(path).config)
