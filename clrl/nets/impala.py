"""IMPALA's residual encoder (Espeholt et al. 2018)."""

from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from gymnasium.spaces import Box
from torch import Tensor, nn

from clrl.nets.encoders import OpenEncoder
from clrl.nets.layers import Initializer
from clrl.nets.network import Units

_CHANNELS = (16, 32, 32)
_BLOCKS_A_STAGE = 2


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Impala(OpenEncoder):
    """Three stages of a convolution, a pooling and two residual blocks.

    Its units are the channels inside each block. Those of the residual stream have no one set of incoming weights.
    """

    def __init__(self, space: Box) -> None:
        super().__init__()
        if len(space.shape) != 3:
            raise ValueError("it reads images, not vectors")
        self.entries = nn.ModuleList(_convolution(*pair) for pair in pairwise((space.shape[0], *_CHANNELS)))
        self.blocks: Any = nn.ModuleList(
            nn.ModuleList([_convolution(size, size), _convolution(size, size)])
            for size in _CHANNELS
            for _ in range(_BLOCKS_A_STAGE)
        )

    def encode(self, inputs: Tensor, tower: str, activations: dict[str, Tensor]) -> Tensor:
        stream = inputs
        for number, (inner, outer) in enumerate(self.blocks):
            stage, place = divmod(number, _BLOCKS_A_STAGE)
            if place == 0:
                stream = F.max_pool2d(self.entries[stage](stream), 3, 2, 1)
            hidden = activations[f"{tower}.block{number + 1}"] = inner(stream.relu()).relu()
            stream = stream + outer(hidden)
        return stream.relu()

    def units(self, tower: str) -> list[Units]:
        units = []
        for number, (inner, outer) in enumerate(self.blocks, 1):
            draw = Initializer("torch", tuple(inner.weight.shape), 1.0).rows
            name = f"{tower}.block{number}"
            units.append(Units(name, "relu", inner.weight, [outer.weight], draw, [inner.bias], (), [outer.bias]))
        return units
