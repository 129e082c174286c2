"""Limiting the norm of the flat gradient, as torch's `clip_grad_norm_` does."""

from torch import Tensor


def clip_norm(gradient: Tensor, limit: float | None, exempt: Tensor | None = None) -> Tensor:
    """Scale in place, and return the norm that it had. The entries at `exempt` neither count nor are scaled."""
    if exempt is not None:
        kept = gradient[exempt]
        norm = clip_norm(gradient.index_fill_(0, exempt, 0), limit)
        gradient[exempt] = kept
        return norm
    norm = gradient.dot(gradient).sqrt_()
    if limit is not None:
        gradient.mul_(norm.add(1e-6).div_(limit).reciprocal_().clamp_(max=1))
    return norm
