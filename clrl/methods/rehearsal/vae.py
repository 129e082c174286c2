"""A variational autoencoder of one task's states (Kingma and Welling 2014). Only its decoder is kept."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clrl.envs.spaces import ObservationFormat
from clrl.learning.fitting import Fitter
from clrl.learning.learner import TRAINING_PASSES
from clrl.methods.rehearsal.generators import Generator, normal, seeded
from clrl.nets.tracing import count_multiplications

# The convolutions take patches of 4×4 pixels, then 3×3 of those.
_PATCH = 12
_SMALLEST_CONVOLVED = 2 * _PATCH
_BATCH = 64
_LEARNING_RATE = 2e-3
# The decoder's assumed error, in units of the data's own spread.
_NOISE = 0.2


def _is_convolved(layout: ObservationFormat) -> bool:
    return layout.is_image and min(layout.shape[1:]) >= _SMALLEST_CONVOLVED


def _architecture(layout: ObservationFormat, latent: int) -> tuple[nn.Module, nn.Module]:
    """An encoder to the latent means and log-variances, and a decoder back."""
    if not _is_convolved(layout):
        size, width = math.prod(layout.shape), 256 if layout.is_image else 64
        hidden = [nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        encoder = nn.Sequential(nn.Flatten(), nn.Linear(size, width), nn.ReLU(), nn.Linear(width, 2 * latent))
        return encoder, nn.Sequential(
            nn.Linear(latent, width), *hidden, nn.Linear(width, size), nn.Unflatten(1, layout.shape)
        )
    channels, height, width = layout.shape
    grid, margin = (64, -(-height // _PATCH), -(-width // _PATCH)), (0, -width % _PATCH, 0, -height % _PATCH)
    encoder = nn.Sequential(
        nn.ZeroPad2d(margin) if any(margin) else nn.Identity(),
        *(nn.Conv2d(channels, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 64, 3, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(math.prod(grid), 128), nn.ReLU(), nn.Linear(128, 2 * latent)),
    )
    decoder = nn.Sequential(
        *(nn.Linear(latent, 128), nn.ReLU(), nn.Linear(128, math.prod(grid)), nn.ReLU(), nn.Unflatten(1, grid)),
        *(nn.ConvTranspose2d(64, 32, 3, 3), nn.ReLU(), nn.ConvTranspose2d(32, channels, 4, 4)),
        nn.ZeroPad2d(tuple(-side for side in margin)) if any(margin) else nn.Identity(),  # type: ignore[arg-type]
    )
    return encoder, decoder


class VAE(Generator):
    """Models what differs from the mean state, so that no capacity goes to a game's fixed background."""

    centre: Tensor
    spread: Tensor
    code_mean: Tensor
    code_root: Tensor

    def __init__(self, layout: ObservationFormat, latent: int | None, steps: int, rng: np.random.Generator) -> None:
        super().__init__(layout)
        self._latent = latent or min(32, math.prod(layout.shape))
        self._steps = steps
        self._binary = layout.dtype == "uint8" and layout.peak == 1
        # Fitting leaves convolutions channels-last. A restored decoder must match, to give the same bits.
        self.decoder = self._fresh(rng)[1].to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("centre", torch.zeros(layout.shape))
        self.register_buffer("spread", torch.ones(() if layout.is_image else layout.shape))
        self.register_buffer("code_mean", torch.zeros(self._latent))
        self.register_buffer("code_root", torch.eye(self._latent))

    def _fresh(self, rng: np.random.Generator) -> tuple[nn.Module, nn.Module]:
        # On the meta device, torch's own initialisation draws nothing from the global generator.
        with torch.device("meta"):
            encoder, decoder = _architecture(self.layout, self._latent)
        return seeded(encoder, rng), seeded(decoder, rng)

    def fit(self, states: Tensor, rng: np.random.Generator) -> int:
        device = states.device
        self._measure(states)
        encoder = self._fresh(rng)[0].to(device)
        fitter = Fitter(nn.ModuleList([encoder, self.decoder]), _LEARNING_RATE)
        for step in range(self._steps):
            fitter.optimizer.learning_rate = _LEARNING_RATE * min(1, (step + 1) / 20, 2 * (1 - step / self._steps))
            batch = states[torch.from_numpy(rng.integers(len(states), size=_BATCH)).to(device)]
            inputs = self._standardized(batch)
            codes, divergence = _encode(encoder, inputs, rng)
            fitter.descend((self._error(self.decoder(codes), inputs) + divergence) / _BATCH)
        with torch.no_grad():
            codes = torch.cat([_encode(encoder, self._standardized(part), rng)[0] for part in states.split(256)])
            one_pass = count_multiplications(lambda: self.decoder(_encode(encoder, inputs, rng)[0]))
        self._fit_prior(codes)
        # A copy lets go of the flat vector, which holds the encoder too.
        self.decoder = copy.deepcopy(self.decoder)
        return TRAINING_PASSES * self._steps * one_pass

    def _measure(self, states: Tensor) -> None:
        parts = states.split(256)
        self.centre.copy_(sum(part.float().sum(0) for part in parts) / len(states))  # type: ignore[arg-type]
        variance = torch.stack([(part - self.centre).square().sum(0) for part in parts]).sum(0) / len(states)
        self.spread.copy_((variance.mean() if self.layout.is_image else variance).sqrt())

    def _standardized(self, states: Tensor) -> Tensor:
        if self._binary:
            return states.float()
        if self.layout.is_image:
            states = states.contiguous(memory_format=torch.channels_last)
        return (states - self.centre).div_(self.spread.clamp(min=1e-6))

    def _error(self, decoded: Tensor, inputs: Tensor) -> Tensor:
        if self._binary:
            return F.binary_cross_entropy_with_logits(decoded + self.centre.logit(1e-4), inputs, reduction="sum")
        noise = 1.0 if self.layout.is_image else _NOISE
        return F.mse_loss(decoded, inputs, reduction="sum") / (2 * noise**2)

    def _fit_prior(self, codes: Tensor) -> None:
        """Sample where the data's codes really lie, since they never fill the prior (Ghosh et al. 2020)."""
        self.code_mean.copy_(codes.mean(0))
        centred = (codes - self.code_mean).double()
        covariance = centred.T @ centred / len(codes) + 1e-4 * torch.eye(self._latent, device=codes.device)
        self.code_root.copy_(torch.linalg.cholesky_ex(covariance).L)

    @torch.no_grad()
    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        device = self.centre.device
        codes = self.code_mean + normal(rng, (count, self._latent), device) @ self.code_root.T
        return torch.cat([self._states(self.decoder(part), rng) for part in codes.split(128)])

    def _states(self, decoded: Tensor, rng: np.random.Generator) -> Tensor:
        if self._binary:
            chance = torch.from_numpy(rng.random(decoded.shape, np.float32)).to(decoded.device, non_blocking=True)
            return (chance < (decoded + self.centre.logit(1e-4)).sigmoid()).to(torch.uint8)
        if not self.layout.is_image:
            decoded = decoded + _NOISE * normal(rng, decoded.shape, decoded.device)
        states = self.centre + self.spread * decoded
        return states.round().clamp(0, self.layout.peak).to(torch.uint8) if self.layout.dtype == "uint8" else states


def _encode(encoder: nn.Module, inputs: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Sampled codes, and their summed KL from the prior."""
    mean, log_variance = encoder(inputs).chunk(2, 1)
    log_variance = log_variance.clamp(-12, 6)
    codes = mean + (0.5 * log_variance).exp() * normal(rng, mean.shape, mean.device)
    return codes, 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum()
