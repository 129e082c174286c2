"""Memory: a GRU or an LSTM between the hidden layers and the heads.

The memory travels at the end of the state's own row. So a stored or a generated state is complete by itself, and
replay, the Fisher, distillation and the probes treat a recurrent network like any other.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clrl.envs.spaces.formats import ObservationFormat
from clrl.nets.blueprint import Blueprint
from clrl.nets.encoders import layer_shapes
from clrl.nets.layers import Affine, Initializer
from clrl.nets.network import Prediction, Units
from clrl.nets.outputs import MEMORY, Memory
from clrl.nets.standard import StandardNetwork, tower_layout


class Cell(nn.Module):
    """Made of plain products, unlike torch's cells, so that costs and per-sample gradients can be traced."""

    gates: int
    vectors: int
    """How many vectors of the layer's width it carries from step to step."""

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.width = width
        self.input = Affine(Initializer("lecun_uniform", (self.gates * width, width), 1.0), rng)
        self.hidden = Affine(Initializer("orthogonal", (self.gates * width, width), 1.0), rng)
        # The first gate is the one that keeps the memory. It starts mostly open (Jozefowicz et al. 2015).
        self.input.bias.data[:width] = 1

    def step(self, summed: Tensor, memory: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor, stored: Tensor, length: int) -> Tensor:
        """The memory after each row. A run of `length` rows starts from its first stored memory."""
        if length == 1:
            return self.step(self.input(inputs), stored)
        stored = stored.unflatten(0, (-1, length))
        # A memory of zeros marks an episode's start.
        carried = stored.ne(0).any(2, keepdim=True).float().unbind(1)
        memories = [stored[:, 0]]
        for summed, share in zip(self.input(inputs).unflatten(0, (-1, length)).unbind(1), carried, strict=True):
            memories.append(self.step(summed, share * memories[-1]))
        return torch.stack(memories[1:], 1).flatten(0, 1)


class GRU(Cell):
    """Cho et al. 2014."""

    gates, vectors = 3, 1

    def step(self, summed: Tensor, memory: Tensor) -> Tensor:
        (gates, new), (own_gates, own_new) = (each.split(2 * self.width, 1) for each in (summed, self.hidden(memory)))
        keep, reset = (gates + own_gates).sigmoid().chunk(2, 1)
        return new.addcmul(reset, own_new).tanh().lerp(memory, keep)


class LSTM(Cell):
    """Hochreiter and Schmidhuber 1997. Its memory is the output, and then the cell."""

    gates, vectors = 4, 2

    def step(self, summed: Tensor, memory: Tensor) -> Tensor:
        output, cell = memory.chunk(2, 1)
        gates, new = (summed + self.hidden(output)).split(3 * self.width, 1)
        keep, admit, show = gates.sigmoid().chunk(3, 1)
        cell = (keep * cell).addcmul(admit, new.tanh())
        return torch.cat((show * cell.tanh(), cell), 1)


_CELLS: dict[str | None, type[Cell]] = {"gru": GRU, "lstm": LSTM}


def with_memory(blueprint: Blueprint) -> Blueprint:
    """Under `agent.recurrent`, a state is the flat observation followed by each tower's memory."""
    if blueprint.settings.recurrent is None:
        return blueprint
    memory = len(tower_layout(blueprint)) * _CELLS[blueprint.settings.recurrent].vectors * layer_shapes(blueprint)[1]
    rows = ObservationFormat((math.prod(blueprint.observations.shape) + memory,))
    return replace(blueprint, observations=rows, without_memory=blueprint.observations)


class RecurrentNetwork(StandardNetwork):
    """Its next memory is one more output, so that what protects the outputs protects the memory too."""

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__(blueprint, rng)
        kind, width = _CELLS[blueprint.settings.recurrent], layer_shapes(blueprint)[1]
        self.cells: Any = nn.ModuleDict({name: kind(width, rng) for name in self.towers})

    def forward(self, observations: Tensor, task: int, length: int = 1) -> Prediction:
        """An observation that comes without a memory starts an episode."""
        shape, width = self.blueprint.inputs.shape, self.blueprint.memory
        if observations.shape[1:] == shape:
            stored = torch.zeros(len(observations), width, device=observations.device)
        else:
            observations, stored = observations[:, :-width].unflatten(1, shape), observations[:, -width:]
        inputs, prediction, memories = self.prepare(observations, task), Prediction({}), []
        for (name, tower), own in zip(self.towers.items(), stored.chunk(len(self.towers), 1), strict=True):
            cell = self.cells[name]
            memories.append(cell(self.features(tower, inputs, task, prediction).flatten(1), own, length))
            prediction.outputs |= tower.outputs(memories[-1][:, : cell.width], task)
        prediction.outputs[MEMORY] = Memory(torch.cat(memories, 1))
        return prediction

    def units(self) -> list[Units]:
        """The layers below the cells. A cell's own units are never replaced, since they feed themselves."""
        return [units for name, tower in self.towers.items() for units in tower.units([self.cells[name].input])]

    def trainable(self, task: int) -> list[Tensor]:
        return [*super().trainable(task), *self.cells.parameters()]

    def track(self, observations: np.ndarray, task: int) -> None:
        super().track(observations[:, : -self.blueprint.memory].reshape(-1, *self.blueprint.inputs.shape), task)


def standard_network(blueprint: Blueprint, rng: np.random.Generator) -> StandardNetwork:
    return (RecurrentNetwork if blueprint.memory else StandardNetwork)(blueprint, rng)
