"""Normalize-and-project (Lyle et al. 2024): under LayerNorm, growing weights only lower the effective learning rate."""

from typing import Any

import numpy as np
import torch

from clrl.common.settings import Count, Settings
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Step


class NormalizeProjectSettings(Settings):
    every: Count = 10
    """Updates between projections."""


class NormalizeProject(Method[NormalizeProjectSettings]):
    settings_type = NormalizeProjectSettings
    needs = frozenset({"layer_norm", "standard_network", "plain_layers"})
    traits = frozenset({"online"})
    covers_critic = True
    kept = ("_norms",)

    def __init__(self, settings: NormalizeProjectSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        network: Any = learner.network
        self._layers = network.hidden_layers()
        self._norms = torch.stack([layer.weight.detach().norm() for layer in self._layers])

    def after_step(self, step: Step) -> list[Edit]:
        if self.learner.updates % self.settings.every:
            return []
        parameters, edits = self.learner.parameters, []
        for layer, norm in zip(self._layers, self._norms, strict=True):
            # The biases shrink with the weights, so that the normalised sum stays what it was.
            summed = (layer.weight, layer.bias, *layer.task_biases)
            indices = torch.cat([parameters.indices(parameter).flatten() for parameter in summed])
            factor = norm / layer.weight.detach().norm().clamp(min=1e-12)
            edits.append(Edit(indices, factor * parameters.values[indices], is_reset=False))
        return edits
