"""Learning without forgetting (Li and Hoiem 2016): distil the old tasks' outputs on the current task's states."""

import numpy as np
from torch import Tensor

from clrl.common.settings import Count, Positive
from clrl.learning.learner import Learner
from clrl.methods.parts.distillation import DistillationSettings, Lesson
from clrl.methods.parts.teacher import TeacherDistillation


class LwFSettings(DistillationSettings):
    temperature: Positive = 2.0
    states: Count = 1024
    """The size of the sample. For a data set, set it near the set's size."""


class LearningWithoutForgetting(TeacherDistillation[LwFSettings]):
    settings_type = LwFSettings

    def __init__(self, settings: LwFSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng, settings.states)

    def draw_states(self) -> Tensor:
        """A batch for the teacher to label."""
        seen, count = self.sample.observations, self.settings.batch_size
        self.learner.costs.add_passes(count)
        return self.learner.tensor(seen[self.rng.integers(len(seen), size=count)])

    def lesson(self, task: int) -> Lesson:
        assert self.teacher is not None
        return Lesson.taught_by(self.teacher, self.draw_states(), task)
