"""Progress and Compress (Schwarz et al. 2018): an active column learns each task, and a knowledge base absorbs it."""

import copy
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Settings, Share
from clrl.learning.learner import Learner
from clrl.learning.model import Model
from clrl.learning.optimizers.base import OptimizerSettings
from clrl.methods.parts.consolidation import Consolidation
from clrl.methods.parts.distillation import Lesson, distillation_loss
from clrl.methods.parts.fisher import diagonal_fisher
from clrl.methods.parts.laterals import lateral_into, linked_pass
from clrl.methods.parts.layered import LayeredNetwork
from clrl.methods.parts.quadratic import Normalization, PenaltySettings, QuadraticPenalty, normalized
from clrl.methods.parts.transfer import TransferSettings
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Affine, Hidden
from clrl.nets.network import Network, Prediction
from clrl.nets.outputs import Outputs
from clrl.nets.standard import Head, StandardNetwork


class ProgressCompressSettings(TransferSettings):
    strength: NonNegative = 50.0
    """The weight of the online EWC."""
    decay: Share = 0.95
    """The decay of its Fisher."""
    normalize: Normalization = "percent"
    """Makes all tasks' Fishers count alike. CORA's `tensors` kept less on `classic-mix` at every strength that let the
    last task be learned."""
    states: Count = 2048
    """States that the base learns from."""


class LinkedLayer(Hidden):
    lateral: Affine


class LinkedHead(Head):
    lateral: Affine


class ActiveColumn(LayeredNetwork[LinkedLayer]):
    """Every layer but the first, heads included, adds a lateral from the layer below in the frozen base."""

    layer_type, head_type = LinkedLayer, LinkedHead

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__(blueprint, rng)
        self.base = StandardNetwork(blueprint, rng)
        for layer in self._linked():
            layer.lateral = lateral_into(layer, 1, rng)

    def _linked(self) -> list[LinkedLayer | LinkedHead]:
        heads = [head for tower in self.towers.values() for heads in tower.heads.values() for head in heads]
        return [layer for tower in self.towers.values() for layer in tower.layers[1:]] + heads

    def forward(self, observations: Tensor, task: int) -> Prediction:
        inputs = self.prepare(observations, task)
        with torch.no_grad():
            known = list(self.base.continue_from(0, [inputs] * len(self.towers), task).activations.values())
        return linked_pass(self, inputs, task, lambda layer, below: layer.lateral(known[below]))

    def trainable(self, task: int) -> list[Tensor]:
        laterals = [layer.lateral for tower in self.towers.values() for layer in tower.layers[1:]]
        return [*super().trainable(task), *(parameter for each in laterals for parameter in each.parameters())]

    def task_parts(self, task: int) -> list[tuple[str, int | None]]:
        return super().task_parts(task) + [(f"base.{key}", row) for key, row in self.base.task_parts(task)]

    @torch.no_grad()
    def become(self, base: Network) -> None:
        """Compute just what `base` does. A stored boundary then loads into the network that the config builds."""
        self.base.load_state_dict(base.state_dict())
        self.load_state_dict(base.state_dict(), strict=False)
        for parameter in (each for layer in self._linked() for each in layer.lateral.parameters()):
            parameter.zero_()


class ProgressCompress(Consolidation[ProgressCompressSettings]):
    settings_type = ProgressCompressSettings
    needs = Consolidation.needs | {"plain_layers"}
    kept = ("fisher",)

    def __init__(self, settings: ProgressCompressSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng, settings.states)
        self._network = cast(ActiveColumn, learner.network)
        self.fisher = torch.zeros_like(learner.parameters.values)
        """In the learner's layout, which a run that continues with more tasks knows how to extend."""

    @classmethod
    def build_network(cls, settings: Settings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        return ActiveColumn(blueprint, rng)

    def starting_values(self) -> Tensor:
        assert self.long_term is not None
        in_base = self.learner.parameters.mask(self._network.base.parameters()).bool()
        return self.long_term.parameters.values.where(in_base, super().starting_values())

    def absorb(self, task: int, states: Tensor) -> Model:
        settings, learner, base = self.settings, self.learner, self._trainable_base(self.learner)
        penalty = QuadraticPenalty(PenaltySettings(strength=settings.strength), base, self.rng)
        penalty.move_anchor(self.fisher[self._places(base)])
        base.attach("ewc", penalty)
        lesson = Lesson.taught_by(learner, states, task)
        for step in range(settings.transfer_steps):
            base.optimizer.learning_rate = settings.learning_rate * (1 - step / settings.transfer_steps)
            batch = lesson.rows(learner.tensor(self.rng.integers(len(states), size=settings.batch_size)))
            base.minimize(batch.states, task, partial(self._divergence, batch))
        learner.metrics.add("loss/transfer", base.metrics.take_means()["loss/agent"])
        learner.costs.add_passes(len(states))
        learner.costs.add(base.costs.operations)
        deployed = learner.copy()
        cast(ActiveColumn, deployed.network).become(base.network)
        return deployed

    def prepare_next(self, task: int, states: Tensor) -> None:
        assert self.long_term is not None
        base = self._trainable_base(self.long_term)
        # The exact Fisher reads no actions.
        fisher = diagonal_fisher(base, task, states, states[:0], self.rng)
        fisher = normalized(fisher, self.settings.normalize, base.parameters)
        self.fisher.mul_(self.settings.decay).index_add_(0, self._places(base), fisher)
        self.learner.costs.add(base.costs.operations)

    def _trainable_base(self, model: Model) -> Learner:
        """A copy of the model's base, with its active column's observation statistics."""
        column = cast(ActiveColumn, model.network)
        network = copy.deepcopy(column.base).requires_grad_()
        network.normalizer = copy.deepcopy(column.normalizer)
        return Learner(network, model.blueprint, OptimizerSettings(), model.device)

    def _places(self, base: Learner) -> Tensor:
        """Where each entry of that copy's flat vector lies in the learner's."""
        places = torch.empty_like(base.parameters.values, dtype=torch.int64)
        for copied, ours in zip(base.network.parameters(), self._network.base.parameters(), strict=True):
            base.parameters.view(places, copied).copy_(self.learner.parameters.indices(ours))
        return places

    def _divergence(self, batch: Lesson, outputs: Outputs) -> Tensor:
        return distillation_loss(outputs, batch.targets, self.settings.temperature, self.settings.value_weight).mean()

    def stored_bytes(self) -> int:
        """The base and its Fisher. The deployed model holds nothing more."""
        return 0 if self.long_term is None else 2 * sum(each.nbytes for each in self._network.base.parameters())
