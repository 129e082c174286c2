"""Studies that really train, in a fraction of a second a run."""

import time
from pathlib import Path

from clrl.analysis.study import load_study
from clrl.common.yaml_files import dump_yaml
from clrl.studies.jobs import run_job
from clrl.studies.runner import plan_study, run_study

EXPERIMENT = {
    "sequence": {
        "steps_per_task": 128,
        "task_defaults": {"env": "CartPole-v1", "low": 0, "high": 30, "max_episode_steps": 30},
        "tasks": [{"name": "one"}, {"name": "two", "kwargs": {"sutton_barto_reward": True}, "low": -1, "high": 0}],
    },
    "agent": {"algorithm": "ppo", "net_arch": [8], "n_envs": 2, "n_steps": 16, "batch_size": 32, "n_epochs": 1},
    "evaluation": {"episodes": 2, "probe_states": 16},
}


def write_tiny(folder, **keys):
    imports = [str(Path(__file__).with_name("study_trouble.py"))]
    (path := folder / "tiny.yaml").write_text(dump_yaml(EXPERIMENT | {"imports": imports, "seeds": 1} | keys))
    return path


def troubled(folder, kind):
    """A variant whose first run meets trouble partway through its second task."""
    (armed := folder / kind).touch()
    return {"methods": {"trouble": {"kind": kind, "armed": str(armed)}}}


def waiting_process(folder):
    """The process of the run whose trouble is `wait`, once it has got there."""
    deadline = time.monotonic() + 240
    while not (folder / "wait.waiting").exists():
        assert time.monotonic() < deadline, "the run never got to its trouble"
        time.sleep(0.05)
    return int((folder / "wait.waiting").read_text())


def run_paths(study):
    return {(row.variant, row.seed): row.path for row in load_study(study).runs.itertuples()}


class Inline:
    """Does the jobs in this process, and remembers them."""

    def __init__(self):
        self.labels = []

    def __call__(self, jobs, stop):
        for job in jobs:
            self.labels.append(job.label)
            yield job, run_job(job)


def run(source, out, *overrides):
    executor = Inline()
    assert run_study(plan_study(source, out, overrides), executor) == {}
    return executor.labels
