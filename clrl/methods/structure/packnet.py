"""PackNet (Mallya and Lazebnik 2018): train the free weights, prune the smallest, retrain, and freeze the rest."""

from typing import Annotated, Any, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from clrl.common.errors import ConfigError
from clrl.common.settings import Real, Settings
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.learning.method import Edit, Visit
from clrl.methods.parts.isolation import Isolation
from clrl.methods.parts.layered import LayeredNetwork
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Hidden
from clrl.nets.network import Network

FREE = torch.iinfo(torch.int16).max
Fraction = Annotated[Real, Field(ge=0, lt=1)]


class PackNetSettings(Settings):
    prune: Fraction | None = None
    """The share of the free weights that is pruned. By default, each task keeps an equal part."""
    retrain: Fraction = 0.4
    """The share of a first visit that follows the pruning."""

    def kept(self, free: int, tasks_left: int) -> int:
        return free // tasks_left if self.prune is None else round(free * (1 - self.prune))


class PackedLayer(Hidden):
    owner: Tensor
    """For each weight, the rank of the task that kept it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.owner = nn.Buffer(torch.full(self.weight.shape, FREE, dtype=torch.int16))


class PackedNetwork(LayeredNetwork[PackedLayer]):
    """A task that has been pruned sees the weights of its own and of earlier tasks. Any other sees all."""

    layer_type = PackedLayer

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__(blueprint, rng)
        self.ranks = blueprint.ranks()
        self.unpruned = nn.Buffer(torch.ones(blueprint.n_tasks, dtype=torch.bool))

    def run_layer(self, layer: PackedLayer, inputs: Tensor, task: int) -> Tensor:  # type: ignore[override]
        visible = (layer.owner <= self.ranks[task]) | self.unpruned[task]
        return layer(inputs, task, weight=torch.where(visible, layer.weight, 0))

    def own_parts(self, task: int) -> list[tuple[Tensor, int | None]]:
        return [(self.unpruned, task)]


class PackNet(Isolation[PackNetSettings]):
    """Biases and norms belong to the first task. A task that returns is played but not trained."""

    settings_type = PackNetSettings
    needs = Isolation.needs | {"plain_layers", "resets", "visit_length"}
    fixes_statistics = True

    @classmethod
    def build_network(cls, settings: PackNetSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        network, tasks = PackedNetwork(blueprint, rng), len(set(blueprint.visits))
        for layer in network.layers():
            free = layer.weight.numel()
            for rank in range(tasks):
                if not (kept := settings.kept(free, tasks - rank)):
                    raise ConfigError(
                        f"{layer.name} has no weights left for task {rank + 1} of {tasks}; widen it, or change prune"
                    )
                free -= kept
        return network

    @property
    def _network(self) -> PackedNetwork:
        return cast(PackedNetwork, self.learner.network)

    def free_weights(self, task: int) -> Tensor:
        network, parameters = self._network, self.learner.parameters
        if task in self.finished:
            return torch.zeros_like(parameters.values)
        taken = parameters.mask(parameter for old in self.finished for parameter in network.trainable(old))
        free, owner = super().free_weights(task) * (1 - taken), FREE if network.unpruned[task] else network.ranks[task]
        for layer in network.layers():
            parameters.view(free, layer.weight).copy_(layer.owner == owner)
        return free

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        assert self.task is not None
        if self.played >= (1 - self.settings.retrain) * self.steps and self._network.unpruned[self.task]:
            self._prune(self.task)

    def task_end(self, visit: Visit) -> None:
        # An inferred visit can end sooner than expected.
        if self._network.unpruned[visit.task]:
            self._prune(visit.task)
        super().task_end(visit)

    def _prune(self, task: int) -> None:
        network, rank = self._network, self._network.ranks[task]
        tasks_left = len(set(self.learner.blueprint.visits)) - rank
        for layer in network.layers():
            free = layer.owner == FREE
            sizes = torch.where(free, layer.weight.detach().abs(), -1).flatten()
            largest = sizes.argsort(descending=True, stable=True)[: self.settings.kept(int(free.sum()), tasks_left)]
            layer.owner.view(-1)[largest] = rank
            pruned = self.learner.parameters.indices(layer.weight)[layer.owner == FREE]
            self.learner.apply([Edit(pruned, sizes.new_zeros(len(pruned)))])
        network.unpruned[task] = False
        self.refresh()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        network = self._network
        is_full = not all((layer.owner == FREE).any() for layer in network.layers())
        if is_full and any(network.unpruned[task] for task in self.learner.blueprint.visits):
            raise ConfigError(
                "packnet has given all its weights to the earlier tasks. To leave some for later ones, set "
                "methods.packnet.prune in the earlier run."
            )

    def capacity_in_use(self) -> float:
        owners = [layer.owner for layer in self._network.layers()]
        return sum(int((owner != FREE).sum()) for owner in owners) / sum(owner.numel() for owner in owners)

    def stored_bytes(self) -> int:
        return sum(layer.owner.nbytes for layer in self._network.layers())
