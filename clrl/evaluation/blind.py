"""A control that shows how much of a task's return needs no observations."""

from collections.abc import Sequence

import numpy as np

from clrl.evaluation.episodes import Policy


class ActionLog:
    """Wraps a policy, and keeps every action that it takes."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._actions: list[np.ndarray] = []

    def __call__(self, observations: np.ndarray, rngs: Sequence[np.random.Generator]) -> np.ndarray:
        actions = self._policy(observations, rngs)
        self._actions.append(actions.copy())
        return actions

    def blind_policy(self) -> Policy:
        """It has the wrapped policy's habits, as it draws each action from those kept, but it sees nothing."""
        actions = np.concatenate(self._actions)
        return lambda _, rngs: actions[[rng.integers(len(actions)) for rng in rngs]]
