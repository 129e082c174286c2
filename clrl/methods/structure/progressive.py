"""Progressive networks (Rusu et al. 2016): a new column for each task, fed sideways by the frozen earlier ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.settings import Settings
from clrl.methods.structure.separate import Columns, Separate
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Affine
from clrl.nets.network import Network, Prediction
from clrl.nets.standard import as_output


def lateral_into(target: Affine, sources: int, rng: np.random.Generator) -> Affine:
    """Reads the layer below `target` in all earlier columns, side by side. It starts at zero."""
    outputs, inputs, *kernel = target.weight.shape
    lateral = Affine(
        replace(target.initializer, kind="torch", shape=(outputs, sources * inputs, *kernel)), rng, target.stride
    )
    nn.init.zeros_(lateral.weight)
    return lateral


class LinkedColumns(Columns):
    """h_i = f(W_i h_{i−1} + Σ_j U_ij h_{i−1} of column j), for every layer but the first, heads included."""

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__(blueprint, rng)
        self.ranks = blueprint.ranks()
        self.laterals: Any = nn.ModuleList(nn.ModuleList() for _ in self.columns)
        for task, rank in enumerate(self.ranks):
            laterals: Any = self.laterals[task]
            column: Any = self.columns[task]
            for tower in column.towers.values() if rank else ():
                laterals.extend(
                    lateral_into(target, rank, rng) for target in (*tower.layers[1:], *tower.heads_for(0).values())
                )

    def forward(self, observations: Tensor, task: int) -> Prediction:
        below: list[list[Tensor]] = []
        with torch.no_grad():
            for rank in range(self.ranks[task]):
                below.append(list(self._column(observations, self.ranks.index(rank), below).activations.values()))
        return self._column(observations, task, below)

    def _column(self, observations: Tensor, task: int, earlier: list[list[Tensor]]) -> Prediction:
        """`earlier` holds each earlier column's activations, in the order that they are computed here."""
        column, laterals, prediction = self.columns[task], iter(self.laterals[task]), Prediction({})

        def sideways() -> Tensor | None:
            below = len(prediction.activations) - 1
            return next(laterals)(torch.cat([each[below] for each in earlier], 1)) if earlier else None

        for tower in column.towers.values():
            hidden = column.prepare(observations, 0)
            for depth, layer in enumerate(tower.layers):
                hidden = layer(hidden, 0, lateral=sideways() if depth else None)
                prediction.activations[layer.name] = hidden
            for output, head in tower.heads_for(0).items():
                values, extra = head.affine(hidden, head.weight, head.bias), sideways()
                prediction.outputs[output] = as_output(
                    head.kind, values if extra is None else values + extra, head.log_std
                )
        return prediction

    def task_parts(self, task: int) -> list[tuple[str, int | None]]:
        return super().task_parts(task) + [(f"laterals.{task}.{key}", None) for key in self.laterals[task].state_dict()]

    def trainable(self, task: int) -> list[Tensor]:
        return [*super().trainable(task), *self.laterals[task].parameters()]


class Progressive(Separate):
    """A task that returns is played but not trained, since later columns depend on its own."""

    needs = Separate.needs | {"plain_layers"}

    @classmethod
    def build_network(cls, settings: Settings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        return LinkedColumns(blueprint, rng)

    def free_weights(self, task: int) -> Tensor:
        return super().free_weights(task) * (task not in self.finished)

    def refresh(self) -> None:
        super().refresh()
        network: Any = self.learner.network
        for task in self.finished:
            network.columns[task].fixed_statistics = {0}
