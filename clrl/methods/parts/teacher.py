"""Distillation from a frozen copy of the network, taken at the last boundary."""

from typing import ClassVar, TypeVar

import numpy as np

from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.learning.model import Model
from clrl.methods.parts.distillation import Distillation, DistillationSettings

S = TypeVar("S", bound=DistillationSettings)


class TeacherDistillation(Distillation[S]):
    """It holds a sample of the current task's states, and drops it at the boundary."""

    needs = frozenset({"boundaries"})
    traits = frozenset({"multiple_models"})
    kept: ClassVar[tuple[str, ...]] = ("sample", "teacher", "finished", "_current")

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator, sample_size: int) -> None:
        super().__init__(settings, learner, rng)
        self.sample, self._sample_size = Store(sample_size, rng), sample_size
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
