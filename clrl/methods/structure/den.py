"""Dynamically expandable networks (Yoon et al. 2018): retrain what a new task uses, split what drifts, and grow."""

from dataclasses import astuple
from enum import IntEnum
from typing import Any, cast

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


class Phase(IntEnum):
    HEAD = 0
    RETRAIN = 1
    GROW = 2
    SETTLE = 3


_ENDS = {Phase.HEAD: 0.1, Phase.RETRAIN: 0.3, Phase.GROW: 0.7}
"""As shares of a task's first visit."""


class DENSettings(Settings):
    sparsity: NonNegative = 1e-5
    """Of the L1 loss on the first task's weights, and on a new head."""
    stiffness: NonNegative = 0.01
    """Of the squared distance by which retraining moves old units."""
    group_sparsity: NonNegative = 1e-4
    """Of the group lasso on new units."""
    cutoff: Share = 0.1
    """A weight or a unit counts as zero below this share of the largest in its layer."""
    max_drift: NonNegative = 0.05
    """A unit is split if retraining moves its incoming weights further than this."""
    sufficient_return: Real | None = None
    """No units are added if retraining reaches this estimated return."""


class DEN(Isolation[DENSettings]):
    """A task that returns trains its head."""

    settings_type = DENSettings
    needs = Isolation.needs | {"plain_layers", "fresh_network", "resets", "visit_length"}

    def __init__(self, settings: DENSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._network = cast(Any, learner.network)
        pairs = zip(self._network.hidden_layers(), self._network.units(), strict=True)
        self.layers = {layer: GrowingLayer(layer, units, learner.parameters) for layer, units in pairs}
        self.phase, self._fitness = Phase.SETTLE, Fitness()
        self.anchor = learner.parameters.values.clone()
        self.moving = [torch.zeros_like(layer.reads[0]) for layer in self.layers.values()]
        """The units of each layer that this phase trains."""

    @classmethod
    def build_network(cls, settings: DENSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        if blueprint.settings.layer_norm:
            raise ConfigError("agent.layer_norm ties a layer's units together, so new ones would change old tasks")
        network = GrowingNetwork(blueprint, rng, tasks := len(set(blueprint.visits)))
        for layer in network.hidden_layers():
            if len(layer.weight) < tasks:
                raise ConfigError(f"{layer.name} has {len(layer.weight)} units for {tasks} tasks; widen it")
        return network

    @classmethod
    def conflict_with(cls, other: type[Method]) -> str | None:
        return "it decides itself which units exist, and which may change" if "units" in other.needs else None

    def free_weights(self, task: int) -> Tensor:
        """The task's own parameters, such as its head, and the incoming weights of the moving units."""
        shared = [each for layer in self.layers for each in (layer.weight, layer.bias, *layer.function.parameters())]
        free = super().free_weights(task) * (1 - self.learner.parameters.mask(shared if self.finished else ()))
        for layer, moving in zip(self.layers.values(), self.moving, strict=True):
            free[layer.incoming[moving]] = 1
        return free * super().free_weights(task)

    def refresh(self) -> None:
        super().refresh()
        self._network.fixed_statistics = set(self.finished)

    def task_start(self, visit: Visit) -> None:
        is_later = bool(self.finished) and visit.task not in self.finished
        self.phase = Phase.HEAD if is_later else Phase.SETTLE
        for layer, moving in zip(self.layers.values(), self.moving, strict=True):
            moving.zero_()
            if is_later:
                layer.reads[visit.task] = layer.existing(self.finished)
        super().task_start(visit)

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        self._fitness.add(experience, self.learner)

    def round_end(self) -> None:
        while self.visit and self.phase != Phase.SETTLE and self.played >= _ENDS[self.phase] * self.visit.steps:
            (self._select, self._split_and_grow, self._prune)[self.phase](self.visit.task)
            self.phase, self._fitness = Phase(self.phase + 1), Fitness()
            self.refresh()

    def task_end(self, visit: Visit) -> None:
        if self.phase == Phase.RETRAIN:
            # A visit that ends early must not leave old units where they drifted.
            self._split_and_grow(visit.task)
        self.phase = Phase.SETTLE
        super().task_end(visit)

    def _heads(self, tower: Any, task: int) -> list[Tensor]:
        return [head.weight for head in tower.heads_for(task).values()]

    def loss(self) -> Tensor | None:
        if self.visit is None or self.visit.task in self.finished:
            return None
        if self.finished and self.phase != Phase.HEAD:
            return self._group_lasso() if self.phase == Phase.GROW else None
        weights = [each for tower in self._network.towers.values() for each in self._heads(tower, self.visit.task)]
        weights += [] if self.finished else [layer.weight for layer in self.layers]
        return self.settings.sparsity * torch.stack([weight.abs().sum() for weight in weights]).sum()

    def _sizes(self, layer: Any) -> Tensor:
        return torch.cat((layer.weight.flatten(1), layer.bias[:, None]), 1).norm(dim=1)

    def _group_lasso(self) -> Tensor:
        sizes = [self._sizes(layer) * moving for layer, moving in zip(self.layers, self.moving, strict=True)]
        return self.settings.group_sparsity * torch.cat(sizes).sum()

    def penalize(self, gradient: Tensor) -> None:
        if self.phase != Phase.RETRAIN:
            return
        distance = self.learner.parameters.values - self.anchor
        for layer in self.layers.values():
            gradient[layer.incoming] += 2 * self.settings.stiffness * distance[layer.incoming]

    @torch.no_grad()
    def _select(self, task: int) -> None:
        """Follow the connections down from the task's heads."""
        self.anchor.copy_(self.learner.parameters.values)
        moving = dict(zip(self.layers, self.moving, strict=True))
        for tower in self._network.towers.values():
            readers = self._heads(tower, task)
            for layer in reversed(tower.layers):
                for reader in readers:
                    strength = self.layers[layer].units.by_unit(reader).abs().amax((0, 2)) * layer.reads[task]
                    moving[layer] |= strength > self.settings.cutoff * strength.max()
                readers = [layer.weight[moving[layer]]] if moving[layer].any() else []

    def _split_and_grow(self, task: int) -> None:
        """The task may take an equal share of the free units. If it grows, at most half of that goes to copies."""
        settings, values, fresh = (
            self.settings,
            self.learner.parameters.values.clone(),
            self.learner.fresh_values(self.rng),
        )
        grows = settings.sufficient_return is None or self._fitness.estimate() < settings.sufficient_return
        tasks_left = max(1, len(set(self.learner.blueprint.visits)) - len(self.finished))
        drifts = [(values - self.anchor)[layer.incoming].norm(dim=1) for layer in self.layers.values()]
        for layer, moving, drift in zip(self.layers.values(), self.moving, drifts, strict=True):
            free = (~layer.existing(self.finished)).nonzero()[:, 0]
            room, drift = free[: len(free) // tasks_left], drift * moving
            drifted = drift.argsort(descending=True, stable=True)[: int((drift > settings.max_drift).sum())]
            copies = room[: min(len(drifted), len(room) // 2 if grows else len(room))]
            layer.split(task, drifted, copies, values, self.anchor)
            if grows:
                layer.add(task, room[len(copies) :], values, self.anchor, fresh)
            moving.copy_(layer.reads[task] & ~layer.existing(self.finished))
        new = torch.cat(
            [layer.incoming[moving].flatten() for layer, moving in zip(self.layers.values(), self.moving, strict=True)]
        )
        changed = (values != self.learner.parameters.values).nonzero()[:, 0]
        self.overwrite([Edit(changed, values[changed], is_reset=False), Edit(new, values[new])])

    @torch.no_grad()
    def _prune(self, task: int) -> None:
        for layer, moving in zip(self.layers, self.moving, strict=True):
            sizes = self._sizes(layer) * layer.reads[task]
            useless = moving & (sizes < self.settings.cutoff * sizes.max())
            layer.reads[task] &= ~useless
            moving &= ~useless

    def capacity_in_use(self) -> float:
        tasks = [*self.finished, *([self.visit.task] if self.visit else [])]
        return float(torch.cat([layer.existing(tasks) for layer in self.layers.values()]).float().mean())

    def scalars(self) -> dict[str, float]:
        return super().scalars() | {"capacity/estimated_return": self._fitness.estimate()}

    def stored_bytes(self) -> int:
        return len(self.finished) * sum(moving.nbytes for moving in self.moving)

    def peak_bytes(self) -> int:
        return super().peak_bytes() + 7 * self.learner.nbytes

    def state_dict(self) -> State:
        own = {"phase": int(self.phase), "anchor": self.anchor, "moving": self.moving}
        return super().state_dict() | own | {"fitness": astuple(self._fitness)}

    def load_state_dict(self, state: State) -> None:
        self.phase, self._fitness = Phase(state["phase"]), Fitness(*state["fitness"])
        for ours, saved in zip((self.anchor, *self.moving), (state["anchor"], *state["moving"]), strict=True):
            ours.copy_(saved)
        super().load_state_dict(state)
        is_full = self.finished and all(layer.existing(self.finished).all() for layer in self.layers.values())
        if is_full and set(self.learner.blueprint.visits) - set(self.finished):
            raise ConfigError("den has given all its units to the earlier tasks, so it has none for a new one")
