"""Judging a reconstructed state by the agent's own features, after GRIm-RePR (Atkinson et al. 2019).

An error on pixels alone lets a generator drop a small sprite, however much the policy depends on it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.learning.model import Model
from clrl.nets.network import top_layers

# Features that vary less than this, such as a dead layer's, say nothing of a state.
_CONSTANT = 1e-8


@dataclass(frozen=True)
class FeatureLoss:
    model: Model
    task: int
    weight: float
    """At 1, it costs the generator as much to miss all the features as to miss the whole state."""

    @staticmethod
    def check(model: Model) -> None:
        if not model.infer(model.blank(), 0).activations.keys() & set(top_layers(model.units)):
            raise ConfigError("feature_weight needs a network whose Prediction holds its last hidden layer")

    def __call__(self, made: Tensor, real: Tensor) -> Tensor:
        """The squared error, summed over the batch, in units of the real features' variance."""
        wanted = self._features(real)
        variance = wanted.var(0).sum()
        unexplained = (self._features(made) - wanted).square().sum() / variance.clamp(min=_CONSTANT)
        return unexplained * (variance > _CONSTANT)

    def _features(self, states: Tensor) -> Tensor:
        activations = self.model.network(states, self.task).activations
        return torch.cat(
            [activations[name].flatten(1) for name in top_layers(self.model.units) if name in activations], 1
        )
