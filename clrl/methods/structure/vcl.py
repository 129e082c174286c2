"""Variational continual learning (Nguyen et al. 2018): each task's posterior is the next one's prior.

The defaults are those of Continual World (Wołczyk et al. 2021).
"""

import math
from typing import Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.seeding import draw_seed, stream
from clrl.common.settings import NonNegative, Positive, Settings
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Need, Step, Visit
from clrl.methods.parts.layered import LayeredNetwork
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Affine, Hidden
from clrl.nets.network import Network
from clrl.nets.standard import Head


class VCLSettings(Settings):
    strength: NonNegative = 1.0
    """The weight of the KL."""
    divide_by_steps: bool = False
    """Divide the KL by the visit's steps, as the paper divides it by a data set's size."""
    first_task_kl: bool = False
    """Hold a weight that has no posterior yet to a prior around zero."""
    prior_std: Positive = 1.0
    """That prior's spread."""
    initial_std: Positive = 0.05
    """A weight's initial spread."""
    covers: Literal["actor", "weights", "all"] = "actor"
    """The weights and biases behind the acting output, with its heads. `weights` is every hidden weight, and `all` adds
    their biases. Where biases are covered, norms freeze after the first task."""
    acts_with: Literal["draw", "mean"] = "draw"
    """One draw for each round of play, or `mean`. Each update has a draw of its own."""


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_mean: Tensor, prior_log_std: Tensor) -> Tensor:
    """KL(posterior ‖ prior) for each entry of diagonal Gaussians."""
    log_ratio = log_std - prior_log_std
    return 0.5 * ((2 * log_ratio).exp() + ((mean - prior_mean) / prior_log_std.exp()).square() - 1) - log_ratio


class GaussianAffine(Affine):
    """Its weight and bias are the means. A pass with gradients uses the latest draw, and so does acting."""

    is_acting = False
    spreads: tuple[str, ...] = ()
    """The parameters that hold the log standard deviations of the weight and then of the bias, where they have one."""
    noise: tuple[Tensor, ...] = ()

    def cover(self, spreads: tuple[str, ...], std: float) -> None:
        self.spreads = spreads
        for name, mean in zip(spreads, (self.weight, self.bias), strict=False):
            self.register_parameter(name, nn.Parameter(torch.full_like(mean, math.log(std))))

    def gaussians(self) -> list[tuple[Tensor, Tensor]]:
        """Each mean and its log standard deviation."""
        return list(zip((self.weight, self.bias), (getattr(self, name) for name in self.spreads), strict=False))

    def affine(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        drawn = [weight, bias]
        for place, noise in enumerate(self.noise if self.is_acting or torch.is_grad_enabled() else ()):
            drawn[place] = drawn[place].addcmul(getattr(self, self.spreads[place]).exp(), noise)
        return super().affine(inputs, *drawn)


class GaussianLayer(Hidden, GaussianAffine):
    pass


class GaussianHead(Head, GaussianAffine):
    pass


class GaussianNetwork(LayeredNetwork[GaussianLayer]):
    layer_type, head_type = GaussianLayer, GaussianHead

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator, settings: VCLSettings) -> None:
        super().__init__(blueprint, rng)
        self._acting = blueprint.outputs[0]
        self._actor = next(name for name, tower in self.towers.items() if self._acting in tower.heads)
        actor, spreads = self.towers[self._actor], ("log_std", "bias_log_std")
        for layer in actor.layers if settings.covers == "actor" else self.layers():
            layer.cover(spreads[:1] if settings.covers == "weights" else spreads, settings.initial_std)
        # A continuous policy's head has a log_std of its own, for the actions.
        for head in actor.heads[self._acting] if settings.covers == "actor" else ():
            head.cover(("weight_log_std", "bias_log_std"), settings.initial_std)

    def covered(self, task: int) -> list[GaussianAffine]:
        head = self.towers[self._actor].heads_for(task)[self._acting]
        return [each for each in (*self.layers(), head) if each.spreads]

    def gaussians(self, task: int) -> list[tuple[Tensor, Tensor]]:
        return [pair for layer in self.covered(task) for pair in layer.gaussians()]

    def trainable(self, task: int) -> list[Tensor]:
        return list(dict.fromkeys((*super().trainable(task), *(log_std for _, log_std in self.gaussians(task)))))


class VCL(Method[VCLSettings]):
    """A task that returns is treated as new evidence."""

    settings_type = VCLSettings
    needs = frozenset({"boundaries", "identity", "plain_layers"})
    traits = frozenset({"uncertainty"})
    kept = ("_prior_mean", "_prior_log_std", "_has_prior", "_task", "_steps", "_seed", "_frozen")

    def __init__(self, settings: VCLSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._network = cast(GaussianNetwork, learner.network)
        # These flat vectors hold a weight's prior at the weight's own position.
        self._prior_mean = torch.zeros_like(learner.parameters.values)
        self._prior_log_std = torch.full_like(self._prior_mean, math.log(settings.prior_std))
        self._has_prior = torch.full_like(self._prior_mean, settings.first_task_kl)
        self._task, self._steps, self._frozen = 0, 1, False
        layers = [layer for layer in self._network.layers() if layer.spreads]
        modules = [each for layer in layers for each in (layer.norm, layer.function) if each]
        self._mobility = 1 - learner.parameters.mask(each for module in modules for each in module.parameters())
        """The parameters of norms and activations have no posterior to hold them, so they freeze."""
        self._drawn: list[GaussianAffine] = []
        self._draw(draw_seed(rng))

    @classmethod
    def needs_under(cls, settings: VCLSettings) -> frozenset[Need]:
        return cls.needs.union(["visit_length"]) if settings.divide_by_steps else cls.needs

    @classmethod
    def build_network(cls, settings: VCLSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        return GaussianNetwork(blueprint, rng, settings)

    def _draw(self, seed: int) -> None:
        """For the task in play. An old head that is rehearsed uses its means."""
        for layer in self._drawn:
            layer.noise = ()
        self._seed, rng, self._drawn = seed, stream(seed), self._network.covered(self._task)

        def normal(mean: Tensor) -> Tensor:
            return self.learner.tensor(rng.standard_normal(tuple(mean.shape), np.float32))

        for layer, weight in zip(self._drawn, [normal(layer.weight) for layer in self._drawn], strict=True):
            layer.noise = (weight, normal(layer.bias)) if len(layer.spreads) > 1 else (weight,)

    def _prior(self, mean: Tensor) -> list[Tensor]:
        flat = (self._prior_mean, self._prior_log_std, self._has_prior)
        return [self.learner.parameters.view(each, mean) for each in flat]

    def task_start(self, visit: Visit) -> None:
        self._task, self._steps = visit.task, visit.steps
        self._draw(self._seed)

    def round_start(self) -> None:
        if self.settings.acts_with == "draw":
            self._draw(draw_seed(self.rng))
            self._set_acting(True)

    def observe(self, experience: Experience) -> None:
        self._set_acting(False)

    def round_end(self) -> None:
        # Nothing observes the round in which an inferred task changes.
        self._set_acting(False)

    def _set_acting(self, is_acting: bool) -> None:
        for layer in self._drawn:
            layer.is_acting = is_acting

    def task_end(self, visit: Visit) -> None:
        for mean, log_std in self._network.gaussians(visit.task):
            prior_mean, prior_log_std, has_prior = self._prior(mean)
            prior_mean[...], prior_log_std[...], has_prior[...] = mean.detach(), log_std.detach(), 1
        self._frozen = self.settings.covers != "weights"

    def mobility(self) -> Tensor | None:
        return self._mobility if self._frozen else None

    def loss(self) -> Tensor:
        terms = []
        for mean, log_std in self._network.gaussians(self._task):
            *prior, has_prior = self._prior(mean)
            terms.append((has_prior * gaussian_kl(mean, log_std, *prior)).sum())
        weight = self.settings.strength / (self._steps if self.settings.divide_by_steps else 1)
        return weight * torch.stack(terms).sum()

    def after_step(self, step: Step) -> list[Edit]:
        self._draw(draw_seed(self.rng))
        return []

    def on_edit(self, edit: Edit) -> None:
        if edit.is_reset:
            self._prior_mean[edit.indices] = 0
            self._prior_log_std[edit.indices] = math.log(self.settings.prior_std)
            self._has_prior[edit.indices] = float(self.settings.first_task_kl)

    def scalars(self) -> dict[str, float]:
        # How far the weights' spread has shrunk from the first prior's.
        spreads = torch.cat([log_std.detach().flatten() for _, log_std in self._network.gaussians(self._task)]).exp()
        return {"capacity/in_use": float((1 - spreads / self.settings.prior_std).clamp(min=0).mean())}

    def stored_bytes(self) -> int:
        return 2 * self._prior_mean.nbytes

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._draw(self._seed)
