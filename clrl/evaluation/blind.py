"""A control that shows how much of a task's return needs no observations."""

from collections.abc import Sequence

import numpy as np

from clrl.envs.spaces.formats import choice_counts
from clrl.evaluation.episodes import Policy
from clrl.tasks.sequence import Task


class ActionLog:
    """Wraps a policy, and keeps every action that it takes."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._actions: list[np.ndarray] = []

    def __call__(self, observations: np.ndarray, rngs: Sequence[np.random.Generator]) -> np.ndarray:
        actions = self._policy(observations, rngs)
        self._actions.append(actions.copy())
        return actions

    def blind_policy(self, task: Task) -> Policy:
        """It has the wrapped policy's habits, as it draws each action from those kept, but it sees only the mask."""
        actions = np.concatenate(self._actions)
        if not task.observations.mask:
            return lambda _, rngs: actions[[rng.integers(len(actions)) for rng in rngs]]
        counts = np.array(choice_counts(task.actions))
        entries = actions.reshape(len(actions), -1) + counts.cumsum() - counts - counts.sum()

        def draw(observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            legal = actions[observation[entries].all(1)]
            return rng.choice(legal) if len(legal) else task.random_action(observation, rng)

        return lambda observations, rngs: np.array([*map(draw, observations, rngs)])
