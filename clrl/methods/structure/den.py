"""Dynamically expandable networks (Yoon et al. 2018): retrain what a new task uses, split what drifts, and grow."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.settings import NonNegative, Real, Settings, Share
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Visit
from clrl.methods.parts.fitness import Fitness
from clrl.methods.parts.growing_network import GrowingLayer, GrowingNetwork
from clrl.methods.parts.isolation import Isolation
from clrl.nets.blueprint import Blueprint
from clrl.nets.network import Network
from clrl.nets.standard import Tower

HEAD, RETRAIN, GROW, SETTLE = range(4)
_ENDS = {HEAD: 0.1, RETRAIN: 0.3, GROW: 0.7}
"""Of each phase, as shares of a task's first visit."""


class DENSettings(Settings):
    sparsity: NonNegative = 1e-5
    """The L1 loss on the first task's weights, and on a new head."""
    stiffness: NonNegative = 0.01
    """The weight of the selected units' squared drift."""
    group_sparsity: NonNegative = 1e-4
    """The weight of the group lasso."""
    cutoff: Share = 0.1
    """A weight or a unit counts as zero below this share of the largest in its layer."""
    max_drift: NonNegative = 0.05
    """A unit that drifts further goes back, and the task reads a copy."""
    sufficient_return: Real | None = None
    """No units are added if retraining reaches this estimated return."""


class DEN(Isolation[DENSettings]):
    """A task that returns trains its head."""

    settings_type = DENSettings
    needs = Isolation.needs | {"plain_layers", "fresh_network", "resets", "visit_length"}
    fixes_statistics = True
    kept = ("phase", "anchor", "moving", "_fitness")

    def __init__(self, settings: DENSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._network = cast(GrowingNetwork, learner.network)
        self.layers = self._network.layers()
        for layer, units in zip(self.layers, self._network.units(), strict=True):
            layer.locate(units, learner.parameters)
        self.phase: int = SETTLE
        self._fitness = Fitness()
        self.anchor = learner.parameters.values.clone()
        self.moving = [torch.zeros_like(layer.reads[0]) for layer in self.layers]
        """The units of each layer that this phase trains."""

    @classmethod
    def build_network(cls, settings: DENSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        if blueprint.settings.layer_norm:
            raise ConfigError("agent.layer_norm ties a layer's units together, so new ones would change old tasks")
        return GrowingNetwork(blueprint, rng)

    @classmethod
    def conflict_with(cls, other: type[Method]) -> str | None:
        return "it decides itself which units exist, and which may change" if "units" in other.needs else None

    def _moving(self) -> list[tuple[GrowingLayer, Tensor]]:
        return list(zip(self.layers, self.moving, strict=True))

    def free_weights(self, task: int) -> Tensor:
        """The task's own parameters, such as its head, and the incoming weights of the moving units."""
        shared = [each for layer in self.layers for each in (layer.weight, layer.bias, *layer.function.parameters())]
        free = super().free_weights(task) * (1 - self.learner.parameters.mask(shared if self.finished else ()))
        for layer, moving in self._moving():
            free[layer.incoming[moving]] = 1
        return free * super().free_weights(task)

    def task_start(self, visit: Visit) -> None:
        is_later = bool(self.finished) and visit.task not in self.finished
        self.phase = HEAD if is_later else SETTLE
        for layer, moving in self._moving():
            moving.zero_()
            if is_later:
                layer.reads[visit.task] = layer.existing(self.finished)
        super().task_start(visit)

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        self._fitness.add(experience, self.learner)

    def round_end(self) -> None:
        while self.task is not None and self.phase != SETTLE and self.played >= _ENDS[self.phase] * self.steps:
            (self._select, self._split_and_grow, self._prune)[self.phase](self.task)
            self.phase, self._fitness = self.phase + 1, Fitness()
            self.refresh()

    def task_end(self, visit: Visit) -> None:
        if self.phase == RETRAIN:
            # A visit that ends early must not leave old units where they drifted.
            self._split_and_grow(visit.task)
        self.phase = SETTLE
        super().task_end(visit)

    def _heads(self, tower: Tower, task: int) -> list[Tensor]:
        return [head.weight for head in tower.heads_for(task).values()]

    def loss(self) -> Tensor | None:
        if (task := self.new_task()) is None:
            return None
        if self.finished and self.phase != HEAD:
            return self._group_lasso() if self.phase == GROW else None
        weights = [each for tower in self._network.towers.values() for each in self._heads(tower, task)]
        weights += [] if self.finished else [layer.weight for layer in self.layers]
        return self.settings.sparsity * torch.stack([weight.abs().sum() for weight in weights]).sum()

    def _group_lasso(self) -> Tensor:
        sizes = [layer.sizes() * moving for layer, moving in self._moving()]
        return self.settings.group_sparsity * torch.cat(sizes).sum()

    def penalize(self, gradient: Tensor) -> None:
        if self.phase != RETRAIN:
            return
        distance = self.learner.parameters.values - self.anchor
        for layer in self.layers:
            gradient[layer.incoming] += 2 * self.settings.stiffness * distance[layer.incoming]

    @torch.no_grad()
    def _select(self, task: int) -> None:
        """Follow the connections down from the task's heads."""
        self.anchor.copy_(self.learner.parameters.values)
        moving = dict(self._moving())
        for tower in self._network.towers.values():
            readers = self._heads(tower, task)
            for layer in reversed(tower.layers):
                for reader in readers:
                    strength = reader.reshape(len(reader), len(layer.weight), -1).abs().amax((0, 2)) * layer.reads[task]
                    moving[layer] |= strength > self.settings.cutoff * strength.max()
                readers = [layer.weight[moving[layer]]] if moving[layer].any() else []

    def _split_and_grow(self, task: int) -> None:
        """The task may take an equal share of the free units. If it grows, at most half of that goes to copies."""
        settings, learner = self.settings, self.learner
        values, fresh = learner.parameters.values.clone(), learner.fresh_values(self.rng)
        grows = settings.sufficient_return is None or self._fitness.estimate() < settings.sufficient_return
        tasks_left = max(1, len(set(self.learner.blueprint.visits)) - len(self.finished))
        drifts = [(values - self.anchor)[layer.incoming].norm(dim=1) for layer in self.layers]
        for layer, moving, drift in zip(self.layers, self.moving, drifts, strict=True):
            free = (~layer.existing(self.finished)).nonzero()[:, 0]
            room, drift = free[: len(free) // tasks_left], drift * moving
            drifted = drift.argsort(descending=True, stable=True)[: int((drift > settings.max_drift).sum())]
            copies = room[: min(len(drifted), len(room) // 2 if grows else len(room))]
            layer.split(task, drifted, copies, values, self.anchor)
            if grows:
                layer.add(task, room[len(copies) :], values, self.anchor, fresh)
            moving.copy_(layer.reads[task] & ~layer.existing(self.finished))
        new = torch.cat([layer.incoming[moving].flatten() for layer, moving in self._moving()])
        changed = (values != self.learner.parameters.values).nonzero()[:, 0]
        self.overwrite([Edit(changed, values[changed], is_reset=False), Edit(new, values[new])])

    @torch.no_grad()
    def _prune(self, task: int) -> None:
        for layer, moving in self._moving():
            sizes = layer.sizes() * layer.reads[task]
            useless = moving & (sizes < self.settings.cutoff * sizes.max())
            layer.reads[task] &= ~useless
            moving &= ~useless

    def capacity_in_use(self) -> float:
        tasks = self.tasks_so_far()
        return float(torch.cat([layer.existing(tasks) for layer in self.layers]).float().mean())

    def scalars(self) -> dict[str, float]:
        return super().scalars() | {"capacity/estimated_return": self._fitness.estimate()}

    def stored_bytes(self) -> int:
        return len(self.finished) * sum(moving.nbytes for moving in self.moving)

    def peak_bytes(self) -> int:
        return super().peak_bytes() + 7 * self.learner.nbytes

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        is_full = self.finished and all(layer.existing(self.finished).all() for layer in self.layers)
        if is_full and set(self.learner.blueprint.visits) - set(self.finished):
            raise ConfigError("den has given all its units to the earlier tasks, so it has none for a new one")
