"""How far a run's final policy lies from the one that it had just after each visit. This rebuilds the run."""

from pathlib import Path

import numpy as np

from clrl.common.errors import ConfigError
from clrl.common.seeding import stream
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.episodes import StateSample, play_episodes
from clrl.runs.experiment import Experiment
from clrl.runs.machine import claim_machine
from clrl.runs.start.restoring import restore, rewind
from clrl.runs.storage.folder import RunFolder
from clrl.tasks.sequence import Task

_STATES = 2000
_EPISODES = 4


def played_states(
    experiment: Experiment, task: Task, count: int = _STATES, most_steps: int | None = None
) -> np.ndarray:
    """A sample of the states that the network meets, as it now is."""
    seed, cap = experiment.config.seed, most_steps or experiment.config.evaluation.max_episode_steps
    sample = StateSample(count, task, stream(seed, "drift"))
    with EnvPool() as pool:
        play_episodes(task, experiment.policy(task), _EPISODES, seed, cap, pool, sample)
    return sample.states


def policy_drift(path: Path) -> list[tuple[int, str, float]]:
    """Each visit but the last: its position, its task, and KL(earlier ‖ final) on states that the earlier one plays."""
    with claim_machine():
        experiment, rows = restore(path)[0], []
        model = experiment.learner.deployed_model()
        if model.blueprint.memory:
            raise ConfigError(f"{path}: policy drift compares lone states, and a recurrent policy acts on its history")
        final, acting = model.copy(), model.blueprint.outputs[0]
        for segment in experiment.sequence.segments[:-1]:
            (task,) = segment.tasks
            rewind(experiment, RunFolder(path), segment.index + 1)
            states, number = model.tensor(played_states(experiment, task)), experiment.schedule.task_number(task)
            then, now = (each.outputs(states, number)[acting] for each in (model, final))
            rows.append((segment.index + 1, task.name, float(now.divergence(then).mean())))
    return rows
