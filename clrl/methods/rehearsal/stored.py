"""Distillation on a fixed memory of real states: the upper reference for pseudo-rehearsal."""

from typing import ClassVar

import numpy as np

from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Need, Visit
from clrl.methods.parts.distillation import Distillation, DistillationSettings, Lesson
from clrl.methods.parts.exemplars import Exemplars, ExemplarSettings


class RehearsalSettings(ExemplarSettings, DistillationSettings):
    pass


class Rehearsal(Distillation[RehearsalSettings]):
    settings_type: ClassVar[type[RehearsalSettings]] = RehearsalSettings
    needs = frozenset({"tasks_in_turn", "whole_visits"})
    traits = frozenset({"episodic_memory"})
    kept = ("exemplars",)

    def __init__(self, settings: RehearsalSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.exemplars = Exemplars(settings, learner, rng)
        # With neither identity nor boundaries, all experience comes under one number, and all of it is rehearsed.
        self._blind = learner.blueprint.identity == "none" and not learner.blueprint.boundaries

    @classmethod
    def needs_under(cls, settings: RehearsalSettings) -> frozenset[Need]:
        return cls.needs | settings.selection_needs()

    def observe(self, experience: Experience) -> None:
        self.exemplars.observe(experience)

    def task_end(self, visit: Visit) -> None:
        self.exemplars.close_task(visit.task)

    def old_tasks(self) -> list[int]:
        current = self.learner.batch_tasks
        return [task for task in self.exemplars.memory.tasks() if self._blind or task not in current]

    def lesson(self, task: int) -> Lesson:
        return self.exemplars.lesson(task, self.settings.batch_size)

    def stored_bytes(self) -> int:
        return self.exemplars.memory.nbytes

    def peak_bytes(self) -> int:
        return self.exemplars.peak_bytes()
