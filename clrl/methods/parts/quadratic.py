"""The penalty (strength / 2) Σ importance · (θ − anchor)², which methods fill with their own importances."""

from typing import ClassVar, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import NonNegative, Settings
from clrl.learning.flat import FlatParameters
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method

Normalization = Literal["percent", "tensors"] | bool


class PenaltySettings(Settings):
    strength: NonNegative
    """The penalty's weight."""


class ImportanceSettings(PenaltySettings):
    normalize: Normalization = "percent"
    """Each task's importances sum to 100. `tensors` gives each tensor an L2 norm of 1, as CORA does, `true` gives the
    weights that are reached a mean of 1, and `false` leaves them raw, as in the papers."""


def normalized(importance: Tensor, rule: Normalization, parameters: FlatParameters) -> Tensor:
    """Raw importances vary a thousandfold with the agent, the network and how sure the policy has become."""
    if not rule or not importance.any():
        return importance
    if rule == "tensors":
        parts = (importance[parameters.span(parameter)] for parameter in parameters.order)
        return torch.cat([part / part.double().norm() if part.any() else part for part in parts])
    return (
        100 * (importance / importance.sum()) if rule == "percent" else importance / importance[importance > 0].mean()
    )


S = TypeVar("S", bound=PenaltySettings)


class QuadraticPenalty(Method[S]):
    neutral = {"strength": 0}
    kept: ClassVar[tuple[str, ...]] = ("stiffness", "anchor", "active")
    tag: str
    """Where the penalty's value is logged."""

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.weights = learner.parameters.values
        self.stiffness, self.anchor = torch.zeros_like(self.weights), self.weights.clone()
        self.active = False

    def add_anchor(self, importance: Tensor) -> None:
        """Add a quadratic around the present weights. The sum is again one quadratic, so the cost stays flat."""
        total = self.stiffness + importance
        self.anchor.lerp_(self.weights, torch.where(total > 0, importance / total, 1.0))
        self.stiffness, self.active = total, True

    def move_anchor(self, importance: Tensor, decay: float = 1.0) -> None:
        """Keep a single anchor, at the present weights."""
        self.anchor.copy_(self.weights)
        self.stiffness, self.active = decay * self.stiffness + importance, True

    def used_by(self, task: int) -> Tensor:
        """1 on the weights that `task` trains, so that the heads of later tasks stay free."""
        return self.learner.parameters.mask(self.learner.network.trainable(task))

    def penalize(self, gradient: Tensor) -> None:
        if self.active and self.settings.strength:
            gradient.addcmul_(self.stiffness, self.weights - self.anchor, value=self.settings.strength)

    def on_edit(self, edit: Edit) -> None:
        # Otherwise the penalty would pull a reset unit back to what it was.
        if edit.is_reset:
            self.stiffness[edit.indices] = 0
            self.anchor[edit.indices] = edit.values

    def importance(self) -> Tensor | None:
        return self.stiffness if self.active and self.settings.strength else None

    def scalars(self) -> dict[str, float]:
        if not self.active:
            return {}
        return {self.tag: self.settings.strength / 2 * float(self.stiffness @ (self.weights - self.anchor).square())}

    def stored_bytes(self) -> int:
        return 2 * self.weights.nbytes * self.active

    def peak_bytes(self) -> int:
        return 5 * self.weights.nbytes
