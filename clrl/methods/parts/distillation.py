"""Matching a teacher's outputs for old tasks. Methods differ only in where the states come from."""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Positive, Settings
from clrl.learning.learner import Learner
from clrl.learning.method import Method
from clrl.learning.model import Model
from clrl.nets.network import Prediction
from clrl.nets.outputs import Outputs

Weighting = Literal["fixed", "root", "per_task"]
# Weights of 1 and t − 1 are in the ratio of van de Ven's 1/t and 1 − 1/t.
_EXPONENTS = {"fixed": 0, "root": 0.5, "per_task": 1}


class DistillationSettings(Settings):
    strength: NonNegative = 1.0
    """The weight of the old tasks."""
    temperature: Positive = 1.0
    """Softens a discrete policy's KL."""
    value_weight: NonNegative = 0.01
    """The weight of the values' squared error."""
    batch_size: Count = 64
    """States of each rehearsed task in an update."""
    tasks_per_update: Count = 2
    """With more old tasks than this, each update draws some, so that its cost stays flat."""
    weighting: Weighting = "fixed"
    """n old tasks together weigh `strength` times 1 (`fixed`), √n (`root`) or n (`per_task`, as in van de Ven et al.
    2022)."""


S = TypeVar("S", bound=DistillationSettings)


@dataclass(frozen=True)
class Lesson:
    """States of one task, and the raw outputs that are wanted on them."""

    states: Tensor
    targets: dict[str, Tensor]

    @staticmethod
    def taught_by(teacher: Model, states: Tensor, task: int) -> "Lesson":
        return Lesson(states, {name: output.raw for name, output in teacher.outputs(states, task).items()})

    @staticmethod
    def joined(lessons: list["Lesson"]) -> "Lesson":
        targets = {name: torch.cat([each.targets[name] for each in lessons]) for name in lessons[0].targets}
        return Lesson(torch.cat([each.states for each in lessons]), targets)

    def rows(self, rows: Tensor) -> "Lesson":
        return Lesson(
            self.states.index_select(0, rows), {name: raw.index_select(0, rows) for name, raw in self.targets.items()}
        )


def distillation_loss(
    outputs: Outputs, targets: dict[str, Tensor], temperature: float, value_weight: float, policy_weight: float = 1.0
) -> Tensor:
    """Each state's divergence from its targets: a KL for the policy, and a squared error for the values."""
    terms = []
    for name, raw in targets.items():
        student, teacher = outputs[name], outputs[name].like(raw)
        if student.is_policy:
            terms.append(policy_weight * student.divergence(teacher, temperature))
        if student.holds_values and value_weight:
            terms.append(value_weight * student.squared_error(raw))
    return sum(terms[1:], terms[0])


class Distillation(Method[S]):
    """A subclass says which tasks are old, and where a lesson on one comes from."""

    neutral = {"strength": 0}
    caches: ClassVar[tuple[str, ...]] = ("lessons", "_weight")

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.lessons: list[tuple[int, Lesson]] = []
        """What the update in progress rehearses, and under which tasks."""
        # A tensor, so that a compiled update outlasts its changes.
        self._weight = torch.zeros((), device=learner.device)

    def old_tasks(self) -> list[int]:
        raise NotImplementedError

    def lesson(self, task: int) -> Lesson:
        """One batch to rehearse."""
        raise NotImplementedError

    def draw_batches(self) -> None:
        settings, tasks = self.settings, self.old_tasks() if self.settings.strength else []
        self._weight.fill_(settings.strength * len(tasks) ** _EXPONENTS[settings.weighting])
        if len(tasks) > settings.tasks_per_update:
            tasks = self.rng.choice(tasks, settings.tasks_per_update, replace=False).tolist()
        self.lessons = [(task, self.lesson(task)) for task in tasks]

    def drawn(self) -> list[Tensor]:
        return [each for _, lesson in self.lessons for each in (lesson.states, *lesson.targets.values())]

    def has_fixed_shapes(self) -> bool:
        return len(self.old_tasks()) <= self.settings.tasks_per_update

    def predict(self, states: Tensor, task: int) -> Prediction:
        return self.learner.predict(states, task)

    def lesson_loss(self, task: int, lesson: Lesson) -> Tensor:
        """For each of the lesson's states."""
        outputs = self.predict(lesson.states, task).outputs
        return distillation_loss(outputs, lesson.targets, self.settings.temperature, self.settings.value_weight)

    def rehearse(self) -> tuple[Tensor, list[Tensor]]:
        """The weight of the old tasks together, and the losses on the lessons that were drawn."""
        return self._weight, [self.lesson_loss(task, lesson) for task, lesson in self.lessons]

    def loss(self) -> Tensor | None:
        weight, losses = self.rehearse()
        return weight * torch.cat(losses).mean() if losses else None
