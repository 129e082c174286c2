"""The runs, studies and archive of both releases open whole, resume, continue and report."""

import json
import shutil
import signal
import sys
from collections import Counter

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import clrl
from clrl.migrations import corrections
from clrl.runs.signals import StopRequest
from clrl.studies.jobs import run_job
from clrl.studies.runner import plan_study, run_study
from tests.release.stored import FIXTURES, RELEASES, copied, names_in, released

pytestmark = pytest.mark.usefixtures("no_pictures")
every_release = pytest.mark.parametrize("version", RELEASES)
# Between them, these hold every agent of both releases and the core methods.
QUICK = {
    "0.1": {"dqn-rehearsal", "dqn-repr", "ppo-anchors", "ppo-clear", "dqn-classic"},
    "0.2": {
        *("dqn-inferred", "dqn-redo", "ppo-continued", "ppo-resets", "ppo-tiles", "pqn-imm", "sac-anchors"),
        *("supervised-icarl", "continued", "dqn"),
    },
}


def each_in(folder, *versions):
    return pytest.mark.parametrize(
        ("version", "name"),
        [
            pytest.param(version, name, marks=() if name in QUICK[version] else pytest.mark.slow)
            for version in versions
            for name in names_in(version, folder)
        ],
    )


@pytest.fixture(autouse=True)
def own_module_is_forgotten():
    yield
    sys.modules.pop("own", None)
    gym.registry.pop("Dot-v0", None)


def newest_checkpoint(folder):
    return max((folder / "checkpoints").iterdir())


def arrays_in(checkpoint):
    """Without their names, which a later layout may change. One with a number for each task may be split up."""
    arrays = safetensors.numpy.load_file(checkpoint / "arrays.safetensors").values()
    return Counter(part.tobytes() for array in arrays for part in (array.ravel() if array.size <= 3 else [array]))


def save_at_once(folder):
    enter = StopRequest.__enter__

    def enter_and_stop(self):
        enter(self)
        signal.raise_signal(signal.SIGTERM)
        return self

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StopRequest, "__enter__", enter_and_stop)
        clrl.resume(folder)


def check_opens_whole(folder):
    """Saving it at once loses no array."""
    stored = newest_checkpoint(folder)
    arrays = arrays_in(stored)
    save_at_once(folder)
    again = newest_checkpoint(folder)
    assert again != stored and again.name.split("-")[2] == stored.name.split("-")[2]
    assert (arrays - arrays_in(again)).total() == 0


def check_replays(folder):
    run, played = clrl.load_run(folder), clrl.evaluate(folder)
    last = run.evaluations.query(f"step == {run.results['steps']}")
    assert played["step"] == run.results["steps"] and set(played["tasks"]) == set(last["task"])
    for task, result in played["tasks"].items():
        assert result["returns"] == pytest.approx(list(last["return"][last["task"] == task]), rel=1e-5)


def check_reaches(expected, folder, last_stored, is_corrected):
    start, reached = (safetensors.numpy.load_file(path) for path in (last_stored, max((folder / "weights").iterdir())))
    if not is_corrected:
        # RePR's student starts at its teacher, so Adam turns rounding errors, which differ by processor, into steps.
        tolerance = 1e-2 if folder.name == "dqn-repr" else 1e-4
        assert [name for name in expected if not np.allclose(reached[name], expected[name], 1e-4, tolerance)] == []
        return
    # A correction changes a method's share of each step. The agent's share is as it was, on the same random numbers,
    # so the weights must still travel the release's way, and about as far.
    names = [name for name in expected if "normalizer" not in name and expected[name].dtype.kind == "f"]
    theirs, ours = (
        np.concatenate([(end[name] - start[name]).ravel() for name in names]) for end in (expected, reached)
    )
    assert theirs @ ours > 0.5 * np.linalg.norm(theirs) * np.linalg.norm(ours)
    assert 0.5 < np.linalg.norm(ours) / np.linalg.norm(theirs) < 2


@every_release
def test_the_runs_hold_every_method_and_agent_of_their_release(version):
    settings = json.loads((FIXTURES / f"settings-{version}.json").read_text())
    configs = [clrl.load_run(released(version) / "runs" / name).config for name in names_in(version, "runs")]
    assert {method for config in configs for method in config["methods"]} == settings["methods"].keys()
    assert {config["agent"]["algorithm"] for config in configs} == settings["agent"].keys()


@each_in("runs", *RELEASES)
def test_a_run_opens_whole_replays_its_record_and_resumes_to_the_releases_weights(version, name, tmp_path):
    folder = copied(version, f"runs/{name}", tmp_path)
    before, last_stored = clrl.load_run(folder), max((folder / "weights").iterdir())
    rows, episodes = before.results["returns"], before.evaluations
    check_replays(folder)
    check_opens_whole(folder)
    after = clrl.resume(folder)
    assert after.status == "complete" and not after.results["restarted_episodes"]
    assert after.results["returns"][: len(rows)] == rows and len(after.results["returns"]) > len(rows)
    assert after.evaluations[episodes.columns][: len(episodes)].equals(episodes)
    expected = safetensors.numpy.load_file(released(version) / "final-weights" / f"{name}.safetensors")
    check_reaches(expected, folder, last_stored, bool(corrections(before.config, 1)))


@each_in("presets", "0.1")
def test_a_run_of_a_preset_resumes_and_continues(version, name, tmp_path):
    folder = copied(version, f"presets/{name}", tmp_path)
    rows = clrl.load_run(folder).results["returns"]
    parent = clrl.resume(folder).results
    assert parent["status"] == "complete" and parent["returns"][: len(rows)] == rows
    child = clrl.train({"continue_from": folder}, tmp_path / "child").results
    assert child["returns"][: len(parent["returns"])] == parent["returns"] and child["steps"] == 2 * parent["steps"]


@each_in("finished", "0.2")
def test_a_finished_run_replays_its_record_and_continues(version, name, tmp_path, monkeypatch):
    folder = copied(version, f"finished/{name}", tmp_path)
    monkeypatch.chdir(tmp_path)
    check_replays(folder)
    parent, child = clrl.load_run(folder), clrl.train({"continue_from": folder}, "child")
    assert child.results["returns"][: len(parent.results["returns"])] == parent.results["returns"]
    assert child.results["steps"] == parent.results["steps"] + 128
    assert (child.config["agent"], child.config["methods"]) == (parent.config["agent"], parent.config["methods"])


@pytest.mark.parametrize(("version", "name"), [("0.1", "ppo-anchors"), ("0.1", "ppo-clear"), ("0.2", "dqn-rehearsal")])
@pytest.mark.slow
def test_a_run_pools_with_a_new_seed_unless_its_method_was_corrected(version, name, tmp_path):
    folder = copied(version, f"runs/{name}", tmp_path)
    is_corrected = corrections(clrl.resume(folder).config, 1)
    clrl.train(folder / "config.yaml", folder.with_name("new"), overrides=["seed=1"])
    summary = clrl.load_study(folder.parent).summary.query("metric == 'final_score'")
    assert summary["seeds"].tolist() == ([1, 1] if is_corrected else [2])


def test_both_releases_work_is_reported_as_it_was_left(cli, tmp_path):
    shutil.copytree(released("0.1") / "study", tmp_path / "all/study")
    shutil.copytree(released("0.1") / "runs/dqn-rehearsal", tmp_path / "all/run")
    shutil.copytree(released("0.2") / "finished/pqn", tmp_path / "all/finished")
    status, _, errors = cli("report", tmp_path / "all", "--out", tmp_path / "report")
    assert status == 0, errors
    page = next((tmp_path / "report").glob("*.html")).read_text()
    assert all(name in page for name in ("fine-tuning", "l2", "pseudo_rehearsal", "imm")) and "left out" not in page


@pytest.mark.slow
def test_the_archive_is_reported_with_the_scores_that_its_release_read(cli, tmp_path):
    archive, columns = released("0.2") / "archive", ["variant", "seed", "final_score", "forgetting"]
    then = pd.read_csv(released("0.2") / "archive-metrics.csv")
    pd.testing.assert_frame_equal(clrl.load_study(archive).metrics[columns], then[columns], check_dtype=False)
    status, _, errors = cli("report", archive, "--out", tmp_path)
    assert status == 0, errors


@every_release
def test_a_half_finished_study_runs_only_what_is_left_and_pools_its_seeds(version, tmp_path):
    folder, config, ran = copied(version, "study", tmp_path), released(version) / "study.yaml", []
    before = {path.name for path in (folder / "runs").iterdir()}

    def here(jobs, stop):
        ran.extend(jobs)
        return ((job, run_job(job)) for job in jobs)

    assert run_study(plan_study(config, folder), here) == {}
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
    assert run_study(plan_study(config, folder), here) == {} and ran == []
