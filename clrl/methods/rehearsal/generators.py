"""Sources of made-up states."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from clrl.envs.spaces import ObservationFormat
from clrl.nets.layers import Initializer


def normal(rng: np.random.Generator, shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32)).to(device, non_blocking=True)


def seeded(module: nn.Module, rng: np.random.Generator) -> nn.Module:
    """Give a module that was built on the meta device its memory, and weights from `rng`."""
    module.to_empty(device="cpu")
    for parameter in module.parameters():
        fresh = Initializer("torch", parameter.shape, 1.0).whole(rng) if parameter.dim() > 1 else 0.0
        parameter.data[:] = fresh
    return module


class Generator(nn.Module):
    """All that it holds is saved, so it must hold no real observation."""

    def __init__(self, layout: ObservationFormat) -> None:
        super().__init__()
        self.layout = layout

    def fit(self, states: Tensor, rng: np.random.Generator) -> int:
        """Learn from real states. Returns the multiply-accumulates spent."""
        return 0

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """States in the sequence's own format."""
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.state_dict().values())


class Noise(Generator):
    """Knows nothing of the task (Robins 1995): uniform pixels, or standard normal numbers."""

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        shape = (count, *self.layout.shape)
        if self.layout.dtype == "uint8":
            return torch.from_numpy(rng.integers(math.floor(self.layout.peak) + 1, size=shape, dtype=np.uint8))
        return normal(rng, shape, torch.device("cpu"))
