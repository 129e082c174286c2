"""A network for each task: no forgetting and no transfer."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from clrl.common.settings import Settings
from clrl.methods.parts.isolation import Isolation
from clrl.nets.blueprint import Blueprint
from clrl.nets.network import Network, Prediction, Units
from clrl.nets.standard import StandardNetwork


class Columns(Network):
    """All are allocated at the start, so that flat indices stay valid. Only the task's own is computed."""

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__()
        columns = [
            StandardNetwork(replace(blueprint, actions=(actions,), identity="none"), rng)
            for actions in blueprint.actions
        ]
        self.columns: Any = nn.ModuleList(columns)
        for task, column in enumerate(columns):
            for layer in column.hidden_layers():
                layer.name = f"task{task}.{layer.name}"

    def forward(self, observations: Tensor, task: int) -> Prediction:
        return self.columns[task](observations, 0)

    def units(self) -> list[Units]:
        return [units for column in self.columns for units in column.units()]

    def trainable(self, task: int) -> list[Tensor]:
        return list(self.columns[task].parameters())

    def task_parts(self, task: int) -> list[tuple[str, int | None]]:
        return [(f"columns.{task}.{key}", None) for key in self.columns[task].state_dict()]

    def track(self, observations: np.ndarray, task: int) -> None:
        self.columns[task].track(observations, 0)


class Separate(Isolation[Settings]):
    """A task that returns goes on training its own network."""

    traits = frozenset({"multiple_models"})

    @classmethod
    def build_network(cls, settings: Settings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        return Columns(blueprint, rng)

    def capacity_in_use(self) -> float:
        return self.learner.parameters_used_by(self.tasks_so_far()) / len(self.learner.parameters.values)
