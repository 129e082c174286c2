"""Synaptic intelligence (Zenke et al. 2017): a weight matters as much as its path lowered the loss."""

import numpy as np
import torch

from clrl.common.settings import NonNegative, Positive
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Step, Visit
from clrl.methods.parts.quadratic import ImportanceSettings, QuadraticPenalty, normalized


class SISettings(ImportanceSettings):
    strength: NonNegative = 3.0
    damping: Positive = 0.1
    """The paper's ξ, which bounds the importance of a weight that barely moved."""


class SynapticIntelligence(QuadraticPenalty[SISettings]):
    settings_type = SISettings
    needs = frozenset({"boundaries"})
    reads_step = True
    kept = ("contribution",)
    tag = "loss/si"

    def __init__(self, settings: SISettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.contribution = torch.zeros_like(self.weights)

    def after_step(self, step: Step) -> list[Edit]:
        assert step.task_gradient is not None and step.change is not None
        self.contribution.addcmul_(step.task_gradient, step.change, value=-1)
        return []

    def on_edit(self, edit: Edit) -> None:
        super().on_edit(edit)
        if edit.is_reset:
            self.contribution[edit.indices] = 0

    def task_end(self, visit: Visit) -> None:
        # The anchor still holds the weights that this visit started from.
        omega = self.contribution.clamp(min=0) / ((self.weights - self.anchor).square() + self.settings.damping)
        # The paper's penalty has no factor of a half.
        self.move_anchor(normalized(2 * omega, self.settings.normalize, self.learner.parameters))
        self.contribution.zero_()

    def peak_bytes(self) -> int:
        return super().peak_bytes() + 4 * self.weights.nbytes
