"""Matching a teacher's outputs for old tasks. Methods differ only in where the states come from."""

from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Positive, Settings
from clrl.learning.method import Method
from clrl.learning.model import Model
from clrl.nets.network import Prediction
from clrl.nets.outputs import Outputs


class DistillationSettings(Settings):
    strength: NonNegative = 1.0
    temperature: Positive = 1.0
    value_weight: NonNegative = 0.01
    """The weight of the squared error on values or Q-values, beside the policy's KL."""
    batch_size: Count = 64
    """States for each rehearsed task in an update."""
    tasks_per_update: Count = 2
    """With more old tasks than this, each update draws some, so that its cost stays flat."""
    weighting: Literal["fixed", "per_task"] = "fixed"
    """Whether all old tasks together weigh `strength`, or each does, as in van de Ven et al. 2022."""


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
            terms.append(value_weight * (student.raw - raw).square().mean(1))
    return sum(terms[1:], terms[0])


class Distillation(Method[S]):
    neutral = {"strength": 0}

    def old_tasks(self) -> list[int]:
        raise NotImplementedError

    def lesson(self, task: int) -> Lesson:
        """One batch to rehearse."""
        raise NotImplementedError

    def predict(self, states: Tensor, task: int) -> Prediction:
        return self.learner.predict(states, task)

    def task_loss(self, task: int) -> Tensor:
        """For each state of one batch."""
        lesson = self.lesson(task)
        outputs = self.predict(lesson.states, task).outputs
        return distillation_loss(outputs, lesson.targets, self.settings.temperature, self.settings.value_weight)

    def _drawn_tasks(self) -> tuple[float, list[int]]:
        """The weight of the old tasks together, and those that this update rehearses."""
        settings, tasks = self.settings, self.old_tasks() if self.settings.strength else []
        # Weights of 1 and t − 1 are in the ratio of van de Ven's 1/t and 1 − 1/t.
        weight = settings.strength * (len(tasks) if settings.weighting == "per_task" else 1)
        if len(tasks) > settings.tasks_per_update:
            tasks = self.rng.choice(tasks, settings.tasks_per_update, replace=False).tolist()
        return weight, tasks

    def rehearse(self) -> tuple[float, list[Tensor]]:
        weight, tasks = self._drawn_tasks()
        return weight, [self.task_loss(task) for task in tasks]

    def loss(self) -> Tensor | None:
        weight, losses = self.rehearse()
        return weight * torch.cat(losses).mean() if losses else None
