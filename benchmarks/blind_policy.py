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


def blind(probabilities: np.ndarray) -> Policy:
    return lambda _, rngs: np.array([rng.choice(len(probabilities), p=probabilities) for rng in rngs])


def blind_returns(run: StoredRun) -> Iterator[Row]:
    """For each visit before the last, on the episodes of the run's own evaluations."""
    seed, evaluation = run.experiment.config.seed, run.experiment.config.evaluation
    for segment in run.experiment.sequence.segments[:-1]:
        (task,) = segment.tasks
        run.rewind(segment.index + 1)
        logits = run.model.outputs(run.play(task), run.experiment.told(task))["policy"].raw
        policy = blind(logits.double().softmax(1).mean(0).cpu().numpy())
        with EnvPool() as pool:
            played = play_episodes(task, policy, evaluation.episodes, seed, evaluation.max_episode_steps, pool)
        yield {"visit": segment.index + 1, "task": task.name, "blind_return": fmean(each.total for each in played)}


if __name__ == "__main__":
    print_for_study(blind_returns, __doc__, methods=set())
