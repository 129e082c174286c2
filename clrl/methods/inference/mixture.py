"""CURL's model of observations (Rao et al. 2019): a VAE whose prior is a mixture, with a component for each task."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clrl.envs.spaces import ObservationFormat
from clrl.methods.inference.settings import CURLSettings
from clrl.methods.rehearsal.generators import Generator, normal, uniform

# The decoder's assumed error. Vectors have no known range, so they are modelled after an arcsinh.
_NOISE = 0.1
# Adam moves a lone parameter far more slowly than a layer's output, and the priors must keep up with the posteriors.
_PRIOR_GAIN = 30


class Mixture(nn.Module):
    def __init__(self, settings: CURLSettings, layout: ObservationFormat) -> None:
        super().__init__()
        self.layout, self._is_binary = layout, layout.dtype == "uint8" and layout.peak == 1
        size, hidden, latent = math.prod(layout.shape), settings.hidden_size, settings.latent_size
        self.encoder = nn.Sequential(nn.Linear(size, hidden), nn.ReLU())
        self.chooser = nn.Linear(hidden, settings.max_tasks)
        self.posteriors = nn.Linear(hidden, settings.max_tasks * 2 * latent)
        self.priors = nn.Parameter(torch.zeros(settings.max_tasks * 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(), nn.Linear(hidden, size))
        self._by_component = (settings.max_tasks, 2, latent)

    def inputs(self, observations: Tensor) -> Tensor:
        flat = observations.flatten(1).float()
        return flat / self.layout.peak if self.layout.is_image else flat.asinh()

    def prior(self, components: Tensor) -> tuple[Tensor, ...]:
        """The mean and the log standard deviation of p(z | y)."""
        return (_PRIOR_GAIN * self.priors).view(self._by_component)[components].unbind(1)

    def responsibilities(self, inputs: Tensor, components: int) -> Tensor:
        """log q(y | x)."""
        return self.chooser(self.encoder(inputs))[:, :components].log_softmax(1)

    def losses(self, inputs: Tensor, components: Tensor, rng: np.random.Generator) -> Tensor:
        """−log p(x | z) + KL(q(z | x, y) ‖ p(z | y)) for each input under its given component, less a constant."""
        posteriors = self.posteriors(self.encoder(inputs)).unflatten(1, self._by_component)
        mean, log_std = posteriors[torch.arange(len(inputs)), components].unbind(1)
        prior_mean, prior_log_std = self.prior(components)
        log_std = log_std.clamp(-6, 3)
        spread = ((2 * log_std).exp() + (mean - prior_mean).square()) / (2 * prior_log_std).exp()
        divergence = (prior_log_std - log_std + 0.5 * (spread - 1)).sum(1)
        written = self.decoder(mean + log_std.exp() * normal(rng, mean.shape, mean.device))
        if self._is_binary:
            return divergence + F.binary_cross_entropy_with_logits(written, inputs, reduction="none").sum(1)
        return divergence + (written - inputs).square().sum(1) / (2 * _NOISE**2)

    @torch.no_grad()
    def generate(self, components: Tensor, rng: np.random.Generator) -> Tensor:
        """An observation from each component, in the sequence's own format."""
        mean, log_std = self.prior(components)
        written = self.decoder(mean + log_std.exp() * normal(rng, mean.shape, mean.device))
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
