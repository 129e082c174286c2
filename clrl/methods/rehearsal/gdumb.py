"""GDumb (Prabhu et al. 2020), the sceptic's baseline: deploy a fresh network that has seen only the memory."""

import numpy as np

from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Method, Need, Visit
from clrl.learning.model import Model
from clrl.methods.parts.exemplars import Exemplars, ExemplarSettings
from clrl.methods.parts.transfer import TransferSettings, transfer


class GDumbSettings(ExemplarSettings, TransferSettings):
    pass


class GDumb(Method[GDumbSettings]):
    settings_type = GDumbSettings
    needs = frozenset({"boundaries", "fresh_network", "whole_visits"})
    traits = frozenset({"episodic_memory", "multiple_models"})
    kept = ("exemplars", "_student")

    def __init__(self, settings: GDumbSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.exemplars = Exemplars(settings, learner, rng)
        self._student: Model | None = None

    @classmethod
    def needs_under(cls, settings: GDumbSettings) -> frozenset[Need]:
        return cls.needs | settings.selection_needs()

    def observe(self, experience: Experience) -> None:
        self.exemplars.observe(experience)

    def task_end(self, visit: Visit) -> None:
        self.exemplars.close_task(visit.task)
        lessons = {task: self.exemplars.lesson(task) for task in self.exemplars.memory.tasks()}
        weights, student = dict.fromkeys(lessons, 1 / len(lessons)), self.learner.fresh_network(self.rng)
        self._student = transfer(student, lessons, weights, self.settings, self.learner, self.rng)

    def deployed(self) -> Model | None:
        return self._student

    def stored_bytes(self) -> int:
        return self.exemplars.memory.nbytes + (0 if self._student is None else self._student.nbytes)

    def peak_bytes(self) -> int:
        return 2 * self.exemplars.peak_bytes() + 5 * self.learner.nbytes
