"""What the scripts that examine a finished study's networks share."""

import argparse
import multiprocessing
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd
from safetensors.torch import load_file
from torch import Tensor

import clrl
from clrl.common.cores import available_cores
from clrl.common.seeding import stream
from clrl.envs.batch import EnvPool
from clrl.envs.sequence import Task
from clrl.evaluation.episodes import StateSample, play_episodes
from clrl.runs.api import restore
from clrl.runs.experiment import Experiment
from clrl.runs.machine import claim_machine
from clrl.runs.storage.folder import RunFolder

STATES = 2000
EPISODES = 4
Row = dict[str, object]


class StoredRun:
    """A finished run, whose network can be put back to any boundary."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.experiment: Experiment = restore(path)[0]
        self.model = self.experiment.learner.deployed_model()

    def require(self, holds: bool, what: str) -> None:
        if not holds:
            raise clrl.ConfigError(f"{self.folder.path}: this measure needs {what}")

    def rewind(self, visits: int) -> None:
        self.model.network.load_state_dict(load_file(self.folder.weights_after(visits)))

    def play(self, task: Task) -> Tensor:
        """A sample of the states that the network meets, as it now is."""
        config = self.experiment.config
        sample = StateSample(STATES, task, stream(config.seed, "drift"))
        with EnvPool() as pool:
            cap = config.evaluation.max_episode_steps
            play_episodes(task, self.experiment.policy(task), EPISODES, config.seed, cap, pool, sample)
        return self.model.tensor(sample.states)


Measure = Callable[[StoredRun], Iterable[Row]]


def _table(measure: Measure, path: str) -> pd.DataFrame:
    with claim_machine():
        return pd.DataFrame(measure(StoredRun(Path(path))))


def print_for_study(measure: Measure, description: str | None, methods: set[str] | None = None) -> None:
    """Prints CSV rows for each complete run of the study on the command line, or for those with just `methods`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", type=Path)
    runs = clrl.load_study(parser.parse_args().study).runs.query("steps > 0 and status == 'complete'")
    if methods is not None:
        runs = runs.loc[[set(clrl.load_run(path).config["methods"]) == methods for path in runs["path"]]]
    if runs.empty:
        parser.error("the study has no complete run" + ("" if methods is None else f" with methods {sorted(methods)}"))
    with multiprocessing.get_context("spawn").Pool(min(available_cores(), len(runs))) as pool:
        measured = pool.map(partial(_table, measure), runs["path"], chunksize=1)
    table = pd.concat(measured, keys=pd.MultiIndex.from_frame(runs[["variant", "seed"]])).droplevel(-1)
    print(table.to_csv(float_format="%.4g"), end="")
