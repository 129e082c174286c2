"""TRAC (Muppidi et al. 2024): the weights are the first ones plus a tuned multiple of Adam's summed steps."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import erfi
from torch import Tensor

_EPSILON = 1e-8


class TRAC(torch.optim.Adam):
    """The first weights are implied, not stored, so a weight that a method edits or freezes stays where it is."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        discounts: Sequence[float] = (0.9, 0.99, 0.999, 0.9999, 0.99999, 0.999999),
        initial_scale: float = 1e-8,
    ) -> None:
        if not (discounts and all(0 < discount <= 1 for discount in discounts) and initial_scale > 0):
            raise ValueError("discounts must lie above 0 and at most at 1, and initial_scale above 0")
        super().__init__(params, lr, betas, eps, weight_decay)
        self._discounts, self._initial_scale = np.array(discounts), initial_scale
        # In the group, so that they are saved with it.
        self.param_groups[0].update(scale=0.0, sums=[_EPSILON] * len(discounts), squares=[0.0] * len(discounts))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        before = {weight: weight.clone() for weight in group["params"] if weight.grad is not None}
        super().step()
        slopes = []
        for weight in before:
            if "summed_steps" not in self.state[weight]:
                self.state[weight]["summed_steps"] = torch.zeros_like(weight)
            slopes.append((self.state[weight]["summed_steps"] * weight.grad).sum())
        old_scale, scale = group["scale"], self._tune(float(sum(slopes)))
        for weight, old in before.items():
            summed, step = self.state[weight]["summed_steps"], weight - old
            weight.copy_(old + ((scale - old_scale) * summed + scale * step))
            summed.add_(step)

    def _tune(self, slope: float) -> float:
        """`slope` is that of the loss in the scale. Each tuner bets on a larger scale while it stays negative."""
        group = self.param_groups[0]
        sums = self._discounts * group["sums"] - slope
        squares = self._discounts**2 * group["squares"] + slope**2
        bets = self._initial_scale * erfi(sums / (np.sqrt(2 * squares) + _EPSILON)) / erfi(math.sqrt(0.5))
        group.update(scale=max(0.0, float(bets.sum())), sums=sums.tolist(), squares=squares.tolist())
        return group["scale"]
