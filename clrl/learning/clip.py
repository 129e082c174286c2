"""Limiting the norm of the flat gradient, as torch's `clip_grad_norm_` does."""

import numpy as np
import torch
from torch import Tensor


class Clip:
    def __init__(self, gradient: Tensor, limit: float | None, in_numpy: bool) -> None:
        self._gradient, self._limit = gradient, limit
        self._array = gradient.numpy() if in_numpy else None
        self.exempt: Tensor | None = None
        """The positions of entries that neither count towards the norm nor are scaled."""

    def __call__(self) -> Tensor:
        """Scale the gradient in place, and return the norm that it had."""
        if self.exempt is None:
            return self._scale()
        kept = self._gradient[self.exempt]
        self._gradient.index_fill_(0, self.exempt, 0)
        norm = self._scale()
        self._gradient[self.exempt] = kept
        return norm

    def _scale(self) -> Tensor:
        if self._array is not None:
            return self._scale_array(self._array)
        gradient, norm = self._gradient, self._gradient.dot(self._gradient).sqrt_()
        if self._limit is None:
            return norm
        if not gradient.is_cpu:
            gradient.mul_((self._limit / (norm + 1e-6)).clamp_(max=1))
        elif (factor := self._limit / (norm.item() + 1e-6)) < 1:
            gradient.mul_(factor)
        return norm

    @np.errstate(over="ignore", invalid="ignore")
    def _scale_array(self, gradient: np.ndarray) -> Tensor:
        norm = np.sqrt(gradient.dot(gradient))
        if self._limit is not None and (factor := self._limit / (float(norm) + 1e-6)) < 1:
            gradient *= factor
        return torch.from_numpy(np.asarray(norm))
