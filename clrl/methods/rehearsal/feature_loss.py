"""Judging a reconstructed state by the agent's own features, after GRIm-RePR (Atkinson et al. 2019).

An error on pixels alone lets a generator drop a small sprite, however much the policy depends on it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from clrl.learning.model import Model
from clrl.nets.network import top_layers


@dataclass(frozen=True)
class FeatureLoss:
    model: Model
    task: int
    weight: float

    def __call__(self, made: Tensor, real: Tensor) -> Tensor:
        """Summed over the batch. At a weight of 1, it costs as much to miss all the features as all the pixels."""
        wanted = self._features(real)
        unexplained = (self._features(made) - wanted).square().sum() / wanted.var(0).sum().clamp(min=1e-8)
        return self.weight * real[0].numel() / 2 * unexplained

    def _features(self, states: Tensor) -> Tensor:
        network = self.model.network
        activations = network(states, self.task).activations
        return torch.cat([activations[name].flatten(1) for name in top_layers(network) if name in activations], 1)
