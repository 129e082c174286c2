"""Variational continual learning (Nguyen et al. 2018): each task's posterior is the next one's prior."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.seeding import draw_seed, stream
from clrl.common.settings import NonNegative, Positive, Settings
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Step, Visit
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Hidden
from clrl.nets.network import Network
from clrl.nets.standard import StandardNetwork


class VCLSettings(Settings):
    strength: NonNegative = 1.0
    """The weight of the KL, once it is divided by the visit's steps."""
    prior_std: Positive = 1.0
    initial_std: Positive = 0.02


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_mean: Tensor, prior_log_std: Tensor) -> Tensor:
    """KL(posterior ‖ prior) between diagonal Gaussians."""
    log_ratio = log_std - prior_log_std
    return (0.5 * ((2 * log_ratio).exp() + ((mean - prior_mean) / prior_log_std.exp()).square() - 1) - log_ratio).sum()


class GaussianNetwork(StandardNetwork):
    """The hidden layers' weights are Gaussian. Updates use a draw of them; acting and evaluation use their means."""

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator, initial_std: float) -> None:
        super().__init__(blueprint, rng)
        for layer in self.hidden_layers():
            layer.log_std = nn.Parameter(torch.full(layer.weight.shape, math.log(initial_std)))
        self.noise: dict[str, Tensor] = {}

    def run_layer(self, layer: Any, inputs: Tensor, task: int) -> Tensor:
        if not (torch.is_grad_enabled() and self.noise):
            return layer(inputs, task)
        return layer(inputs, task, weight=layer.weight.addcmul(layer.log_std.exp(), self.noise[layer.name]))

    def trainable(self, task: int) -> list[Tensor]:
        return [*super().trainable(task), *(layer.get_parameter("log_std") for layer in self.hidden_layers())]


class VCL(Method[VCLSettings]):
    """A task that returns is treated as new evidence."""

    settings_type = VCLSettings
    needs = frozenset({"boundaries", "identity", "plain_layers"})
    traits = frozenset({"uncertainty"})

    def __init__(self, settings: VCLSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._network: Any = learner.network
        # Both are flat vectors that hold a weight's prior at the weight's own position.
        self._prior_mean = torch.zeros_like(learner.parameters.values)
        self._prior_log_std = torch.full_like(self._prior_mean, math.log(settings.prior_std))
        self._steps = 1
        self._draw(draw_seed(rng))

    @classmethod
    def build_network(cls, settings: VCLSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        return GaussianNetwork(blueprint, rng, settings.initial_std)

    def _prior(self, layer: Hidden) -> tuple[Tensor, Tensor]:
        view = self.learner.parameters.view
        return view(self._prior_mean, layer.weight), view(self._prior_log_std, layer.weight)

    def _draw(self, seed: int) -> None:
        self._noise_seed, rng = seed, stream(seed)
        for layer in self._network.hidden_layers():
            self._network.noise[layer.name] = self.learner.tensor(rng.standard_normal(layer.weight.shape, np.float32))

    def task_start(self, visit: Visit) -> None:
        self._steps = visit.steps

    def task_end(self, visit: Visit) -> None:
        for layer in self._network.hidden_layers():
            for prior, posterior in zip(self._prior(layer), (layer.weight, layer.log_std), strict=True):
                prior.copy_(posterior.detach())

    def loss(self) -> Tensor:
        terms = [gaussian_kl(each.weight, each.log_std, *self._prior(each)) for each in self._network.hidden_layers()]
        return self.settings.strength / self._steps * torch.stack(terms).sum()

    def after_step(self, step: Step) -> list[Edit]:
        self._draw(draw_seed(self.rng))
        return []

    def on_edit(self, edit: Edit) -> None:
        if edit.is_reset:
            self._prior_mean[edit.indices] = 0
            self._prior_log_std[edit.indices] = math.log(self.settings.prior_std)

    def scalars(self) -> dict[str, float]:
        # How far the weights' spread has shrunk from the first prior's.
        spreads = torch.cat([layer.log_std.detach().flatten() for layer in self._network.hidden_layers()]).exp()
        return {"capacity/in_use": float((1 - spreads / self.settings.prior_std).clamp(min=0).mean())}

    def stored_bytes(self) -> int:
        return 2 * self._prior_mean.nbytes

    def state_dict(self) -> State:
        return {
            "mean": self._prior_mean,
            "log_std": self._prior_log_std,
            "steps": self._steps,
            "seed": self._noise_seed,
        }

    def load_state_dict(self, state: State) -> None:
        self._prior_mean.copy_(state["mean"])
        self._prior_log_std.copy_(state["log_std"])
        self._steps = state["steps"]
        self._draw(state["seed"])
