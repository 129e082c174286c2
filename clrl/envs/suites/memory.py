"""Small tasks that cannot be solved without memory."""

from typing import Literal

import gymnasium as gym
import numpy as np

from clrl.common.state import State

Question = Literal["first", "two_back", "repeated"]
_UNASKED = {"first": 1, "two_back": 2, "repeated": 1}


class Recall(gym.Env):
    """Shows a fresh coin toss at each step, and asks about the earlier ones.

    The right answer is independent of what is in view, so any policy without memory has an expected return of 0.
    A perfect one earns 1.
    """

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, question: Question = "first", questions: int = 8) -> None:
        if question not in _UNASKED:
            raise ValueError(f"question must be one of {', '.join(_UNASKED)}, not {question!r}")
        self._question, self._questions = question, questions
        self._tosses: list[int] = []

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        super().reset(seed=seed)
        self._tosses = []
        return self._toss(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, State]:
        asked = len(self._tosses) - _UNASKED[self._question]
        reward = (1 if action == self._answer() else -1) / self._questions if asked > 0 else 0.0
        return self._toss(), reward, asked == self._questions, False, {}

    def _answer(self) -> int:
        tosses = self._tosses
        if self._question == "repeated":
            return int(tosses[-1] == tosses[-2])
        return tosses[0 if self._question == "first" else -3]

    def _toss(self) -> np.ndarray:
        """The toss as -1 or 1, and whether it is the episode's first."""
        self._tosses.append(int(self.np_random.integers(2)))
        return np.array([2 * self._tosses[-1] - 1, len(self._tosses) == 1], np.float32)

    def state_dict(self) -> State:
        return {"tosses": self._tosses}

    def load_state_dict(self, state: State) -> None:
        self._tosses = state["tosses"]


gym.register("clrl/Recall-v0", f"{__name__}:Recall")
