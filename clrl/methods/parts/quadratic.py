"""The penalty (strength / 2) Σ importance · (θ − anchor)², which methods fill with their own importances."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import NonNegative, Settings
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method


class PenaltySettings(Settings):
    strength: NonNegative


S = TypeVar("S", bound=PenaltySettings)


class QuadraticPenalty(Method[S]):
    neutral = {"strength": 0}
    tag: str
    """Where the penalty's value is logged."""

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.weights = learner.parameters.values
        self.stiffness, self.anchor = torch.zeros_like(self.weights), self.weights.clone()
        self.active = False
        self._distance = torch.empty_like(self.weights)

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
            torch.sub(self.weights, self.anchor, out=self._distance)
            gradient.addcmul_(self.stiffness, self._distance, value=self.settings.strength)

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

    def state_dict(self) -> State:
        return {"stiffness": self.stiffness, "anchor": self.anchor, "active": self.active}

    def load_state_dict(self, state: State) -> None:
        self.stiffness.copy_(state["stiffness"])
        self.anchor.copy_(state["anchor"])
        self.active = state["active"]
