"""Limiting the norm of the flat gradient, as torch's `clip_grad_norm_` does."""

import torch
from torch import Tensor


def clip_norm(gradient: Tensor, limit: float | None, exempt: Tensor | None = None) -> Tensor:
    """Scale in place, and return the norm that it had. The entries at `exempt` neither count nor are scaled."""
    if exempt is not None:
        kept = gradient[exempt]
        norm = clip_norm(gradient.index_fill_(0, exempt, 0), limit)
        gradient[exempt] = kept
        return norm
    norm = gradient.dot(gradient).sqrt_()
    if limit is None:
        return norm
    if torch.compiler.is_compiling() or not gradient.is_cpu:
        gradient.mul_((limit / (norm + 1e-6)).clamp_(max=1))
    elif (factor := limit / (norm.item() + 1e-6)) < 1:
        gradient.mul_(factor)
    return norm
