"""Adam, AdamW and SGD on the flat vector, in one operation a block."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from clrl.common.state import State
from clrl.learning.flat import FlatParameters
from clrl.learning.optimizers.base import Moments, Optimizer, OptimizerSettings

# Dead units decay towards denormal numbers, which many processors compute a hundred times more slowly.
_NEGLIGIBLE = 1e-30
_FLUSH_EVERY = 128


class FusedOptimizer(Optimizer):
    @staticmethod
    def fits(settings: OptimizerSettings) -> bool:
        return settings.optimizer in ("adam", "adamw", "sgd") and not settings.optimizer_kwargs

    def __init__(self, settings: OptimizerSettings, parameters: FlatParameters, blocks: Sequence[slice]) -> None:
        self.settings, self.learning_rate = settings, settings.learning_rate
        self._parameters = parameters
        self.mean, self.square = torch.zeros_like(parameters.values), torch.zeros_like(parameters.values)
        self._counts = parameters.values.new_zeros(len(blocks))
        self._steps = 0
        vectors = (parameters.values, parameters.gradient, self.mean, self.square)
        self._blocks = [(*(vector[block] for vector in vectors), self._counts[i]) for i, block in enumerate(blocks)]

    def step(self, blocks: Sequence[int]) -> None:
        if not blocks:
            return
        settings = self.settings
        values, gradients, means, squares, counts = zip(*(self._blocks[block] for block in blocks), strict=True)
        if settings.optimizer == "sgd":
            for value, gradient in zip(values, gradients, strict=True):
                value.sub_(gradient.add(value, alpha=settings.weight_decay), alpha=self.learning_rate)
            return
        torch._foreach_add_(counts, 1)
        # The kernel behind torch.optim.Adam(fused=True), whose wrapper takes longer than a small network's step.
        (torch._fused_adam_ if settings.optimizer == "adam" else torch._fused_adamw_)(
            *(values, gradients, means, squares, (), counts),
            lr=self.learning_rate,
            beta1=settings.betas[0],
            beta2=settings.betas[1],
            weight_decay=settings.weight_decay,
            eps=settings.adam_eps,
            amsgrad=False,
            maximize=False,
        )
        self._steps += 1
        if self._steps % _FLUSH_EVERY == 0:
            for vector in (*values, *means, *squares):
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

    def state_dict(self) -> State:
        return {"mean": self.mean, "square": self.square, "counts": self._counts, "steps": self._steps}

    def load_state_dict(self, state: State) -> None:
        self.mean.copy_(state["mean"])
        self.square.copy_(state["square"])
        self._counts.copy_(state["counts"])
        self._steps = state["steps"]
