"""Progressive networks (Rusu et al. 2016): a new column for each task, fed sideways by the frozen earlier ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.settings import Settings
from clrl.methods.parts.laterals import lateral_into, linked_pass
from clrl.methods.structure.separate import Columns, Separate
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Affine
from clrl.nets.network import Network, Prediction


class LinkedColumns(Columns):
    """h_i = f(W_i h_{i−1} + Σ_j U_ij h_{i−1} of column j), for every layer but the first, heads included."""

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__(blueprint, rng)
        self.ranks = blueprint.ranks()
        self.laterals: Any = nn.ModuleList()
        for column, rank in zip(self.columns, self.ranks, strict=True):
            self.laterals.append(laterals := nn.ModuleList())
            for tower in column.towers.values() if rank else ():
                targets = (*tower.layers[1:], *tower.heads_for(0).values())
                laterals.extend(lateral_into(target, rank, rng) for target in targets)

    def forward(self, observations: Tensor, task: int) -> Prediction:
        below: list[list[Tensor]] = []
        with torch.no_grad():
            for rank in range(self.ranks[task]):
                below.append(list(self._column(observations, self.ranks.index(rank), below).activations.values()))
        return self._column(observations, task, below)

    def _column(self, observations: Tensor, task: int, earlier: list[list[Tensor]]) -> Prediction:
        """`earlier` holds each earlier column's activations, in the order that they are computed here."""
        column, laterals = self.columns[task], iter(self.laterals[task])
        if not earlier:
            return column(observations, 0)

        def sideways(_: Affine, below: int) -> Tensor:
            return next(laterals)(torch.cat([each[below] for each in earlier], 1))

        return linked_pass(column, column.prepare(observations, 0), 0, sideways)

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
