"""Training a method's own helper network, such as a generator."""

import torch
from torch import Tensor, nn

from clrl.learning.flat import FlatParameters
from clrl.learning.optimizers.base import OptimizerSettings
from clrl.learning.optimizers.fused import FusedOptimizer


class Fitter:
    """Adam on a module that no method attaches to."""

    def __init__(self, module: nn.Module, learning_rate: float, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.parameters = FlatParameters(module.parameters())
        settings = OptimizerSettings(learning_rate=learning_rate, betas=betas)
        self.optimizer = FusedOptimizer(settings, self.parameters, [slice(None)])

    def descend(self, loss: Tensor) -> None:
        self.parameters.gradient.zero_()
        # Naming the inputs keeps the gradient out of any other network that the loss passes through.
        torch.autograd.backward(loss, inputs=self.parameters.order)
        self.optimizer.step([0])
        self.optimizer.after_step()
