"""clrl's learner around a stable-baselines3 model's optimizer step."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from clrl.learning.flat import FlatParameters
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method
from clrl.learning.model import Model
from clrl.learning.optimizer import Optimizer, OptimizerSettings
from clrl.nets.network import Prediction
from clrl.sb3.networks import PolicyNetwork, QNetwork

_SECOND_MOMENTS = ("exp_avg_sq", "max_exp_avg_sq", "square_avg")


def _histories(optimizer: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    """What the optimizer remembers of each entry of a parameter."""
    state = optimizer.state.get(parameter, {})
    return {name: held for name, held in state.items() if isinstance(held, Tensor) and held.shape == parameter.shape}


def _match_layout(optimizer: torch.optim.Optimizer, parameters: list[Tensor]) -> None:
    """Fused kernels take for granted that a parameter and its moments lie alike in memory."""
    for parameter in parameters:
        for name, held in _histories(optimizer, parameter).items():
            optimizer.state[parameter][name] = torch.empty_like(parameter).copy_(held)


class _StockOptimizer(Optimizer):
    """Stands in for clrl's optimizer, so that a reset reaches the moments of the one that really steps."""

    def __init__(self, settings: OptimizerSettings, parameters: FlatParameters, stock: torch.optim.Optimizer) -> None:
        self.settings, self.learning_rate = settings, settings.learning_rate
        self._parameters, self._stock = parameters, stock

    def forget(self, indices: Tensor) -> None:
        chosen = torch.zeros_like(self._parameters.values, dtype=torch.bool)
        chosen[indices] = True
        for parameter in self._parameters.order:
            own = self._parameters.view(chosen, parameter)
            for name, held in _histories(self._stock, parameter).items():
                # As in clrl's own optimizer: a second moment of zero would make the next steps far too large.
                held.masked_fill_(own, held.mean() if name in _SECOND_MOMENTS else 0)

    def reset(self) -> None:
        self._stock.state.clear()


class AttachedLearner(Learner):
    """Moves the policy's own parameters into the flat vector, until `release`."""

    network: PolicyNetwork

    def __init__(self, model: Any, network: PolicyNetwork) -> None:
        limit = model.max_grad_norm
        settings = OptimizerSettings.parse({"max_grad_norm": limit if math.isfinite(limit) else None})
        super().__init__(network, network.blueprint, settings, model.device)
        self._model, self._stock = model, model.policy.optimizer
        self.optimizer = _StockOptimizer(settings, self.parameters, self._stock)
        self._gradients = [self.parameters.view(self.parameters.gradient, each) for each in self.parameters.order]
        _match_layout(self._stock, self.parameters.order)
        self._rows = 0
        self.target: Model | None = None
        if isinstance(network, QNetwork):
            self.target = Model(QNetwork(model.q_net_target, self.blueprint, None), self.blueprint, self.device)
            self.edit_listeners.append(self._edit_target)

    @property
    def batch_rows(self) -> int:
        return self._rows

    def _edit_target(self, edit: Edit) -> None:
        if self.target is not None and edit.is_reset:
            self.target.parameters.values[edit.indices] = edit.values

    @contextmanager
    def taking_part(self, task: int, batches: list[Tensor]) -> Iterator[None]:
        """Run the methods in each optimizer step of one `train()`. The update's batch is the last of `batches`.

        The methods' gradients must be clipped together with the model's, so its own clip is off meanwhile.
        No callback runs inside `train()`, so none can save the model without its setting.
        """
        model, limit = self._model, self._model.max_grad_norm
        with ExitStack() as hooks:
            hooks.enter_context(self._stock.register_step_pre_hook(lambda *_: self._before_step(task, batches[-1])))
            hooks.enter_context(self._stock.register_step_post_hook(lambda *_: self.finish_step()))
            hooks.callback(setattr, model, "max_grad_norm", limit)
            model.max_grad_norm = math.inf
            yield

    def _before_step(self, task: int, inputs: Tensor) -> None:
        # zero_grad dropped the views into the flat gradient, and backward made tensors of its own.
        for parameter, gradient in zip(self.parameters.order, self._gradients, strict=True):
            if parameter.grad is None:
                gradient.zero_()
            else:
                gradient.copy_(parameter.grad)
            parameter.grad = gradient
        self.optimizer.learning_rate = self._stock.param_groups[0]["lr"]
        prediction, self._rows = Prediction({}), len(inputs)
        # The model keeps its activations to itself, so they are computed again for the one hook that sees them.
        if any(type(method).after_step is not Method.after_step for method in self.methods.values()):
            with torch.no_grad():
                prediction = self.network.read(inputs)
        self.complete_gradient([(task, prediction)])

    def release(self) -> None:
        """Give each parameter its own memory again, laid out as stable-baselines3 made it."""
        for parameter in self.parameters.order + (self.target.parameters.order if self.target else []):
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
            parameter.grad = None
            parameter.requires_grad_()
        _match_layout(self._stock, self.parameters.order)
