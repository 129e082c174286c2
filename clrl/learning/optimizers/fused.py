"""Adam, AdamW and SGD on the flat vector, in one operation a block."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adam import adam

from clrl.learning.flat import FlatParameters
from clrl.learning.optimizers.base import Moments, Optimizer, OptimizerSettings
from clrl.learning.optimizers.registry import OPTIMIZERS

# Dead units decay towards denormal numbers, which many processors compute a hundred times more slowly.
_NEGLIGIBLE = 1e-30
_FLUSH_EVERY = 128


class FusedOptimizer(Optimizer):
    kept = ("mean", "square", "_counts", "_steps")

    @staticmethod
    def fits(settings: OptimizerSettings) -> bool:
        return (
            settings.optimizer in {"adam", "adamw", "sgd"} - OPTIMIZERS.users_names() and not settings.optimizer_kwargs
        )

    def __init__(self, settings: OptimizerSettings, parameters: FlatParameters, blocks: Sequence[slice]) -> None:
        self.settings, self.learning_rate = settings, settings.learning_rate
        self._parameters = parameters
        self.mean, self.square = torch.zeros_like(parameters.values), torch.zeros_like(parameters.values)
        self._counts = parameters.values.new_zeros(len(blocks))
        self._steps = 0
        self._spans = blocks
        self._views = [self._views_of(block, parameters.gradient) for block in range(len(blocks))]

    def _views_of(self, block: int, gradient: Tensor) -> tuple[Tensor, ...]:
        vectors = (self._parameters.values, gradient, self.mean, self.square)
        return *(vector[self._spans[block]] for vector in vectors), self._counts[block]

    def step(self, blocks: Sequence[int]) -> None:
        settings, views = self.settings, [self._views[block] for block in blocks]
        if settings.optimizer == "sgd":
            self.step_by(self._parameters.gradient, blocks, self.learning_rate)
        elif views:
            values, gradients, means, squares, counts = map(list, zip(*views, strict=True))
            adam(
                *(values, gradients, means, squares, [], counts),
                fused=True,
                decoupled_weight_decay=settings.optimizer == "adamw",
                lr=self.learning_rate,
                beta1=settings.betas[0],
                beta2=settings.betas[1],
                weight_decay=settings.weight_decay,
                eps=settings.adam_eps,
                amsgrad=False,
                maximize=False,
            )

    def step_by(self, gradient: Tensor, blocks: Sequence[int], rate: float | Tensor) -> None:
        """The same as plain tensor code, for a compiled graph. Torch's own form of that divides by the rate."""
        settings, (beta1, beta2) = self.settings, self.settings.betas
        for value, slope, mean, square, count in (self._views_of(block, gradient) for block in blocks):
            if settings.optimizer == "adamw":
                value.mul_(1 - rate * settings.weight_decay)
            else:
                slope = slope.add(value, alpha=settings.weight_decay)
            if settings.optimizer == "sgd":
                value.sub_(rate * slope)
                continue
            count += 1
            mean.lerp_(slope, 1 - beta1)
            square.lerp_(slope * slope, 1 - beta2)
            # Stacked, or the compiler would take these powers again for every weight.
            size, scale = torch.stack((rate / (1 - beta1**count), (1 - beta2**count).rsqrt()))
            value.sub_(size * mean / (scale * square.sqrt() + settings.adam_eps))

    def change_settings(self, settings: OptimizerSettings) -> None:
        self.settings = settings

    def after_step(self) -> None:
        self._steps += 1
        if self._steps % _FLUSH_EVERY == 0:
            for vector in (self._parameters.values, self.mean, self.square):
                vector.copy_(F.hardshrink(vector, _NEGLIGIBLE))

    def forget(self, indices: Tensor, moments: Moments) -> None:
        self.mean[indices] = 0
        if moments == "zero":
            self.square[indices] = 0
            return
        spans = [self._parameters.span(parameter) for parameter in self._parameters.order]
        owners = torch.bucketize(indices, indices.new_tensor([span.stop for span in spans]), right=True)
        used, places = owners.unique(return_inverse=True)
        if len(used):
            self.square[indices] = torch.stack([self.square[spans[owner]].mean() for owner in used.tolist()])[places]

    def reset(self) -> None:
        for vector in (self.mean, self.square, self._counts):
            vector.zero_()
