"""GEM (Lopez-Paz and Ranzato 2017): turn the gradient until it raises the loss on no old task's memory."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from clrl.common.settings import Count, NonNegative
from clrl.methods.rehearsal.agem import UNCHANGED
from clrl.methods.rehearsal.stored import Rehearsal, RehearsalSettings

_RIDGE = 1e-3


def multipliers(gram: np.ndarray, overlaps: np.ndarray, margin: float) -> np.ndarray:
    """The v ≥ margin that minimises ½ vᵀ(GGᵀ + ridge · I)v + (Gg)ᵀv, by non-negative least squares on v − margin."""
    quadratic = gram + _RIDGE * np.eye(len(gram))
    root = np.linalg.cholesky(quadratic)
    return margin + nnls(root.T, -np.linalg.solve(root, overlaps + margin * quadratic.sum(1)))[0]


class GEMSettings(RehearsalSettings):
    margin: NonNegative = 0.5
    """Where there is a conflict, at least this much of each old task's gradient is added."""
    value_weight: NonNegative = 0.0
    """A task has only one constraint, so any weight on values is taken from the policy."""
    tasks_per_update: Count = 20


class GEM(Rehearsal):
    settings: GEMSettings
    settings_type = GEMSettings

    def loss(self) -> None:
        return None

    def project(self, gradient: Tensor) -> None:
        weight, losses = self.rehearse()
        if not losses:
            return
        means = torch.stack([each.mean() for each in losses])
        self.learner.metrics.record("loss/gem", weight * means.detach().mean())
        if not (moved := [self.learner.gradient_of(weight * each) for each in means if each > UNCHANGED]):
            return
        references = torch.stack(moved).double()
        overlaps = (references @ gradient.double()).cpu().numpy()
        if np.isfinite(overlaps).all() and (overlaps < 0).any():
            shares = multipliers((references @ references.T).cpu().numpy(), overlaps, self.settings.margin)
            gradient.add_(self.learner.tensor(shares) @ references)

    def peak_bytes(self) -> int:
        rows = min(self.learner.blueprint.n_tasks, self.settings.tasks_per_update)
        return super().peak_bytes() + 4 * rows * self.learner.parameters.values.nbytes
