"""A-GEM (Chaudhry et al. 2019): take out of the gradient whatever would raise the loss on a memory."""

from typing import Literal

import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative
from clrl.methods.rehearsal.stored import Rehearsal, RehearsalSettings

# A smaller divergence is rounding error. Its gradient points anywhere, and a projection would follow it in full.
UNCHANGED = 1e-6


def without_conflict(gradient: Tensor, reference: Tensor) -> Tensor:
    """g − (g·r / r·r) r if g·r < 0, else g."""
    overlap, size = gradient.dot(reference), reference.dot(reference)
    return gradient - torch.where((overlap < 0) & (size > 0), overlap / size, 0) * reference


class AGEMSettings(RehearsalSettings):
    value_weight: NonNegative = 0.0
    """There is only one constraint, so any weight on values is taken from the policy."""
    # A projection is not linear in its reference, so drawing a few tasks does not average out as it does in a loss.
    tasks_per_update: Count = 20
    weighting: Literal["fixed"] = "fixed"


class AGEM(Rehearsal):
    """The projection does not depend on the size of the reference, so `strength` only turns it on or off."""

    settings_type = AGEMSettings

    def loss(self) -> None:
        return None

    def project(self, gradient: Tensor) -> None:
        if (memory_loss := super().loss()) is not None:
            self.learner.metrics.record("loss/agem", memory_loss.detach())
            has_moved = memory_loss.detach() > UNCHANGED * self.settings.strength
            gradient.copy_(without_conflict(gradient, self.learner.gradient_of(memory_loss) * has_moved))
