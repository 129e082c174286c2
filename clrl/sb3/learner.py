"""clrl's learner around a stable-baselines3 model's optimizer step."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from clrl.learning.learner import Learner, NetworkFactory
from clrl.learning.method import Method
from clrl.learning.model import Model
from clrl.learning.optimizers.base import OptimizerSettings
from clrl.learning.optimizers.stock import StockOptimizer
from clrl.nets.network import Prediction
from clrl.sb3.networks import PolicyNetwork, QNetwork


class AttachedLearner(Learner):
    """Moves the policy's own parameters into the flat vector, until `release`."""

    network: PolicyNetwork
    optimizer: StockOptimizer

    def __init__(self, model: Any, network: PolicyNetwork, fresh_network: NetworkFactory) -> None:
        self._model, self._stock, limit = model, model.policy.optimizer, model.max_grad_norm
        settings = OptimizerSettings.parse({"max_grad_norm": limit if math.isfinite(limit) else None})
        super().__init__(network, network.blueprint, settings, model.device, fresh_network)
        self._gradients = [self.parameters.view(self.parameters.gradient, each) for each in self.parameters.order]
        self._rows = 0
        self.target: Model | None = None
        if isinstance(network, QNetwork):
            self.target = Model(QNetwork(model.q_net_target, self.blueprint, None), self.blueprint, self.device)
            self.share_resets(self.target)

    def _build_optimizer(self, settings: OptimizerSettings) -> StockOptimizer:
        """The model steps it. Through this one, a reset reaches its moments."""
        return StockOptimizer(self._stock, self.parameters, list(self.blocks.values()), reset_fault=None)

    @property
    def batch_rows(self) -> int:
        return self._rows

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
        self.optimizer.match_layout()
