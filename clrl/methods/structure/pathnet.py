"""PathNet (Fernando et al. 2017): tournaments choose each task's path through a layer's modules, which then freeze."""

from typing import Annotated, Self, cast

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from clrl.common.settings import Count, Positive, Settings
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Visit
from clrl.methods.parts.fitness import Fitness
from clrl.methods.parts.isolation import Isolation
from clrl.methods.parts.layered import LayeredNetwork
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Hidden
from clrl.nets.network import Network, Units
from clrl.nets.standard import StandardNetwork


class PathNetSettings(Settings):
    modules: Annotated[Count, Field(le=100)] = 10
    """Modules in each layer, each as wide as the agent's."""
    path_width: Count = 3
    """The most that a path uses in a layer."""
    population: Annotated[Count, Field(ge=2, le=10_000)] = 4
    """Paths that compete."""
    tournaments: Count = 6
    """About how many tournaments are held."""
    search: Annotated[Positive, Field(le=1)] = 0.3
    """The share of a first visit that they take, since they share one agent's steps."""

    @model_validator(mode="after")
    def _check_path_width(self) -> Self:
        if self.path_width > self.modules:
            raise ValueError("path_width must not exceed modules")
        return self


def mutated(path: np.ndarray, modules: int, rng: np.random.Generator) -> np.ndarray:
    """Each gene shifts by −2 to 2, with a probability of one in the number of genes."""
    return (path + rng.integers(-2, 3, path.shape) * (rng.random(path.shape) < 1 / path.size)) % modules


class ModularLayer(Hidden):
    """It is its own first module."""

    siblings: nn.ModuleList

    def alternatives(self) -> list[Hidden]:
        return [self, *cast(list[Hidden], self.siblings)]


class ModularNetwork(LayeredNetwork[ModularLayer]):
    layer_type = ModularLayer

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator, settings: PathNetSettings) -> None:
        super().__init__(blueprint, rng)
        others = [StandardNetwork(blueprint, rng).hidden_layers() for _ in range(settings.modules - 1)]
        self._depths = {layer.name: depth for depth, layer in enumerate(self.layers())}
        for depth, layer in enumerate(self.layers()):
            layer.siblings = nn.ModuleList(layers[depth] for layers in others)
        shape = blueprint.n_tasks, len(self._depths), settings.path_width
        self.paths = nn.Buffer(torch.from_numpy(rng.integers(settings.modules, size=shape)))
        """The modules that each task uses, as (tasks, layers, genes)."""

    def on_path(self, layer: ModularLayer, task: int) -> list[Hidden]:
        modules = layer.alternatives()
        return [modules[gene] for gene in sorted(set(self.paths[task, self._depths[layer.name]].tolist()))]

    def path_modules(self, task: int) -> list[Hidden]:
        return [module for layer in self.layers() for module in self.on_path(layer, task)]

    def all_modules(self) -> list[Hidden]:
        return [module for layer in self.layers() for module in layer.alternatives()]

    def run_layer(self, layer: ModularLayer, inputs: Tensor, task: int) -> Tensor:  # type: ignore[override]
        # The paper's sum would grow with each layer, and jump when two genes come to name one module.
        return torch.stack([module(inputs, task) for module in self.on_path(layer, task)]).mean(0)

    def own_parts(self, task: int) -> list[tuple[Tensor, int | None]]:
        siblings = (module for layer in self.layers() for module in layer.alternatives()[1:])
        own = (each[task] for module in siblings for each in (module.task_biases, module.task_gains) if each)
        return [(self.paths, task), *((each, None) for each in own)]

    def units(self) -> list[Units]:
        return []

    def trainable(self, task: int) -> list[Tensor]:
        everywhere = (parameter for module in self.all_modules() for parameter in module.of_task(task))
        return list(dict.fromkeys((*super().trainable(task), *everywhere)))


class PathNet(Isolation[PathNetSettings]):
    """A task that returns keeps its path, and trains its head."""

    settings_type = PathNetSettings
    needs = Isolation.needs | {"plain_layers", "fresh_network", "resets", "visit_length"}
    fixes_statistics = True
    kept = ("population", "rivals", "_scores", "_fitness")

    def __init__(self, settings: PathNetSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._network = cast(ModularNetwork, learner.network)
        self.population: np.ndarray = np.zeros((settings.population, *self._network.paths.shape[1:]), np.int64)
        self.rivals: list[int] = []
        """The two paths of the tournament in progress, or none once the search is over."""
        self._scores: list[float] = []
        self._fitness = Fitness()

    @classmethod
    def build_network(cls, settings: PathNetSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        return ModularNetwork(blueprint, rng, settings)

    @classmethod
    def conflict_with(cls, other: type[Method]) -> str | None:
        return "a layer's output is a mean of modules, so it has no single units" if "units" in other.needs else None

    def _frozen_modules(self) -> set[Hidden]:
        return {module for task in self.finished for module in self._network.path_modules(task)}

    def free_weights(self, task: int) -> Tensor:
        network, mask = self._network, self.learner.parameters.mask
        on_path = set(network.path_modules(task))
        idle = [each for module in network.all_modules() if module not in on_path for each in module.of_task(task)]
        frozen = [each for old in self.finished for module in network.path_modules(old) for each in module.of_task(old)]
        return super().free_weights(task) * (1 - mask((*idle, *frozen)))

    def task_start(self, visit: Visit) -> None:
        super().task_start(visit)
        self.rivals = []
        if visit.task in self.finished:
            return
        if frozen := self._frozen_modules():
            spare = (module for module in self._network.all_modules() if module not in frozen)
            unused = self.learner.parameters.mask(each for module in spare for each in module.of_task(visit.task))
            indices = unused.nonzero()[:, 0]
            self.overwrite([Edit(indices, self.learner.fresh_values(self.rng)[indices])])
        self.population = self.rng.integers(self.settings.modules, size=self.population.shape)
        self._start_tournament()

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        self._fitness.add(experience, self.learner)

    def round_end(self) -> None:
        if not self.rivals:
            return
        search_steps = self.settings.search * self.steps
        if self._fitness.steps < search_steps / (2 * self.settings.tournaments):
            return
        self._scores.append(self._fitness.estimate())
        if len(self._scores) == 1:
            self._play(self.rivals[1])
            return
        winner, loser = self.rivals if self._scores[0] >= self._scores[1] else self.rivals[::-1]
        self.population[loser] = mutated(self.population[winner], self.settings.modules, self.rng)
        if self.played < search_steps:
            self._start_tournament()
        else:
            self.rivals = []
            self._play(winner)

    def _start_tournament(self) -> None:
        self.rivals, self._scores = self.rng.choice(len(self.population), 2, replace=False).tolist(), []
        self._play(self.rivals[0])

    def _play(self, path: int) -> None:
        assert self.task is not None
        self._network.paths[self.task] = self.learner.tensor(self.population[path])
        self._fitness = Fitness()
        self.refresh()

    def capacity_in_use(self) -> float:
        used = {module for task in self.tasks_so_far() for module in self._network.path_modules(task)}
        return len(used) / len(self._network.all_modules())

    def stored_bytes(self) -> int:
        return len(self.finished) * self._network.paths[0].nbytes
