"""Distillation from a frozen copy of the network, taken at the last boundary."""

from typing import TypeVar

import numpy as np

from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.data.reservoir import Reservoir
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.learning.model import Model
from clrl.methods.parts.distillation import Distillation, DistillationSettings

S = TypeVar("S", bound=DistillationSettings)


def saved_model(model: Model | None) -> State | None:
    return None if model is None else model.state_dict()


def restored_model(learner: Learner, state: State | None) -> Model | None:
    if state is None:
        return None
    model = learner.copy()
    model.load_state_dict(state)
    return model


class TeacherDistillation(Distillation[S]):
    """It holds a sample of the current task's states, and drops it at the boundary."""

    needs = frozenset({"boundaries"})
    traits = frozenset({"multiple_models"})

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator, sample_size: int) -> None:
        super().__init__(settings, learner, rng)
        self.sample, self._sample_size = Reservoir(sample_size, rng), sample_size
        self.teacher: Model | None = None
        self.finished: list[int] = []
        self._current = -1

    def task_start(self, visit: Visit) -> None:
        self._current = visit.task

    def observe(self, experience: Experience) -> None:
        self.sample.add(experience)

    def task_end(self, visit: Visit) -> None:
        if not visit.is_last:
            self.teacher = self.learner.copy()
            self.finished = sorted({*self.finished, visit.task})
        self.sample.clear()

    def old_tasks(self) -> list[int]:
        return [task for task in self.finished if task != self._current]

    def stored_bytes(self) -> int:
        return 0 if self.teacher is None else self.teacher.nbytes

    def peak_bytes(self) -> int:
        return self.learner.nbytes + self._sample_size * self.learner.blueprint.observations.nbytes

    def state_dict(self) -> State:
        return {
            "sample": self.sample.state_dict(),
            "teacher": saved_model(self.teacher),
            "finished": self.finished,
            "current": self._current,
        }

    def load_state_dict(self, state: State) -> None:
        self.sample.load_state_dict(state["sample"])
        self.teacher = restored_model(self.learner, state["teacher"])
        self.finished, self._current = state["finished"], state["current"]
