"""Variational continual learning (Nguyen et al. 2018): each task's posterior is the next one's prior."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.seeding import draw_seed, stream
from clrl.common.settings import NonNegative, Positive, Settings
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Step, Visit
from clrl.nets.blueprint import Blueprint
from clrl.nets.network import Network
from clrl.nets.standard import StandardNetwork


class VCLSettings(Settings):
    strength: NonNegative = 1.0
    """The weight of the KL, once it is divided by the visit's steps."""
    prior_std: Positive = 1.0
    initial_std: Positive = 0.02
    covers: Literal["weights", "all"] = "weights"
    """With `all`, as in Continual World, biases are Gaussian too, and norms freeze after the first task."""


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_mean: Tensor, prior_log_std: Tensor) -> Tensor:
    """KL(posterior ‖ prior) between diagonal Gaussians."""
    log_ratio = log_std - prior_log_std
    return (0.5 * ((2 * log_ratio).exp() + ((mean - prior_mean) / prior_log_std.exp()).square() - 1) - log_ratio).sum()


class GaussianNetwork(StandardNetwork):
    """The hidden layers' weights are Gaussian. Updates use a draw of them; acting and evaluation use their means."""

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator, settings: VCLSettings) -> None:
        super().__init__(blueprint, rng)
        log_std = math.log(settings.initial_std)
        layers: Any = self.hidden_layers()
        for layer in layers:
            layer.log_std = nn.Parameter(torch.full(layer.weight.shape, log_std))
            layer.bias_log_std = (
                nn.Parameter(torch.full_like(layer.bias, log_std)) if settings.covers == "all" else None
            )
        self.noise: dict[str, Tensor] = {}

    def gaussians(self) -> list[tuple[Tensor, Tensor]]:
        """Each mean and its log standard deviation."""
        layers: Any = self.hidden_layers()
        biases = [(layer.bias, layer.bias_log_std) for layer in layers if layer.bias_log_std is not None]
        return [(layer.weight, layer.log_std) for layer in layers] + biases

    def draw(self, normal: Callable[[torch.Size], Tensor]) -> None:
        layers: Any = self.hidden_layers()
        self.noise = {layer.name: normal(layer.weight.shape) for layer in layers}
        self.noise |= {f"{each.name}.bias": normal(each.bias.shape) for each in layers if each.bias_log_std is not None}

    def run_layer(self, layer: Any, inputs: Tensor, task: int) -> Tensor:
        if not (torch.is_grad_enabled() and self.noise):
            return layer(inputs, task)
        weight, shift = layer.weight.addcmul(layer.log_std.exp(), self.noise[layer.name]), None
        if layer.bias_log_std is not None:
            shift = layer.bias_log_std.exp() * self.noise[f"{layer.name}.bias"]
            shift = shift[:, None, None] if layer.stride else shift
        return layer(inputs, task, weight=weight, lateral=shift)

    def trainable(self, task: int) -> list[Tensor]:
        return [*super().trainable(task), *(log_std for _, log_std in self.gaussians())]


class VCL(Method[VCLSettings]):
    """A task that returns is treated as new evidence."""

    settings_type = VCLSettings
    needs = frozenset({"boundaries", "identity", "plain_layers", "visit_length"})
    traits = frozenset({"uncertainty"})

    def __init__(self, settings: VCLSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._network: Any = learner.network
        # Both are flat vectors that hold a weight's prior at the weight's own position.
        self._prior_mean = torch.zeros_like(learner.parameters.values)
        self._prior_log_std = torch.full_like(self._prior_mean, math.log(settings.prior_std))
        self._steps = 1
        self._mobility: Tensor | None = None
        self._draw(draw_seed(rng))

    @classmethod
    def build_network(cls, settings: VCLSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        return GaussianNetwork(blueprint, rng, settings)

    def _prior(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        view = self.learner.parameters.view
        return view(self._prior_mean, mean), view(self._prior_log_std, mean)

    def _draw(self, seed: int) -> None:
        self._noise_seed, rng = seed, stream(seed)
        self._network.draw(lambda shape: self.learner.tensor(rng.standard_normal(tuple(shape), np.float32)))

    def task_start(self, visit: Visit) -> None:
        self._steps = visit.steps

    def task_end(self, visit: Visit) -> None:
        for mean, log_std in self._network.gaussians():
            for prior, posterior in zip(self._prior(mean), (mean, log_std), strict=True):
                prior.copy_(posterior.detach())
        if self.settings.covers == "all":
            self._freeze_the_rest()

    def _freeze_the_rest(self) -> None:
        """The parameters of norms and activations have no posterior to hold them."""
        modules = [each for layer in self._network.hidden_layers() for each in (layer.norm, layer.function) if each]
        self._mobility = 1 - self.learner.parameters.mask(each for module in modules for each in module.parameters())

    def mobility(self) -> Tensor | None:
        return self._mobility

    def loss(self) -> Tensor:
        terms = [gaussian_kl(mean, log_std, *self._prior(mean)) for mean, log_std in self._network.gaussians()]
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
        spreads = torch.cat([log_std.detach().flatten() for _, log_std in self._network.gaussians()]).exp()
        return {"capacity/in_use": float((1 - spreads / self.settings.prior_std).clamp(min=0).mean())}

    def stored_bytes(self) -> int:
        return 2 * self._prior_mean.nbytes

    def state_dict(self) -> State:
        return {
            "mean": self._prior_mean,
            "log_std": self._prior_log_std,
            "steps": self._steps,
            "seed": self._noise_seed,
            "frozen": self._mobility is not None,
        }

    def load_state_dict(self, state: State) -> None:
        self._prior_mean.copy_(state["mean"])
        self._prior_log_std.copy_(state["log_std"])
        self._steps = state["steps"]
        self._draw(state["seed"])
        if state.get("frozen"):
            self._freeze_the_rest()
