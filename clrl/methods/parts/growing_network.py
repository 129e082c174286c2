"""A network whose tasks each read some of its units, and the changes by which a task gains and loses them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clrl.learning.flat import FlatParameters
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Hidden, by_channel
from clrl.nets.network import Units
from clrl.nets.standard import StandardNetwork


class GrowingNetwork(StandardNetwork):
    """All units are allocated at the start. A unit exists once a task reads it."""

    gates_units = True

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator, n_trained: int) -> None:
        super().__init__(blueprint, rng)
        for layer in self.hidden_layers():
            size = len(layer.weight)
            layer.register_buffer("reads", (torch.arange(size) < size // n_trained).repeat(blueprint.n_tasks, 1))

    def run_layer(self, layer: Hidden, inputs: Tensor, task: int) -> Tensor:
        hidden = layer(inputs, task)
        return hidden * by_channel(layer.get_buffer("reads")[task], hidden)


class GrowingLayer:
    """Where a layer's units lie in the flat vector, and which tasks read them."""

    def __init__(self, layer: Any, units: Units, parameters: FlatParameters) -> None:
        self.units, self.reads = units, layer.reads
        own = (units.weight, *units.biases, *units.gains)
        self.incoming = torch.cat([parameters.indices(each).reshape(units.size, -1) for each in own], 1)
        """A row for each unit: its weights, then its biases and gains."""
        by_unit = [units.by_unit(parameters.indices(consumer)).transpose(0, 1) for consumer in units.consumers]
        self.outgoing = torch.cat([each.flatten(1) for each in by_unit], 1)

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
