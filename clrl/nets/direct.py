"""A plain MLP's forward and backward passes, written out.

On a small network, autograd and module calls cost several times more than the arithmetic does.
"""

from operator import attrgetter
from typing import Any

from torch import Tensor, nn

from clrl.nets.encoders import is_module
from clrl.nets.kernels import NumpyKernels, TorchKernels
from clrl.nets.layers import Hidden
from clrl.nets.network import Network, Prediction
from clrl.nets.standard import Head, StandardNetwork, Tower

# Up to this many multiplications in a layer, starting the operations takes longer than running them.
_SMALL = 2_200_000
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GRADIENT_HOOKS = attrgetter("_backward_hooks")
_NUMPY, _TORCH = NumpyKernels(), TorchKernels()


class _Dense:
    """Plain views of one layer's parameters and gradients."""

    def __init__(self, layer: Hidden | Head, task: int, kernels: TorchKernels) -> None:
        def views(parameter: Tensor | None) -> tuple[Any, Any]:
            if parameter is None:
                return None, None
            return kernels.view(parameter.detach()), None if parameter.grad is None else kernels.view(parameter.grad)

        self.kernels = kernels
        self.weight, self.weight_gradient = views(layer.weight)
        self.bias, self.bias_gradient = views(layer.bias)
        self.transposed = self.weight.T
        if isinstance(layer, Head):
            self.kind = layer.kind
            self.log_std, self.log_std_gradient = views(layer.log_std)
        else:
            self.name, self.relu, self.task_scale = layer.name, type(layer.function) is nn.ReLU, layer.task_scale
            self.task_bias, self.task_bias_gradient = views(layer.task_biases[task] if layer.task_biases else None)

    def accumulate(self, inputs: Any, gradient: Any) -> Any:
        self.weight_gradient += self.kernels.product(gradient.T, inputs)
        summed = self.kernels.column_sums(gradient)
        self.bias_gradient += summed
        return summed


class _Tower:
    def __init__(self, tower: Tower, task: int, kernels: TorchKernels) -> None:
        self.kernels = kernels
        self.layers = [_Dense(layer, task, kernels) for layer in tower.layers]
        self.heads = {output: _Dense(head, task, kernels) for output, head in tower.heads_for(task).items()}

    def forward(self, inputs: Tensor, prediction: Prediction) -> None:
        kernels = self.kernels
        hidden = kernels.view(inputs)
        for layer in self.layers:
            bias = layer.bias if layer.task_bias is None else layer.bias + layer.task_scale * layer.task_bias
            hidden = kernels.activate(kernels.affine(hidden, layer.transposed, bias), layer.relu)
            prediction.activations[layer.name] = kernels.tensor(hidden)
        for output, head in self.heads.items():
            raw = kernels.affine(hidden, head.transposed, head.bias)
            if head.log_std is not None:
                raw = kernels.extend_rows(raw, head.log_std)
            prediction.outputs[output] = head.kind(kernels.tensor(raw))

    def backward(self, inputs: Tensor, prediction: Prediction, gradients: dict[str, Tensor]) -> None:
        kernels = self.kernels
        hidden = [kernels.view(inputs), *(kernels.view(prediction.activations[layer.name]) for layer in self.layers)]
        flowing: Any = None
        for output, head in self.heads.items():
            if output not in gradients:
                continue
            gradient = kernels.view(gradients[output])
            if head.log_std is not None:
                size = len(head.log_std)
                head.log_std_gradient += kernels.column_sums(gradient[:, size:])
                gradient = gradient[:, :size]
            head.accumulate(hidden[-1], gradient)
            back = kernels.product(gradient, head.weight)
            flowing = back if flowing is None else flowing + back
        for depth in () if flowing is None else reversed(range(len(self.layers))):
            layer = self.layers[depth]
            flowing = kernels.through_activation(flowing, hidden[depth + 1], layer.relu)
            summed = layer.accumulate(hidden[depth], flowing)
            if layer.task_bias is not None:
                layer.task_bias_gradient += layer.task_scale * summed
            if depth:
                flowing = kernels.product(flowing, layer.weight)


class DirectPass:
    """Build it after the network's parameters have reached their final memory."""

    @staticmethod
    def fits(network: Network) -> bool:
        return (
            type(network) is StandardNetwork
            and not any(layer.stride for layer in network.hidden_layers())
            and type(network.hidden_layers()[0].function) in (nn.ReLU, nn.Tanh)
            and not is_module(network.blueprint.settings.encoder)
            and not network.blueprint.settings.layer_norm
            and not network.blueprint.settings.task_gains
        )

    def __init__(self, network: Any) -> None:
        self._network = network
        self._normalizer, self._peak = network.normalizer, network.hidden_layers()[0].peak
        self._most_rows = _SMALL // max(parameter.numel() for parameter in network.parameters())
        self._shared_modules = [module for module in network.modules() if not isinstance(module, Head)]
        self._hooked: dict[int, tuple[list[Any], list[Tensor]]] = {}
        self._waiting: list[tuple[list[_Tower], Tensor, Prediction]] = []
        self._towers: dict[tuple[int, bool], list[_Tower]] = {}

    def applies(self, task: int) -> bool:
        """Torch's hooks would not be called, so a task whose layers have any goes through torch."""
        if task not in self._hooked:
            heads = [head for tower in self._network.towers.values() for head in tower.heads_for(task).values()]
            hooks = [getattr(module, kind) for module in (*self._shared_modules, *heads) for kind in _MODULE_HOOKS]
            self._hooked[task] = hooks, self._network.trainable(task)
        module_hooks, parameters = self._hooked[task]
        return not (any(module_hooks) or any(map(_GRADIENT_HOOKS, parameters)))

    def _towers_for(self, observations: Tensor, task: int) -> list[_Tower]:
        small = observations.is_cpu and observations.shape[0] <= self._most_rows
        if (task, small) not in self._towers:
            towers = self._network.towers.values()
            self._towers[task, small] = [_Tower(tower, task, _NUMPY if small else _TORCH) for tower in towers]
        return self._towers[task, small]

    def _prepare(self, observations: Tensor, task: int) -> Tensor:
        inputs = observations if self._normalizer is None else self._normalizer(observations, task)
        inputs = inputs if inputs.dim() == 2 else inputs.flatten(1).float()
        return inputs if self._peak == 1 else inputs / self._peak

    def forward(self, observations: Tensor, task: int, only: str | None = None) -> Prediction:
        prediction, inputs = Prediction({}), self._prepare(observations, task)
        for tower in self._towers_for(inputs, task):
            if only is None or only in tower.heads:
                tower.forward(inputs, prediction)
        return prediction

    def forward_to_leaves(self, observations: Tensor, task: int) -> Prediction:
        """Outputs at which autograd stops. `backward` takes their gradients from there."""
        prediction, inputs = Prediction({}), self._prepare(observations, task)
        towers = self._towers_for(inputs, task)
        for tower in towers:
            tower.forward(inputs, prediction)
        for output in prediction.outputs.values():
            output.raw.requires_grad_()
        self._waiting.append((towers, inputs, prediction))
        return prediction

    def backward(self) -> None:
        """Add to the parameters' gradients, for every pass to leaves since the last call."""
        waiting, self._waiting = self._waiting, []
        for towers, inputs, prediction in waiting:
            outputs = prediction.outputs.items()
            gradients = {name: output.raw.grad for name, output in outputs if output.raw.grad is not None}
            for tower in towers:
                tower.backward(inputs, prediction, gradients)
