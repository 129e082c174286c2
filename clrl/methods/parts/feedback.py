"""The generative half of brain-inspired replay, which sits on the classifier's last hidden layer."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clrl.envs.spaces.formats import ObservationFormat
from clrl.methods.generators.base import CPU, normal
from clrl.nets.layers import Affine, Initializer


def _dense(inputs: int, outputs: int, rng: np.random.Generator) -> Affine:
    return Affine(Initializer("torch", (outputs, inputs), 1.0), rng)


def _log_density(latents: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    """Of a diagonal Gaussian, less its constant."""
    return -0.5 * (log_variance + (latents - mean).square() * (-log_variance).exp()).sum(-1)


class Feedback(nn.Module):
    """A VAE less its encoder's hidden layers. Its prior has a mode for each class, and contexts gate its decoder."""

    def __init__(
        self,
        layout: ObservationFormat,
        features: int,
        widths: Sequence[int],
        modes: int,
        contexts: int,
        gated: float,
        rng: np.random.Generator,
    ) -> None:
        """`widths` are those of the latents and then of the decoder's hidden layers."""
        super().__init__()
        self.layout, self._has_pixels = layout, layout.dtype == "uint8"
        self.posterior = _dense(features, 2 * widths[0], rng)
        self.layers = nn.ModuleList(_dense(*pair, rng) for pair in pairwise(widths))
        self.writer = _dense(widths[-1], math.prod(layout.shape), rng)
        self.means, self.log_variances = (nn.Parameter(normal(rng, (modes, widths[0]), CPU)) for _ in range(2))
        for layer, width in zip(self.layers, widths[1:], strict=True):
            gates = [rng.permutation(width) >= int(gated * width) for _ in range(contexts)]
            layer.register_buffer("gates", torch.from_numpy(np.stack(gates)).float())

    def decode(self, latents: Tensor, contexts: Tensor) -> Tensor:
        """`contexts` has each row's weight on each context. Pixels come as logits."""
        for layer in self.layers:
            latents = layer(latents).relu() * (contexts @ layer.get_buffer("gates"))
        return self.writer(latents)

    def negative_elbo(
        self, states: Tensor, features: Tensor, modes: Tensor, contexts: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """For each state, per entry. `modes` has each row's weight on each mode of the prior."""
        mean, log_variance = self.posterior(features).chunk(2, 1)
        latents = mean + (0.5 * log_variance).exp() * normal(rng, mean.shape, mean.device)
        prior = (modes.log() + _log_density(latents[:, None], self.means, self.log_variances)).logsumexp(1)
        written, states = self.decode(latents, contexts), states.flatten(1)
        if self._has_pixels:
            errors = F.binary_cross_entropy_with_logits(written, states / self.layout.peak, reduction="none")
        else:
            errors = 0.5 * (written - states).square()
        return (errors.sum(1) + _log_density(latents, mean, log_variance) - prior) / states.shape[1]

    @torch.no_grad()
    def generate(self, modes: Tensor, contexts: Tensor, rng: np.random.Generator) -> Tensor:
        """A state from each of these numbered modes, in the sequence's own format."""
        mean, spread = self.means[modes], (0.5 * self.log_variances[modes]).exp()
        written = self.decode(mean + spread * normal(rng, mean.shape, mean.device), contexts)
        states = (written.sigmoid() * self.layout.peak).round().to(torch.uint8) if self._has_pixels else written
        return states.view(-1, *self.layout.shape)
