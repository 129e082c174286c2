"""Teaching a second network between tasks, by regression alone."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Positive, Settings
from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.fitting import Fitter
from clrl.learning.learner import Learner
from clrl.learning.model import Model
from clrl.methods.parts.distillation import Lesson, distillation_loss
from clrl.nets.masks import obey_masks
from clrl.nets.network import Network
from clrl.nets.outputs import Outputs


class FitSettings(Settings):
    transfer_steps: Count = 1000
    """Updates of the second network at each boundary."""
    learning_rate: Positive = 2e-3
    """It falls linearly to 0 over those."""
    batch_size: Count = 64
    """States of each task in an update."""


class TransferSettings(FitSettings):
    temperature: Positive = 1.0
    """Softens a discrete policy's KL, except under `dmc`."""
    value_weight: NonNegative = 0.01
    """The weight of the values' squared error."""


def transfer(
    student: Network,
    lessons: Mapping[int, Lesson],
    weights: Mapping[int, float],
    settings: TransferSettings,
    learner: Learner,
    rng: np.random.Generator,
) -> Model:
    """Fit `student` to the weighted sum of each task's distillation loss."""
    loss = partial(distillation_loss, temperature=settings.temperature, value_weight=settings.value_weight)
    return fit(student, lessons, weights, loss, settings, learner, rng)


def fit(
    student: Network,
    lessons: Mapping[int, Lesson],
    weights: Mapping[int, float],
    loss: Callable[[Outputs, dict[str, Tensor]], Tensor],
    settings: FitSettings,
    learner: Learner,
    rng: np.random.Generator,
) -> Model:
    """The same under any loss for each state. The work counts as the run's."""
    obey_masks(student.to(learner.device).eval(), learner.blueprint)
    for ours, theirs in zip(student.buffers(), learner.network.buffers(), strict=True):
        ours.copy_(theirs)
    fitter = Fitter(student, settings.learning_rate)
    for name, frozen in learner.frozen.items():
        student.get_parameter(name).data.copy_(frozen.data)
        student.get_parameter(name).register_hook(torch.zeros_like)
    for step in range(settings.transfer_steps):
        fitter.optimizer.learning_rate = settings.learning_rate * (1 - step / settings.transfer_steps)
        losses = []
        for task, lesson in lessons.items():
            batch = lesson.rows(learner.tensor(rng.integers(len(lesson.states), size=settings.batch_size)))
            losses.append(weights[task] * loss(student(batch.states, task).outputs, batch.targets).mean())
        fitter.descend(total := torch.stack(losses).sum())
    learner.metrics.record("loss/transfer", total.detach())
    states = settings.transfer_steps * settings.batch_size * len(lessons)
    learner.costs.add_passes(states, TRAINING_PASSES)
    return Model(student, learner.blueprint, learner.device)
