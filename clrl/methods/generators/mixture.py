"""CURL's model of observations (Rao et al. 2019): a VAE whose prior is a mixture, with a component for each task."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clrl.envs.spaces.formats import ObservationFormat
from clrl.methods.generators.base import Generator, normal, uniform

# The decoder's assumed error. Vectors have no known range, so they are modelled after an arcsinh.
_NOISE = 0.1
_PRIOR_RATE = 0.1


class Mixture(nn.Module):
    priors: Tensor
    """The mean and the variance of p(z | y), for each component."""

    def __init__(self, layout: ObservationFormat, components: int, hidden: int, latent: int) -> None:
        super().__init__()
        self.layout, self._is_binary = layout, layout.dtype == "uint8" and layout.peak == 1
        size = math.prod(layout.shape)
        self.encoder = nn.Sequential(nn.Linear(size, hidden), nn.ReLU())
        self.chooser = nn.Linear(hidden, components)
        self.posteriors = nn.Linear(hidden, components * 2 * latent)
        self.register_buffer("priors", torch.tensor([[0.0], [1.0]]).repeat(components, 1, latent))
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(), nn.Linear(hidden, size))
        self._by_component = (components, 2, latent)

    def inputs(self, observations: Tensor) -> Tensor:
        flat = observations.flatten(1).float()
        return flat / self.layout.peak if self.layout.is_image else flat.asinh()

    def responsibilities(self, inputs: Tensor, components: int) -> Tensor:
        """log q(y | x)."""
        return self.chooser(self.encoder(inputs))[:, :components].log_softmax(1)

    def posterior(self, inputs: Tensor, components: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of q(z | x, y)."""
        posteriors = self.posteriors(self.encoder(inputs)).unflatten(1, self._by_component)
        mean, log_variance = posteriors[torch.arange(len(inputs)), components].unbind(1)
        return mean, log_variance.clamp(-12, 6).exp()

    @torch.no_grad()
    def fit_priors(self, inputs: Tensor, components: Tensor) -> None:
        """Move each prior towards its posteriors' moments, which maximise the bound. Adam would lag far behind them."""
        means, variances = self.posterior(inputs, components)
        for component in components.unique():
            own, (mean, variance) = components == component, self.priors[component]
            mean.lerp_(means[own].mean(0), _PRIOR_RATE)
            variance.lerp_((variances[own] + (means[own] - mean).square()).mean(0), _PRIOR_RATE)

    def losses(self, inputs: Tensor, components: Tensor, rng: np.random.Generator) -> Tensor:
        """−log p(x | z) + KL(q(z | x, y) ‖ p(z | y)) for each input under its given component, less a constant."""
        mean, variance = self.posterior(inputs, components)
        prior_mean, prior_variance = self.priors[components].unbind(1)
        ratio = variance / prior_variance
        divergence = 0.5 * (ratio - ratio.log() - 1 + (mean - prior_mean).square() / prior_variance).sum(1)
        written = self.decoder(mean + variance.sqrt() * normal(rng, mean.shape, mean.device))
        if self._is_binary:
            return divergence + F.binary_cross_entropy_with_logits(written, inputs, reduction="none").sum(1)
        return divergence + (written - inputs).square().sum(1) / (2 * _NOISE**2)

    @torch.no_grad()
    def generate(self, components: Tensor, rng: np.random.Generator) -> Tensor:
        """An observation from each component, in the sequence's own format."""
        mean, variance = self.priors[components].unbind(1)
        written = self.decoder(mean + variance.sqrt() * normal(rng, mean.shape, mean.device))
        written = written.unflatten(1, self.layout.shape)
        if self._is_binary:
            return (uniform(rng, written.shape, written.device) < written.sigmoid()).to(torch.uint8)
        if not self.layout.is_image:
            return (written + _NOISE * normal(rng, written.shape, written.device)).clamp(-20, 20).sinh()
        pixels = written * self.layout.peak
        return pixels.round().clamp(0, self.layout.peak).to(torch.uint8) if self.layout.dtype == "uint8" else pixels

    @torch.no_grad()
    def clone_component(self, source: int, target: int) -> None:
        for parameter in (*self.chooser.parameters(), *self.posteriors.parameters(), self.priors):
            by_component = parameter.view(self._by_component[0], -1)
            by_component[target] = by_component[source]


class MixtureCopy(Generator):
    """The mixture as it is now, as a generator for rehearsal. It needs no fitting."""

    def __init__(self, mixture: Mixture) -> None:
        super().__init__(mixture.layout)
        self.mixture = copy.deepcopy(mixture).requires_grad_(False)

    def sample(self, task: int, count: int, rng: np.random.Generator) -> Tensor:
        return self.mixture.generate(torch.full((count,), task), rng)
