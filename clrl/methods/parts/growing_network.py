"""A network whose tasks each read some of its units, and the changes by which a task gains and loses them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.errors import ConfigError
from clrl.learning.flat import FlatParameters
from clrl.methods.parts.layered import GatingNetwork
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Hidden
from clrl.nets.network import Units


class GrowingLayer(Hidden):
    reads: Tensor
    """For each task, the units that it reads."""
    incoming: Tensor
    """Where each unit's weights, then its biases and gains, lie in the flat vector."""
    outgoing: Tensor

    def share_out(self, n_tasks: int, n_trained: int) -> None:
        size = len(self.weight)
        if size < n_trained:
            raise ConfigError(f"{self.name} has {size} units for {n_trained} tasks; widen it")
        self.reads = nn.Buffer((torch.arange(size) < size // n_trained).repeat(n_tasks, 1))

    def locate(self, units: Units, parameters: FlatParameters) -> None:
        own = (units.weight, *units.biases, *units.gains)
        self.incoming = torch.cat([parameters.indices(each).reshape(units.size, -1) for each in own], 1)
        by_unit = [units.by_unit(parameters.indices(consumer)).transpose(0, 1) for consumer in units.consumers]
        self.outgoing = torch.cat([each.flatten(1) for each in by_unit], 1)

    def sizes(self) -> Tensor:
        return torch.cat((self.weight.flatten(1), self.bias[:, None]), 1).norm(dim=1)

    def existing(self, tasks: Sequence[int]) -> Tensor:
        return self.reads[list(tasks)].any(0)

    def split(self, task: int, originals: Tensor, copies: Tensor, values: Tensor, anchor: Tensor) -> None:
        """All originals return to the anchor. The task reads copies in place of as many as there are copies for."""
        copied = originals[: len(copies)]
        values[self.incoming[copies]] = values[self.incoming[copied]]
        values[self.incoming[originals]] = anchor[self.incoming[originals]]
        # A unit above may go back to the anchor too, and must still read the copies then.
        for vector in (values, anchor):
            vector[self.outgoing[copies]] = vector[self.outgoing[copied]]
        self.reads[task, copied], self.reads[task, copies] = False, True

    def add(self, task: int, new: Tensor, values: Tensor, anchor: Tensor, fresh: Tensor) -> None:
        """New units, which add nothing until the weights that read them have learned."""
        values[self.incoming[new]] = fresh[self.incoming[new]]
        values[self.outgoing[new]] = anchor[self.outgoing[new]] = 0
        self.reads[task, new] = True


class GrowingNetwork(GatingNetwork[GrowingLayer]):
    """All units are allocated at the start. A unit exists once a task reads it."""

    layer_type = GrowingLayer

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__(blueprint, rng)
        for layer in self.layers():
            layer.share_out(blueprint.n_tasks, len(set(blueprint.visits)))

    def gates(self, layer: GrowingLayer, task: int) -> Tensor:
        return layer.reads[task]

    def own_parts(self, task: int) -> list[tuple[Tensor, int | None]]:
        return [(layer.reads, task) for layer in self.layers()]
