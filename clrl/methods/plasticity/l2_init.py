"""L2 towards the initial weights (Kumar et al. 2023)."""

import numpy as np
import torch

from clrl.common.settings import NonNegative
from clrl.learning.learner import Learner
from clrl.learning.method import Edit
from clrl.methods.parts.quadratic import PenaltySettings, QuadraticPenalty


class L2InitSettings(PenaltySettings):
    strength: NonNegative = 1e-3


class L2Init(QuadraticPenalty[L2InitSettings]):
    settings_type = L2InitSettings
    traits = frozenset({"online"})
    covers_critic = True
    tag = "loss/l2_init"

    def __init__(self, settings: L2InitSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.move_anchor(torch.ones_like(self.weights))

    def on_edit(self, edit: Edit) -> None:
        # A reset unit has new initial weights, and is pulled towards those.
        if edit.is_reset:
            self.anchor[edit.indices] = edit.values

    def importance(self) -> None:
        """The pull says nothing of what earlier tasks need."""
