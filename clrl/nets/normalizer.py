"""Running statistics of observations, kept inside the network so that every copy of it carries its own."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clrl.envs.spaces.formats import ObservationFormat
from clrl.nets.layers import channels_last

CLIP = 10.0
_EPSILON = 1e-8
# An agent reaches new parts of a game as it improves, so older frames than about this many are forgotten.
_FRAMES_REMEMBERED = 16_000


def merge_moments(count: Any, mean: Any, variance: Any, batch: Any) -> tuple[Any, Any, Any]:
    """The count, mean and variance once `batch` is included (Chan et al. 1979), as arrays or as tensors."""
    total, centre = count + len(batch), batch.mean(0)
    share, delta = len(batch) / total, centre - mean
    variance = (1 - share) * variance + share * ((batch - centre) ** 2).mean(0) + share * (1 - share) * delta**2
    return total, mean + share * delta, variance


class Normalizer(nn.Module):
    """One set of statistics for each task, or a single set if `slots` is 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, slots: int, *shape: int) -> None:
        super().__init__()
        self.slots = slots
        # A small prior count keeps the variance of the first few observations from being zero.
        self.register_buffer("count", torch.full((slots,), 1e-4, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(slots, *shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(slots, *shape, dtype=torch.float64))

    def affine(self, task: int) -> tuple[Tensor, Tensor]:
        """The mean that is subtracted, and the factor that follows."""
        slot = task % self.slots
        return self.mean[slot].float(), (self.variance[slot] + _EPSILON).rsqrt().float()

    def forward(self, observations: Tensor, task: int) -> Tensor:
        mean, factor = self.affine(task)
        return ((observations - mean) * factor).clamp(-CLIP, CLIP)

    def track(self, observations: np.ndarray, task: int) -> None:
        slot = task % self.slots
        batch = torch.from_numpy(observations).to(self.mean.device, non_blocking=True)
        # Frames are many numbers, and single precision holds a batch's own moments to far under a grey level.
        batch = batch.float() if batch.dtype == torch.uint8 else batch.double()
        merged = merge_moments(self.count[slot], self.mean[slot], self.variance[slot], batch)
        self.count[slot], self.mean[slot], self.variance[slot] = merged


def floored_variance(variance: Tensor, layout: ObservationFormat) -> Tensor:
    """Each pixel's variance plus the frame's and one grey level's, so that a still pixel is not magnified."""
    return variance + variance.mean() + (layout.peak / 255) ** 2


class PixelNormalizer(Normalizer):
    """Takes a game's fixed background out of its frames, so that the units respond to what moves.

    The newest frame's statistics serve a whole stack.
    """

    def __init__(self, slots: int, layout: ObservationFormat) -> None:
        self._stack, self._channels = layout.frame_stack, layout.shape[0] // layout.frame_stack
        super().__init__(slots, self._channels, *layout.shape[1:])
        self._layout = layout
        self.variance.mul_(layout.peak**2)

    def affine(self, task: int) -> tuple[Tensor, Tensor]:
        slot = task % self.slots
        variance = floored_variance(self.variance[slot], self._layout)
        return self._stacked(self.mean[slot]), self._stacked(variance.rsqrt())

    def _stacked(self, frame: Tensor) -> Tensor:
        """With the channels innermost, like the frames that it is applied to."""
        return torch.cat([frame.float().permute(1, 2, 0)] * self._stack, 2).permute(2, 0, 1)

    def forward(self, observations: Tensor, task: int) -> Tensor:
        mean, factor = self.affine(task)
        centred = channels_last(observations).to(torch.float32, copy=True).sub_(mean)
        return F.hardtanh(centred.mul_(factor), -CLIP, CLIP, inplace=not centred.requires_grad)

    def track(self, observations: np.ndarray, task: int) -> None:
        self.count.clamp_(max=_FRAMES_REMEMBERED)
        super().track(observations[:, -self._channels :], task)
