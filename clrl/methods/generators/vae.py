"""A variational autoencoder of states (Kingma and Welling 2014). Only its decoder is kept."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clrl.envs.spaces.formats import ObservationFormat
from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.fitting import Fitter
from clrl.methods.generators.base import BATCH, Draw, LearnedGenerator, in_format, normal, uniform
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.nets.tracing import count_multiplications

_LEARNING_RATE = 2e-3
_PRIOR_BATCHES = 16
# The decoder's assumed error on a vector, in units of the data's own spread.
_VECTOR_NOISE = 0.2


class VAE(LearnedGenerator):
    code_mean: Tensor
    code_root: Tensor

    def __init__(self, layout: ObservationFormat, *options: Any) -> None:
        super().__init__(layout, *options)
        self._binary = layout.dtype == "uint8" and layout.peak == 1
        self._noise = 1.0 if layout.is_image else _VECTOR_NOISE
        self.register_buffer("code_mean", torch.zeros(self.latent))
        self.register_buffer("code_root", torch.eye(self.latent))

    def learn(self, draw: Draw, rng: np.random.Generator, feature_loss: FeatureLoss | None) -> int:
        encoder = self.new_reader(2 * self.latent, rng)
        fitter = Fitter(nn.ModuleList([encoder, self.writer]), _LEARNING_RATE)
        blind_error = self._error_of_the_mean()

        def negative_elbo() -> Tensor:
            states, codes = draw()
            latents, divergence = _encode(encoder(states, codes), rng)
            written = self.writer(torch.cat((latents, codes), 1))
            error = self._error(written, states)
            if feature_loss is not None:
                real = states if self._binary else self.unstandardized(states)
                error = error + feature_loss.weight * blind_error * feature_loss(self._expected_states(written), real)
            return (error + divergence) / BATCH

        for step in range(self.steps):
            fitter.optimizer.learning_rate = _LEARNING_RATE * min(1, (step + 1) / 20, 2 * (1 - step / self.steps))
            fitter.descend(negative_elbo())
        with torch.no_grad():
            self._fit_prior(torch.cat([_encode(encoder(*draw()), rng)[0] for _ in range(_PRIOR_BATCHES)]))
            multiplications = count_multiplications(negative_elbo)
            if feature_loss is not None:
                # The agent is frozen, so its two forward passes bring one backward pass between them, not four.
                blank = self.centre.expand(BATCH, *self.layout.shape)
                multiplications -= count_multiplications(lambda: feature_loss(blank, blank)) // 2
            return TRAINING_PASSES * self.steps * multiplications

    def standardized(self, states: Tensor) -> Tensor:
        return states.float() if self._binary else super().standardized(states)

    def _error(self, written: Tensor, states: Tensor) -> Tensor:
        if self._binary:
            return F.binary_cross_entropy_with_logits(written + self.centre.logit(1e-4), states, reduction="sum")
        return F.mse_loss(written, states, reduction="sum") / (2 * self._noise**2)

    def _error_of_the_mean(self) -> float:
        """For each state, of a decoder that always writes the mean one."""
        if self._binary:
            return float(self._error(torch.zeros_like(self.centre), self.centre))
        return self.centre.numel() / (2 * self._noise**2)

    def _expected_states(self, written: Tensor) -> Tensor:
        return (written + self.centre.logit(1e-4)).sigmoid() if self._binary else self.unstandardized(written)

    def _fit_prior(self, latents: Tensor) -> None:
        """Sample where the data's latents really lie, since they never fill the prior (Ghosh et al. 2020)."""
        self.code_mean.copy_(latents.mean(0))
        centred = (latents - self.code_mean).double()
        covariance = centred.T @ centred / len(latents) + 1e-4 * torch.eye(self.latent, device=latents.device)
        self.code_root.copy_(torch.linalg.cholesky_ex(covariance).L)

    def latents(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.code_mean + super().latents(count, rng) @ self.code_root.T

    def as_states(self, written: Tensor, rng: np.random.Generator) -> Tensor:
        if self._binary:
            return (uniform(rng, written.shape, written.device) < self._expected_states(written)).to(torch.uint8)
        if not self.layout.is_image:
            written = written + _VECTOR_NOISE * normal(rng, written.shape, written.device)
        return super().as_states(written, rng)


class DenseVAE(VAE):
    """The VAE of van de Ven et al. 2022: dense layers, and cross-entropy on the grey levels of small images."""

    dense_width = 400

    def standardized(self, states: Tensor) -> Tensor:
        return states / self.layout.peak

    def _logits(self, written: Tensor) -> Tensor:
        return written + (self.centre / self.layout.peak).logit(1e-4)

    def _error(self, written: Tensor, states: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self._logits(written), states, reduction="sum")

    def as_states(self, written: Tensor, rng: np.random.Generator) -> Tensor:
        return in_format(self._logits(written).sigmoid() * self.layout.peak, self.layout)


def _encode(encoded: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Sampled latents, and their summed KL from the prior."""
    mean, log_variance = encoded.chunk(2, 1)
    log_variance = log_variance.clamp(-12, 6)
    latents = mean + (0.5 * log_variance).exp() * normal(rng, mean.shape, mean.device)
    return latents, 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum()
