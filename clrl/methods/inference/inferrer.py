"""The rule by which a model of observations opens, keeps and changes the present task."""

from typing import ClassVar, TypeVar

import numpy as np

from clrl.learning.learner import Learner
from clrl.learning.method import Method
from clrl.methods.inference.settings import InferenceSettings

S = TypeVar("S", bound=InferenceSettings)
INFERRER = "task_inference"
"""Its name among the learner's methods, through which it is saved, logged and charged for its storage."""


class Inferrer(Method[S]):
    """Tasks are numbered in the order in which they are found."""

    kept: ClassVar[tuple[str, ...]] = ("changes", "steps", "ran_out", "_rival", "_wins")

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.layout = learner.blueprint.observations
        self.changes = [[0, 0]]
        """The step at which each inferred visit began, and its task."""
        self.steps = [0]
        """The steps so far under each task."""
        self.ran_out = False
        """A new task was seen when there was no room for it."""
        self._rival, self._wins = 0, 0

    def ranking(self, observations: np.ndarray) -> list[int]:
        """The tasks by how well they explain the newest observations, the best first. A new one is `found`."""
        raise NotImplementedError

    def absorb(self, observations: np.ndarray) -> None:
        """Learn from observations of the present task."""
        raise NotImplementedError

    def is_ready_to_open(self) -> bool:
        """Whether it holds what `open_task` needs."""
        return True

    def open_task(self) -> None:
        """Prepare the model of the present task, which is new."""

    def evidence(self, observations: np.ndarray) -> np.ndarray:
        """Log weights of the known tasks, in a row for each observation. Nothing is learned."""
        raise NotImplementedError

    @property
    def task(self) -> int:
        return self.changes[-1][1]

    @property
    def found(self) -> int:
        return len(self.steps)

    def watch(self, observations: np.ndarray, may_change: bool) -> bool:
        """Take what one time step of the envs has led to. Returns whether the task has changed."""
        before, settings, may_open = self.task, self.settings, self.is_ready_to_open()
        self.steps[before] += len(observations)
        ranking = self.ranking(observations) if self.steps[before] > settings.warm_up else [before]
        self._wins = self._wins + 1 if ranking[0] == self._rival else 1
        self._rival = ranking[0]
        if self._rival != before:
            # Observations in doubt teach no model.
            if self._wins < settings.patience or not may_change or (self._rival == self.found and not may_open):
                return False
            self.ran_out |= self._rival == settings.max_tasks
            self._move_to(next(task for task in ranking if task < settings.max_tasks))
        self.absorb(observations)
        return self.task != before

    def _move_to(self, task: int) -> None:
        if task != self.task:
            self.changes.append([sum(self.steps), task])
        if task == self.found:
            self.steps.append(0)
            self.open_task()

    def scalars(self) -> dict[str, float]:
        return {"sequence/inferred_task": self.task}
