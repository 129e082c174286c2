"""The networks of the learned generators: one that reads a state, and one that writes one."""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from clrl.common.settings import Count
from clrl.envs.spaces.formats import ObservationFormat
from clrl.nets.layers import Initializer

# The convolutions take patches of 4×4 pixels, then 3×3 of those.
_PATCH = 12
Width = Annotated[Count, Field(le=4096)]
"""Of a generative model's layer or latent code. Its memory grows with the square, and is taken before any check."""


def seeded(build: Callable[[], nn.Module], rng: np.random.Generator) -> nn.Module:
    """A module with weights from `rng`."""
    # Torch's own initialisation draws from the global generator, which must be left as it was.
    with torch.random.fork_rng(devices=[]):
        module = build()
    for parameter in module.parameters():
        parameter.data[:] = Initializer("torch", parameter.shape, 1.0).whole(rng) if parameter.dim() > 1 else 0.0
    # Fitting leaves convolutions channels-last. A restored module must match, to give the same bits.
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _grid(layout: ObservationFormat) -> tuple[int, int, int] | None:
    """The shape between the convolutions and the dense layers, or None for states too small to convolve."""
    if not layout.is_image or min(layout.shape[1:]) < 2 * _PATCH:
        return None
    return 64, -(-layout.shape[1] // _PATCH), -(-layout.shape[2] // _PATCH)


def _plan(layout: ObservationFormat, dense_width: int | None) -> tuple[tuple[int, int, int] | None, int]:
    """The grid, and the width of the dense layers. With `dense_width` there are no convolutions."""
    if dense_width:
        return None, dense_width
    return _grid(layout), 128 if _grid(layout) else 256 if math.prod(layout.shape) > 64 else 64


class Reader(nn.Module):
    """A VAE's encoder, or a GAN's critic."""

    def __init__(self, layout: ObservationFormat, code_size: int, outputs: int, dense_width: int | None = None) -> None:
        super().__init__()
        grid, width = _plan(layout, dense_width)
        if grid is None:
            self.body, size = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(layout.shape), width), nn.ReLU()), width
        else:
            margin = (0, -layout.shape[2] % _PATCH, 0, -layout.shape[1] % _PATCH)
            padding = nn.ZeroPad2d(margin) if any(margin) else nn.Identity()
            convolutions = nn.Conv2d(layout.shape[0], 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 64, 3, 3), nn.ReLU()
            self.body, size = nn.Sequential(padding, *convolutions, nn.Flatten()), math.prod(grid)
        self.top = nn.Sequential(nn.Linear(size + code_size, width), nn.ReLU(), nn.Linear(width, outputs))

    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        return self.top(torch.cat((self.body(states), codes), 1))


class Writer(nn.Module):
    """A VAE's decoder, or a GAN's generator."""

    def __init__(self, layout: ObservationFormat, inputs: int, dense_width: int | None = None) -> None:
        super().__init__()
        self._shape = layout.shape
        grid, width = _plan(layout, dense_width)
        if grid is None:
            upper = nn.Linear(width, width), nn.ReLU(), nn.Linear(width, math.prod(layout.shape))
            self.layers = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), *upper, nn.Unflatten(1, layout.shape))
        else:
            self.layers = nn.Sequential(
                *(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, math.prod(grid)), nn.ReLU()),
                *(nn.Unflatten(1, grid), nn.ConvTranspose2d(64, 32, 3, 3), nn.ReLU()),
                nn.ConvTranspose2d(32, layout.shape[0], 4, 4),
            )

    def forward(self, inputs: Tensor) -> Tensor:
        states = self.layers(inputs)
        if states.shape[1:] == self._shape:
            return states
        return F.pad(states, (0, self._shape[2] - states.shape[3], 0, self._shape[1] - states.shape[2]))
