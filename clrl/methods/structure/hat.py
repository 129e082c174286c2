"""Hard attention to the task (Serrà et al. 2018): each task learns unit gates, which then hold its weights still."""

from functools import partial
from typing import Annotated, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from clrl.common.errors import ConfigError, RunError
from clrl.common.settings import NonNegative, Positive, Real, Settings
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Step, Visit
from clrl.methods.parts.isolation import Isolation
from clrl.methods.parts.layered import GatingNetwork
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Hidden
from clrl.nets.network import Network

_EMBEDDING_LIMIT = 6.0
_COSH_LIMIT = 50.0


class HATSettings(Settings):
    sparsity: NonNegative = 0.01
    """The weight of newly claimed units."""
    max_sharpness: Annotated[Real, Field(ge=1)] = 400.0
    """The final s."""
    anneal: Annotated[Positive, Field(le=1)] = 0.5
    """The share of a first visit over which s rises."""


def compensation(embedding: Tensor, sharpness: Tensor, max_sharpness: float) -> Tensor:
    """The factor that gives an embedding's gradient the range of a plain sigmoid and the height of the sharpest."""
    steep = (sharpness * embedding).clamp(-_COSH_LIMIT, _COSH_LIMIT).cosh() + 1
    return max_sharpness * steep / (sharpness * (embedding.cosh() + 1))


class AttentionLayer(Hidden):
    embeddings: nn.ParameterList

    def draw_embeddings(self, n_tasks: int, rng: np.random.Generator) -> None:
        drawn = rng.standard_normal((n_tasks, len(self.weight)), np.float32)
        self.embeddings = nn.ParameterList(torch.tensor(row) for row in drawn)


class AttentionNetwork(GatingNetwork[AttentionLayer]):
    layer_type = AttentionLayer

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__(blueprint, rng)
        self.sharpness = nn.Buffer(torch.ones(blueprint.n_tasks))
        for layer in self.layers():
            layer.draw_embeddings(blueprint.n_tasks, rng)

    def embeddings(self, task: int) -> list[Tensor]:
        return [layer.embeddings[task] for layer in self.layers()]

    def gates(self, layer: AttentionLayer, task: int) -> Tensor:
        return (self.sharpness[task] * layer.embeddings[task]).sigmoid()

    def own_parts(self, task: int) -> list[tuple[Tensor, int | None]]:
        return [(self.sharpness, task), *((embedding, None) for embedding in self.embeddings(task))]

    def trainable(self, task: int) -> list[Tensor]:
        return [*super().trainable(task), *self.embeddings(task)]


class HAT(Isolation[HATSettings]):
    """The paper sharpens the gates over each epoch. An agent must act with the gates that it learns with, so here they
    sharpen once, geometrically. A task that returns keeps its gates, and trains its head."""

    settings_type = HATSettings
    needs = Isolation.needs | {"plain_layers", "visit_length"}
    _claimed: dict[AttentionLayer, Tensor]
    """Each unit's largest gate among the finished tasks."""

    def __init__(self, settings: HATSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._network = cast(AttentionNetwork, learner.network)
        # A hook sees only what came through the gates. The factor is huge, and would blow up a penalty's gradient.
        tasks = {each: task for task in range(learner.blueprint.n_tasks) for each in self._network.embeddings(task)}
        for embedding, task in tasks.items():
            embedding.register_hook(partial(self._compensated, embedding, task))
        learner.exempt_from_clip(tasks)

    @classmethod
    def build_network(cls, settings: HATSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        if blueprint.settings.layer_norm:
            raise ConfigError("agent.layer_norm ties a layer's units together, so gates cannot keep tasks apart")
        return AttentionNetwork(blueprint, rng)

    @torch.no_grad()
    def _largest_gates(self, tasks: list[int]) -> dict[AttentionLayer, Tensor]:
        network = self._network
        return {
            layer: torch.stack([torch.zeros_like(layer.bias), *(network.gates(layer, task) for task in tasks)]).amax(0)
            for layer in network.layers()
        }

    def refresh(self) -> None:
        self._claimed = self._largest_gates(self.finished)
        super().refresh()

    def task_start(self, visit: Visit) -> None:
        super().task_start(visit)
        if visit.task not in self.finished and all(gates.min() > 0.5 for gates in self._claimed.values()):
            raise RunError("hat has no free unit left for this task; widen the network, or raise sparsity")

    def free_weights(self, task: int) -> Tensor:
        """A weight's step is scaled by 1 − the smaller claim of the two units that it joins."""
        free, view = super().free_weights(task), self.learner.parameters.view
        for tower in self._network.towers.values():
            below = None
            for layer in tower.layers:
                claimed, weights = self._claimed[layer], view(free, layer.weight)
                joined = claimed[:, None]
                if below is not None:
                    joined = joined.minimum(below.repeat_interleave(weights.shape[1] // len(below)))
                weights.copy_(1 - (joined[:, :, None, None] if layer.stride else joined))
                view(free, layer.bias).copy_(1 - claimed)
                below = claimed
        settled = self._network.embeddings(task) if task in self.finished else []
        return free * (1 - self.learner.parameters.mask(settled))

    def observe(self, experience: Experience) -> None:
        super().observe(experience)
        if (task := self.new_task()) is not None:
            share = min(1.0, self.played / (self.settings.anneal * self.steps))
            self._network.sharpness[task] = self.settings.max_sharpness**share

    def loss(self) -> Tensor | None:
        if (task := self.new_task()) is None:
            return None
        unclaimed = 1 - torch.cat(list(self._claimed.values()))
        gates = torch.cat([self._network.gates(layer, task) for layer in self._claimed])
        return self.settings.sparsity * gates.dot(unclaimed) / unclaimed.sum().clamp(min=1e-8)

    def _compensated(self, embedding: Tensor, task: int, gradient: Tensor) -> Tensor:
        return gradient * compensation(embedding.detach(), self._network.sharpness[task], self.settings.max_sharpness)

    def after_step(self, step: Step) -> list[Edit]:
        if (task := self.new_task()) is None:
            return []
        parameters = self.learner.parameters
        indices = torch.cat([parameters.indices(embedding) for embedding in self._network.embeddings(task)])
        return [Edit(indices, parameters.values[indices].clamp(-_EMBEDDING_LIMIT, _EMBEDDING_LIMIT), is_reset=False)]

    def capacity_in_use(self) -> float:
        return float(torch.cat(list(self._largest_gates(self.tasks_so_far()).values())).mean())
