import os
import subprocess
import sys

import pytest

from clrl.envs.vector import placement
from clrl.envs.vector.vector_env import EnvPool, VectorEnv
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence

pytestmark = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux"
)


@pytest.fixture
def child():
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as process:
        yield process


def test_a_worker_gets_every_core_but_its_parents(monkeypatch):
    allowed = os.sched_getaffinity(0)
    (task,) = Sequence(SequenceConfig.parse({"tasks": ["CartPole-v1"]}), 0).tasks
    with EnvPool(2) as pool:
        envs, (worker,) = VectorEnv(task, 2, pool), pool.workers_for(task, 2)
        for core in sorted(allowed)[:2]:
            monkeypatch.setattr(placement, "_current_core", lambda core=core: core)
            envs.reset({0: 0, 1: 1})
            assert os.sched_getaffinity(worker.process.pid) == allowed - {core}
    assert os.sched_getaffinity(0) == allowed


def test_a_worker_never_leaves_the_only_core_that_the_run_was_given(child):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        placement.Placement(child.pid).avoid_this_core()
    finally:
        os.sched_setaffinity(0, allowed)
    assert os.sched_getaffinity(child.pid) == {min(allowed)}
