import itertools
import sys

import pytest
import torch
from tensorboard.compat.proto.summary_pb2 import Summary

torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """Only a power cut could tell the difference, and a toy run syncs a hundred times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda _: None)
        yield


@pytest.fixture
def out(tmp_path):
    """Gives a new folder name at each call."""
    numbers = itertools.count()
    return lambda: tmp_path / f"run-{next(numbers)}"


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes longer than a toy run does, and changes no result."""
    for name in ("matrix_summary", "samples_summary"):
        monkeypatch.setattr(f"clrl.runs.records.dashboard.{name}", lambda *_: Summary())


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and returns its exit status, output and errors."""
    import logging

    from clrl.cli.main import main

    log = logging.getLogger("clrl")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["clrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def own_registries(monkeypatch):
    """Whatever a test registers is forgotten afterwards."""
    for registry in (
        "clrl.agents.registry.AGENTS",
        "clrl.methods.registry.METHODS",
        "clrl.learning.optimizers.registry.OPTIMIZERS",
        "clrl.nets.registry.ENCODERS",
        "clrl.evaluation.user_probes.PROBES",
    ):
        monkeypatch.setattr(f"{registry}.registered", {})


@pytest.fixture
def onednn(monkeypatch):
    """Every product goes the way that large ones do on AMD's processors."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr("clrl.nets.products._IS_RECENT_AMD", True)
    monkeypatch.setattr("clrl.nets.products._FEWEST", 0)
