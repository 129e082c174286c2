"""shared_visits."""

import logging
import re

import pytest

import clrl
from clrl.common.errors import Interrupted
from clrl.common.yaml_files import dump_yaml
from clrl.runs.trainer import Trainer
from clrl.studies.executors.local import LocalExecutor
from clrl.studies.jobs import Beginning, run_job
from clrl.studies.runner import plan_study, run_study
from tests.helpers import small, toy, train_until
from tests.studies.tiny import run_paths

pytestmark = pytest.mark.usefixtures("no_pictures")
PASSIVE = ["ewc", "si", "mas", "l2", "lwf", "pseudo_rehearsal", "rehearsal", "agem"]
ACTIVE = ["continual_backprop", "redo", "shrink_perturb", "l2_init", "clear"]
SAME = ("weights_sha256", "returns", "costs")


def inline(jobs, stop):
    return ((job, run_job(job)) for job in jobs)


def branched(folder, config, variants, visits=1, executor=inline):
    variants = {name: {"methods": methods} for name, methods in variants.items()}
    (source := folder / "study.yaml").write_text(dump_yaml(config | {"variants": variants, "shared_visits": visits}))
    assert run_study(plan_study(source, folder / "out", ["seeds=1"]), executor) == {}
    return {name: clrl.load_run(path) for (name, _), path in run_paths(folder / "out").items()}


@pytest.fixture
def visits(monkeypatch):
    """The number of each visit that is really trained."""
    started, start = [], Trainer._start_segment
    monkeypatch.setattr(
        Trainer, "_start_segment", lambda self: started.append(self.session.segment.index) or start(self)
    )
    return started


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
@pytest.mark.slow
def test_methods_that_leave_the_first_task_alone_end_as_in_an_unbranched_study(agent, tmp_path, out, visits):
    config = toy(agent, evaluation={"every": 35})
    variants = {name: small(name) for name in [*PASSIVE, "hat"]} | {"none": {}, "fewer": {"ewc": {"states": 8}}}
    runs = branched(tmp_path, config, variants)
    assert (visits.count(0), visits.count(1)) == (2, len(variants))
    assert not (tmp_path / "out" / "shared").exists()
    for name, methods in variants.items():
        alone = clrl.train(config | {"methods": methods}, out())
        assert [runs[name].results[key] for key in SAME] == [alone.results[key] for key in SAME], name
        assert runs[name].evaluations.equals(alone.evaluations)
    assert runs["ewc"].results["weights_sha256"] != runs["none"].results["weights_sha256"]


@pytest.mark.slow
def test_any_method_starts_at_the_branch_as_its_own_config_says(tmp_path, out, visits):
    variants = {name: small(name) for name in [*ACTIVE, "ewc"]} | {"none": {}}
    runs = branched(tmp_path, toy(tasks=3), variants, visits=2)
    assert visits == [0, 1] + [2] * len(variants)
    assert len({run.results["weights_sha256"] for run in runs.values()}) == len(variants)
    for name, run in runs.items():
        # Interrupted while its methods wait, and never branched.
        train_until(run.config, folder := out(), 80)
        again = clrl.resume(folder)
        assert [run.results[key] for key in SAME] == [again.results[key] for key in SAME], name
        assert (
            len({(each.path / "weights/segment-002.safetensors").read_bytes() for each in (again, runs["none"])}) == 1
        )
    assert "redo will act only after visit 2" in str(runs["redo"].results["notes"])


def test_an_interrupted_beginning_is_resumed(tmp_path, out, monkeypatch, visits):
    config, variants, train_round = toy(checkpoint={"every": 32}), {"none": {}, "si": {"si": {}}}, Trainer._train_round

    def stop_once(self):
        train_round(self)
        if self.session.position.step == 64:
            self.stop.signal_number = 15

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Trainer, "_train_round", stop_once)
        branched(tmp_path, config, variants)
    digest = branched(tmp_path, config, variants)["si"].results["weights_sha256"]
    assert visits == [0, 1, 1]
    assert digest == clrl.train(config | {"methods": ["si"]}, out()).results["weights_sha256"]


@pytest.mark.slow
def test_branches_wait_for_their_beginning_while_references_run_beside_it(tmp_path):
    beside_the_beginning = set()

    class Watched(LocalExecutor):
        def has_room(self, running, job):
            if (fits := super().has_room(running, job)) and any(isinstance(each, Beginning) for each in running):
                beside_the_beginning.add(job.label.split()[0].rstrip(","))
            return fits

    config = toy() | {"references": ["scratch", "random"]}
    branched(tmp_path, config, {"none": {}, "l2": {"l2": {}}}, executor=Watched(4))
    assert beside_the_beginning == {"scratch", "random"}
    assert "".join(path.read_text() for path in tmp_path.glob("out/logs/*.log")).count("from step 70") == 2


def test_a_beginning_is_not_counted_as_a_run(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("clrl"), "propagate", True)
    with caplog.at_level(logging.INFO, "clrl"):
        branched(tmp_path, toy(), {"none": {}, "l2": {"l2": {}}})
    assert re.findall(r"\[\d+/\d+\]", caplog.text) == ["[0/2]", "[1/2]", "[2/2]"]


def test_runs_whose_beginning_fails_train_their_own(tmp_path, visits):
    def failing(jobs, stop):
        return ((job, "no luck" if isinstance(job, Beginning) else run_job(job)) for job in jobs)

    runs = branched(tmp_path, toy(), {"none": {}, "l2": {"l2": {}}}, executor=failing)
    assert visits == [0, 1, 0, 1]
    assert [run.results["status"] for run in runs.values()] == ["complete"] * 2


def test_sharing_every_visit_is_refused(tmp_path):
    with pytest.raises(clrl.ConfigError, match="must be less than the sequence's 2 visits"):
        clrl.train(toy(shared_visits=2), tmp_path)
