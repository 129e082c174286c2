"""How much of a task's return needs no sight, in each PPO run without methods.

The blind policy draws every action from the learned policy's mean probabilities. A task's own head can hold those in
its biases, so that part of a return can outlast any change to the trunk.

python benchmarks/blind_policy.py STUDY_FOLDER
"""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from stored_runs import Row, StoredRun, print_for_study

from clrl.envs.batch import EnvPool
from clrl.evaluation.episodes import Policy, play_episodes
from clrl.nets.outputs import Categorical


def blind(probabilities: np.ndarray) -> Policy:
    return lambda _, rngs: np.array([rng.choice(len(probabilities), p=probabilities) for rng in rngs])


def blind_returns(run: StoredRun) -> Iterator[Row]:
    """For each visit, on the episodes of the run's own evaluations."""
    seed, evaluation = run.experiment.config.seed, run.experiment.config.evaluation
    run.require("policy" in run.model.blueprint.outputs and not evaluation.greedy, "PPO, evaluated by sampling")
    for segment in run.experiment.sequence.segments:
        (task,) = segment.tasks
        run.rewind(segment.index + 1)
        learned = run.model.outputs(run.play(task), run.experiment.told(task))["policy"]
        run.require(isinstance(learned, Categorical), "discrete actions")
        policy = blind(learned.raw.double().softmax(1).mean(0).cpu().numpy())
        with EnvPool() as pool:
            played = play_episodes(task, policy, evaluation.episodes, seed, evaluation.max_episode_steps, pool)
        yield {"visit": segment.index + 1, "task": task.name, "blind_return": fmean(each.total for each in played)}


if __name__ == "__main__":
    print_for_study(blind_returns, __doc__, methods=set())
