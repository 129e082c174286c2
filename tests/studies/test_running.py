import json

import pytest

import clrl
from clrl.analysis.archive import write_archive
from clrl.analysis.gathering import gather
from clrl.analysis.study import load_study
from clrl.common.errors import ConfigError
from clrl.studies.executors import local
from clrl.studies.executors.local import LocalExecutor
from clrl.studies.executors.slurm import Requeueable, SlurmExecutor
from clrl.studies.folder import StudyFolder
from clrl.studies.jobs import run_job
from clrl.studies.runner import plan_study, reevaluate_study, run_study
from tests.evaluation.test_baselines import config, cue
from tests.studies.tiny import EXPERIMENT, Inline, run, run_paths, troubled, write_tiny

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return clrl.train(EXPERIMENT | {"threads": 1}, tmp_path_factory.mktemp("unbroken"))


def test_calling_again_runs_only_what_is_new_or_changed(tmp_path):
    source, out = write_tiny(tmp_path, variants={"a": {}, "b": {"agent.gamma": 0.5}}), tmp_path / "out"
    assert run(source, out) == ["a, seed 0", "b, seed 0"]
    assert run(source, out, "checkpoint.keep=2") == []
    assert run(source, out, "seeds=2") == ["a, seed 1", "b, seed 1"]
    assert run(source, out, "variants.b.agent.gamma=0.6") == ["b, seed 0"]
    assert clrl.load_run(run_paths(out)["b", 0]).config["agent"]["gamma"] == 0.6
    assert len(load_study(out).metrics) == 2


def test_truncated_records_do_not_stop_a_study_and_are_written_again(tmp_path):
    source, out = write_tiny(tmp_path, seeds=2), tmp_path / "out"
    run(source, out)
    files = {path: path.read_bytes() for path in (run_paths(out)["tiny", 1] / "results.json", out / "study.json")}
    for path, whole in files.items():
        path.write_bytes(whole[:50])
    assert run(source, out) == ["tiny, seed 1"]
    assert all(path.read_bytes() == whole for path, whole in files.items())


def test_references_and_metrics_agree_with_the_runs_own(tmp_path):
    task = {"env": "CartPole-v1", "high": 40, "max_episode_steps": 40}
    sequence = {"steps_per_task": 128, "tasks": [task | {"name": "one"}, task | {"name": "two"}]}
    source = write_tiny(tmp_path, sequence=sequence, references=["random", "scratch", "joint"])
    run(source, tmp_path / "out")
    study, own = load_study(tmp_path / "out"), clrl.load_run(run_paths(tmp_path / "out")["tiny", 0])
    table = study.metrics.set_index("variant")
    assert table.loc["tiny", list(own.metrics)].to_dict() == pytest.approx(own.metrics)
    assert study.evaluations["score"].tolist() == pytest.approx(own.evaluations["score"].tolist())
    # The run measured its own `low` from the same episodes.
    assert table.loc["reference: random", "final_score"] == pytest.approx(0)
    (joint,) = map(clrl.load_run, tmp_path.glob("out/runs/joint-*"))
    assert (joint.results["order"], joint.results["steps"]) == ([[0, 1]], own.results["steps"])
    assert table.loc["reference: joint", "final_score"] == pytest.approx(joint.metrics["final_score"])
    (alone,) = map(clrl.load_run, tmp_path.glob("out/runs/scratch_two-*"))
    assert alone.results["low"] == own.results["low"][1:]
    assert sorted(set(alone.evaluations["step"])) == [0, 64, 128]
    assert study.visits["plasticity_gap"].notna().all()


def test_a_study_is_evaluated_again_and_keeps_its_first_episodes(tmp_path):
    source, out = write_tiny(tmp_path, references=["joint"]), tmp_path / "out"
    run(source, out)
    first = clrl.load_run(run_paths(out)["tiny", 0])
    stored = {path: path.read_bytes() for path in first.path.glob("*.*")}
    assert reevaluate_study(StudyFolder(out), 7, Inline()) == {}
    assert all(path.read_bytes() == content for path, content in stored.items())
    # Evaluation leaves training alone, so a run that had 7 episodes all along is the right answer.
    expected = clrl.train(EXPERIMENT, tmp_path / "seven", overrides=["evaluation.episodes=7", "threads=1"])
    assert expected.metrics["final_score"] != first.metrics["final_score"]
    for study in map(load_study, (out, write_archive(out, tmp_path / "kept"))):
        assert study.metrics.loc[0, list(expected.metrics)].to_dict() == pytest.approx(expected.metrics)
        assert list(study.evaluations.query("boundary")["return"]) == list(
            expected.evaluations.query("boundary")["return"]
        )
        assert study.evaluations.query("not boundary")["episode"].max() == 1
    run(source, tmp_path / "other", "seeds=[2]", "references=[]")
    assert load_study(out, tmp_path / "other").runs["variant"].nunique() == 2
    assert run(source, out, "seeds=2") == ["tiny, seed 1", "joint, seed 1"] * 2
    assert load_study(out).evaluations.groupby("seed")["episode"].max().tolist() == [6, 6]


def test_evaluating_again_judges_what_was_learned_by_the_new_episodes(tmp_path):
    experiment = config(cue("a"), cue("b", -1), steps=320)
    source, out = write_tiny(tmp_path, **experiment | {"evaluation": {"episodes": 2}}), tmp_path / "out"
    run(source, out)
    assert reevaluate_study(StudyFolder(out), 60, Inline()) == {}
    expected = clrl.train(experiment, tmp_path / "sixty", overrides=["evaluation.episodes=60", "threads=1"]).record
    (trial,) = gather([out]).variants[0].trials
    assert trial.run.record.learned != expected.learned
    for name in ("learned", "baseline", "retention", "warnings"):
        assert getattr(trial.results, name) == getattr(expected, name)


def test_a_tuned_variant_is_reported_on_other_seeds_with_the_best_setting(tmp_path):
    tune = {"agent.learning_rate": [0, 0.05]}
    source = write_tiny(tmp_path, tune=tune, tuning={"seeds": [100]}, seeds=[1])
    assert len(run(source, tmp_path / "out")) == 3
    tried = [clrl.load_run(path) for path in tmp_path.glob("out/runs/*-seed100-*")]
    scores = {each.config["agent"]["learning_rate"]: each.metrics["final_score"] for each in tried}
    assert len(set(scores.values())) == 2
    ((key, path),) = run_paths(tmp_path / "out").items()
    assert (key, clrl.load_run(path).config["agent"]["learning_rate"]) == (("tiny", 1), max(scores, key=scores.get))
    tuning = load_study(tmp_path / "out").tuning
    assert tuning.loc[tuning["chosen"], "value"].tolist() == [max(scores.values())]


@pytest.mark.slow
def test_a_failure_or_a_crash_spares_the_rest_and_is_resumed_to_the_same_weights(tmp_path, unbroken):
    variants = {"raises": troubled(tmp_path, "raise"), "dies": troubled(tmp_path, "SIGKILL"), "plain": {}}
    source, out = write_tiny(tmp_path, variants=variants), tmp_path / "out"
    failures = run_study(plan_study(source, out), LocalExecutor())
    assert failures.keys() == {"raises, seed 0", "dies, seed 0"}
    assert "ZeroDivisionError: on purpose" in failures["raises, seed 0"]
    assert "signal 9" in failures["dies, seed 0"]
    assert load_study(out).runs["status"].tolist() == ["failed", "failed", "complete"]
    assert "Traceback" in next(out.glob("logs/raises-*.log")).read_text()
    assert run_study(plan_study(source, out, ["checkpoint.keep=5"]), LocalExecutor()) == {}
    runs = [clrl.load_run(path) for path in run_paths(out).values()]
    assert {each.results["weights_sha256"] for each in runs} == {unbroken.results["weights_sha256"]}
    assert runs[1].config["checkpoint"]["keep"] == 5
    assert "from step 128" in next(out.glob("logs/dies-*.log")).read_text()


def test_jobs_start_only_while_they_fit_the_cores_and_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "available_cores", lambda: 4)
    monkeypatch.setattr(local, "memory_limit", lambda: 10e9)
    one, three, eight = (
        plan_study(write_tiny(tmp_path, threads=n), tmp_path / "out").reporting_jobs()[0] for n in (1, 3, 8)
    )
    assert LocalExecutor().has_room([three], one)
    assert not LocalExecutor().has_room([three, one], one)
    assert LocalExecutor().has_room([], eight)
    assert not LocalExecutor(job_bytes=6_000_000_000).has_room([one], one)
    assert not LocalExecutor(workers=1).has_room([one], one)


def test_a_node_that_cannot_see_the_study_says_so(tmp_path):
    (job,) = plan_study(write_tiny(tmp_path), tmp_path / "not-shared").reporting_jobs()
    assert "Every node must see the study" in run_job(job)


def test_one_study_at_a_time_uses_a_folder(tmp_path):
    plan = plan_study(write_tiny(tmp_path), tmp_path / "out")
    with plan.folder.locked(), pytest.raises(ConfigError, match="another process"):
        run_study(plan, Inline())


class WithoutSlurm(SlurmExecutor):
    """submitit's local mode, which signals and requeues as Slurm does."""

    def _check_installed(self):
        pass

    def _submit(self, jobs):
        import submitit

        executor = submitit.LocalExecutor(self.folder)
        executor.update_parameters(timeout_min=30)
        return executor.map_array(Requeueable(), jobs)

    def _queued(self, submitted):
        return {each.job_id for each in submitted if not each.done()}


@pytest.mark.slow
def test_a_preempted_job_saves_a_checkpoint_and_is_requeued(tmp_path, unbroken):
    pytest.importorskip("submitit")
    plan = plan_study(write_tiny(tmp_path, **troubled(tmp_path, "SIGUSR2")), tmp_path / "out")
    assert run_study(plan, WithoutSlurm(plan.folder.logs, {})) == {}
    (job,) = plan.reporting_jobs()
    assert len(json.loads((job.path / "provenance.json").read_text())["starts"]) == 2
    assert "from step 192" in job.log.read_text()
    assert clrl.load_run(job.path).results["weights_sha256"] == unbroken.results["weights_sha256"]


@pytest.mark.slow
def test_slurm_ends_a_beginning_before_it_submits_the_branches(tmp_path):
    pytest.importorskip("submitit")
    source = write_tiny(tmp_path, shared_visits=1, variants={"plain": {}, "l2": {"methods": ["l2"]}})
    plan, arrays = plan_study(source, tmp_path / "out"), []

    class Counted(WithoutSlurm):
        def _submit(self, jobs):
            arrays.append([job.status() for job in jobs])
            return super()._submit(jobs)

    assert run_study(plan, Counted(plan.folder.logs, {})) == {}
    assert arrays == [["pending"], ["running", "running"]]


@pytest.mark.parametrize(
    ("folder", "parameters", "message"),
    [("logs", {"partiton": "a"}, "Did you mean 'partition'"), ("logs", {"time": "1:00"}, "minutes"), ("5%j", {}, "%")],
)
def test_bad_slurm_settings_are_refused(tmp_path, folder, parameters, message):
    pytest.importorskip("submitit")
    with pytest.raises(ConfigError, match=message):
        WithoutSlurm(tmp_path / folder, parameters)
