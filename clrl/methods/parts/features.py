"""Replay above a frozen encoder (van de Ven et al. 2020), where states are far smaller than images."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.envs.spaces.formats import ObservationFormat
from clrl.learning.model import Model
from clrl.nets.network import Prediction


class FeatureSpace:
    """The activations after a standard network's convolutions, or after an MLP's first layer, as one vector."""

    def __init__(self, model: Model) -> None:
        self._model = model
        network: Any = model.network
        if network.normalizer is not None and network.normalizer.slots < model.blueprint.n_tasks:
            raise ConfigError("replay: features needs a frozen encoder, and shared observation statistics keep moving")
        if model.blueprint.inputs.mask:
            raise ConfigError("replay: features cannot tell which actions are legal. Use replay: observations")
        self._towers = list(network.towers.values())
        self._depth = max(1, sum(layer.stride > 0 for layer in self._towers[0].layers))
        self.layout = ObservationFormat((self.encode(model.blank(), 0).shape[1],))

    def encode(self, observations: Tensor, task: int) -> Tensor:
        names = [tower.layers[self._depth - 1].name for tower in self._towers]
        predictions = (self._model.infer(part, task) for part in observations.split(256))
        return torch.cat([torch.cat([each.activations[n].flatten(1) for n in names], 1) for each in predictions])

    def predict(self, network: Any, features: Tensor, task: int) -> Prediction:
        return network.continue_from(self._depth, features.chunk(len(self._towers), 1), task)

    def mobility(self, finished: Iterable[int]) -> Tensor:
        """Generated features only mean the same later if the encoder never moves again."""
        layers = [layer for tower in self._towers for layer in tower.layers[: self._depth]]
        return 1 - self._model.parameters.mask(p for task in finished for layer in layers for p in layer.of_task(task))
