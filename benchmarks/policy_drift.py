"""How far each run's final policy lies from the one that it had just after learning each task.

The divergence is measured on states that the earlier policy plays. It has far less noise than a return.

python benchmarks/policy_drift.py STUDY_FOLDER
"""

import argparse
import multiprocessing
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from safetensors.torch import load_file

import clrl
from clrl.common.seeding import stream
from clrl.envs.batch import EnvPool
from clrl.evaluation.episodes import StateSample, play_episodes
from clrl.runs.api import restore
from clrl.runs.folder import RunFolder
from clrl.runs.machine import available_cores, claim_machine

STATES = 2000
EPISODES = 4


def divergences(run: Path) -> Iterator[tuple[int, str, float]]:
    """KL(earlier ‖ final) in nats, for each visit before the last."""
    experiment, _ = restore(run)
    config, model = experiment.config, experiment.learner.deployed_model()
    final, acting = model.copy(), model.blueprint.outputs[0]
    for segment in experiment.sequence.segments[:-1]:
        (task,) = segment.tasks
        model.network.load_state_dict(load_file(RunFolder(run).weights_after(segment.index + 1)))
        sample = StateSample(STATES, task, stream(config.seed, "drift"))
        with EnvPool() as pool:
            cap = config.evaluation.max_episode_steps
            play_episodes(task, experiment.policy(task), EPISODES, config.seed, cap, pool, sample)
        states, told = model.tensor(sample.states), experiment.told(task)
        then, now = (each.outputs(states, told)[acting] for each in (model, final))
        yield segment.index + 1, task.name, float(now.divergence(then).mean())


def measure(run: Path) -> pd.DataFrame:
    with claim_machine():
        return pd.DataFrame(divergences(run), columns=["visit", "task", "drift"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    runs = clrl.load_study(parser.parse_args().study).runs.query("steps > 0 and status == 'complete'")
    if runs.empty:
        parser.error("the study has no complete run")
    with multiprocessing.get_context("spawn").Pool(min(available_cores(), len(runs))) as pool:
        measured = pool.map(measure, map(Path, runs["path"]))
    table = pd.concat(measured, keys=pd.MultiIndex.from_frame(runs[["variant", "seed"]])).droplevel(-1)
    print(table.to_csv(float_format="%.4g"), end="")


if __name__ == "__main__":
    main()
