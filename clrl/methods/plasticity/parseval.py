"""Parseval regularization (Chung et al. 2024): keep each hidden layer's rows orthogonal, and of their first length."""

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import NonNegative, Positive, Settings
from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.learner import Learner
from clrl.learning.method import Method

_REFERENCE_WIDTH = 64


class ParsevalSettings(Settings):
    strength: NonNegative = 1e-3
    """The weight at a width of 64. It falls with the square of the width."""
    scale: Positive = 2.0
    """A row's squared length. 2 suits `init: orthogonal`."""


class Parseval(Method[ParsevalSettings]):
    settings_type = ParsevalSettings
    needs = frozenset({"units"})
    traits = frozenset({"online"})
    covers_critic = True
    neutral = {"strength": 0}

    def __init__(self, settings: ParsevalSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._weights = [units.weight for units in learner.network.units()]

    def loss(self) -> Tensor | None:
        if not self.settings.strength:
            return None
        terms = []
        for weight in self._weights:
            rows, width = weight.flatten(1), len(weight)
            error = rows @ rows.T - self.settings.scale * torch.eye(width, device=rows.device)
            terms.append((_REFERENCE_WIDTH / width) ** 2 * error.square().sum())
            self.learner.costs.add(TRAINING_PASSES * width * rows.numel())
        return self.settings.strength * torch.stack(terms).sum()
