"""A generator of frames with small sprites, which a briefly fitted VAE blurs away."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from clrl.envs.spaces.formats import ObservationFormat
from clrl.methods.generators.base import Generator, in_format
from clrl.methods.generators.feature_loss import FeatureLoss

_SIDE = 6
_PROTOTYPES = 1024
_MOST_CLUSTERED = 20_000
_ROUNDS = 4


def _nearest(tiles: Tensor, prototypes: Tensor) -> Tensor:
    return torch.cat([torch.cdist(part, prototypes).argmin(1) for part in tiles.split(4096)])


class Tiles(Generator):
    """The median frame, and on each tile of it one of some k-means prototypes, drawn as often as it was seen there.

    A tile spans all the frames of a stack, so a sprite moves as it should. Tiles are drawn independently, so a frame
    may have two balls or none. The first prototype is the bare background.
    """

    background: Tensor
    prototypes: Tensor
    counts: Tensor

    def __init__(self, layout: ObservationFormat) -> None:
        super().__init__(layout)
        channels, height, width = layout.shape
        self._padded = (height + -height % _SIDE, width + -width % _SIDE)
        self.register_buffer("background", torch.zeros(layout.shape))
        self.register_buffer("prototypes", torch.zeros(_PROTOTYPES, channels * _SIDE**2))
        self.register_buffer("counts", torch.zeros(self._padded[0] * self._padded[1] // _SIDE**2, _PROTOTYPES))

    def _cut(self, states: Tensor) -> Tensor:
        """By state, place and pixel."""
        margin = (0, self._padded[1] - states.shape[3], 0, self._padded[0] - states.shape[2])
        return F.unfold(F.pad(states - self.background, margin), _SIDE, stride=_SIDE).mT

    def fit(self, states: dict[int, Tensor], rng: np.random.Generator, feature_loss: FeatureLoss | None) -> int:
        (own,) = (each.cpu() for each in states.values())
        self.background.copy_(own.median(0).values)
        places, tiles = [], []
        for part in map(self._cut, own.split(256)):
            is_busy = part.any(2)
            places.append(is_busy.nonzero()[:, 1])
            tiles.append(part[is_busy])
        where, busy = torch.cat(places), torch.cat(tiles)
        clustered = self._cluster(busy, rng)
        self.counts.index_put_((where, _nearest(busy, self.prototypes)), torch.ones(()), accumulate=True)
        self.counts[:, 0] += len(own) - self.counts.sum(1)
        return (_ROUNDS * clustered + len(busy)) * self.prototypes.numel()

    def _cluster(self, tiles: Tensor, rng: np.random.Generator) -> int:
        """Each distinct tile counts once, or the score's few digits would take the prototypes that the ball needs."""
        distinct = tiles.unique(dim=0)
        chosen = distinct[rng.permutation(len(distinct))[:_MOST_CLUSTERED]]
        self.prototypes[1 : 1 + len(chosen)] = chosen[: _PROTOTYPES - 1]
        for _ in range(_ROUNDS):
            nearest = _nearest(chosen, self.prototypes)
            sizes = nearest.bincount(minlength=_PROTOTYPES)[:, None]
            self.prototypes.zero_().index_add_(0, nearest, chosen).div_(sizes.clamp(min=1))[0] = 0
        return len(chosen)

    def sample(self, task: int, count: int, rng: np.random.Generator) -> Tensor:
        totals = self.counts.cumsum(1)
        draws = torch.from_numpy(rng.integers(int(totals[0, -1]), size=(len(totals), count))).float()
        # In floats, a whole pool of frames would take twenty times the memory of its bytes.
        return torch.cat([self._frames(part) for part in torch.searchsorted(totals, draws, right=True).split(64, 1)])

    def _frames(self, chosen: Tensor) -> Tensor:
        """From the prototype at each place of each frame."""
        tiles = self.prototypes[chosen].permute(1, 2, 0)
        _, height, width = self.layout.shape
        sprites = F.fold(tiles, self._padded, _SIDE, stride=_SIDE)[:, :, :height, :width]
        return in_format(self.background + sprites, self.layout)
