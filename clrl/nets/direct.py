"""A plain MLP's forward and backward passes, written out.

On a small network, autograd and module calls cost several times more than the arithmetic does.
"""

from typing import Any

import torch
from torch import Tensor

from clrl.nets.layers import Hidden
from clrl.nets.network import Network, Prediction
from clrl.nets.standard import Head, StandardNetwork, Tower, as_output

_aten = torch.ops.aten


class _Dense:
    """Plain views of one layer's parameters and gradients."""

    def __init__(self, layer: Hidden | Head, task: int) -> None:
        self.weight, self.bias = layer.weight.detach(), layer.bias.detach()
        self.transposed = self.weight.T
        self.weight_gradient: Any = layer.weight.grad
        self.bias_gradient: Any = layer.bias.grad
        if isinstance(layer, Head):
            self.kind = layer.kind
            extra = layer.log_std
        else:
            self.name, self.relu, self.task_scale = layer.name, layer.activation == "relu", layer.task_scale
            extra = layer.task_biases[task] if layer.task_biases else None
        # A head's log standard deviation, or a hidden layer's bias for this task.
        self.extra = None if extra is None else extra.detach()
        self.extra_gradient: Any = None if extra is None else extra.grad

    def accumulate(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        self.weight_gradient.addmm_(gradient.T, inputs)
        summed = gradient.sum(0)
        self.bias_gradient.add_(summed)
        return summed


class _Tower:
    def __init__(self, tower: Tower, task: int) -> None:
        self.layers = [_Dense(layer, task) for layer in tower.layers]
        self.heads = {output: _Dense(head, task) for output, head in tower.heads_for(task).items()}

    def forward(self, hidden: Tensor, prediction: Prediction) -> None:
        for layer in self.layers:
            bias = layer.bias if layer.extra is None else layer.bias.add(layer.extra, alpha=layer.task_scale)
            summed = torch.addmm(bias, hidden, layer.transposed)
            hidden = prediction.activations[layer.name] = summed.relu_() if layer.relu else summed.tanh_()
        for output, head in self.heads.items():
            values = torch.addmm(head.bias, hidden, head.transposed)
            prediction.outputs[output] = as_output(head.kind, values, head.extra)

    def backward(self, inputs: Tensor, prediction: Prediction, gradients: dict[str, Tensor]) -> None:
        hidden = [inputs, *(prediction.activations[layer.name] for layer in self.layers)]
        flowing: Any = None
        for output, head in self.heads.items():
            gradient = gradients[output]
            if head.extra is not None:
                gradient, spread = gradient.chunk(2, 1)
                head.extra_gradient.add_(spread.sum(0))
            head.accumulate(hidden[-1], gradient)
            flowing = gradient.mm(head.weight) if flowing is None else flowing.addmm_(gradient, head.weight)
        for depth in reversed(range(len(self.layers))):
            layer, result = self.layers[depth], hidden[depth + 1]
            if layer.relu:
                flowing = _aten.threshold_backward.default(flowing, result, 0)
            else:
                flowing = _aten.tanh_backward.default(flowing, result)
            summed = layer.accumulate(hidden[depth], flowing)
            if layer.extra is not None:
                layer.extra_gradient.add_(summed, alpha=layer.task_scale)
            if depth:
                flowing = flowing.mm(layer.weight)


class DirectPass:
    """Build it after the network's parameters have reached their final memory."""

    @staticmethod
    def fits(network: Network) -> bool:
        return (
            type(network) is StandardNetwork
            and not network.blueprint.observations.is_image
            and not network.blueprint.settings.layer_norm
            and not network.blueprint.settings.task_gains
        )

    def __init__(self, network: Any) -> None:
        self._network = network
        self._normalizer = network.normalizer
        self._towers: dict[int, list[_Tower]] = {}

    def _towers_for(self, task: int) -> list[_Tower]:
        if task not in self._towers:
            self._towers[task] = [_Tower(tower, task) for tower in self._network.towers.values()]
        return self._towers[task]

    def _prepare(self, observations: Tensor, task: int) -> Tensor:
        return observations if self._normalizer is None else self._normalizer(observations, task)

    def forward(self, observations: Tensor, task: int, only: str | None = None) -> Prediction:
        prediction, inputs = Prediction({}), self._prepare(observations, task)
        for tower in self._towers_for(task):
            if only is None or only in tower.heads:
                tower.forward(inputs, prediction)
        return prediction

    def backward(self, observations: Tensor, task: int, prediction: Prediction, gradients: dict[str, Tensor]) -> None:
        """Add to the parameters' gradients, given those of the raw outputs."""
        inputs = self._prepare(observations, task)
        for tower in self._towers_for(task):
            tower.backward(inputs, prediction, gradients)
