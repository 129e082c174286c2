"""A Wasserstein GAN with a gradient penalty (Gulrajani et al. 2017). Only its generator is kept."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.fitting import Fitter
from clrl.methods.generators.base import BATCH, Draw, LearnedGenerator, uniform
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.nets.tracing import count_multiplications

# The critic must outpace the generator, or the generator collapses onto one point and chases it around.
_LEARNING_RATES = (2e-3, 2e-4)
# Brings the initial samples to the spread of the standardised data (He et al. 2015).
_GAIN = 2.2
_BETAS = (0.0, 0.9)
_CRITIC_STEPS = 2
_PENALTY = 10.0


def critic_loss(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor, shares: Tensor) -> Tensor:
    """E f(fake) − E f(real) + 10 E max(0, ‖∇f‖ − 1)², with the gradient taken `shares` of the way to the fakes.

    The penalty is one-sided. A two-sided one traps a critic of few inputs, whose slope could never pass through zero.
    """
    between = real.lerp(fake, shares.view(-1, *[1] * (real.dim() - 1))).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    steepness = torch.linalg.vector_norm(slope, dim=tuple(range(1, slope.dim())))
    return critic(fake).mean() - critic(real).mean() + _PENALTY * (steepness - 1).relu().square().mean()


@dataclass(frozen=True)
class Predecessor:
    """The conditional generator of the last boundary, which a new one imitates on the old tasks (Zhai et al. 2019)."""

    generator: LearnedGenerator
    tasks: list[int]
    states: Tensor
    """Its samples. They only set the new generator's scale, which must span all tasks."""
    weight: float

    def loss(self, successor: LearnedGenerator, rng: np.random.Generator) -> Tensor:
        """The L1 distance on the same noise and condition, over the root of a state's size.

        Its gradient at a state then has a length of `weight`, beside the critic's of about 1.
        """
        codes = torch.cat([successor.task_codes(task, 1) for task in self.tasks])
        chosen = torch.from_numpy(rng.integers(len(codes), size=BATCH)).to(codes.device)
        inputs = torch.cat((successor.latents(BATCH, rng), codes[chosen]), 1)
        with torch.no_grad():
            wanted = successor.standardized(self.generator.unstandardized(self.generator.writer(inputs)))
        return self.weight * math.sqrt(wanted[0].numel()) * (successor.writer(inputs) - wanted).abs().mean()


class GAN(LearnedGenerator):
    _predecessor: Predecessor | None = None

    def succeed(self, predecessor: Predecessor, task: int, states: Tensor, rng: np.random.Generator) -> int:
        """Learn `task` from its states, and the old tasks from the predecessor."""
        self._predecessor = predecessor
        operations = self.fit({task: states}, rng, None)
        self._predecessor = None
        return operations

    def _measure(self, states: Tensor) -> None:
        super()._measure(torch.cat((states, self._predecessor.states)) if self._predecessor else states)

    def learn(self, draw: Draw, rng: np.random.Generator, feature_loss: FeatureLoss | None) -> int:
        critic = self.new_reader(1, rng)
        for parameter in self.writer.parameters():
            parameter.data.mul_(_GAIN)
        fitters = Fitter(critic, 0, _BETAS), Fitter(self.writer, 0, _BETAS)

        def forge(codes: Tensor) -> Tensor:
            return self.writer(torch.cat((self.latents(BATCH, rng), codes), 1))

        for step in range(self.steps):
            for fitter, rate in zip(fitters, _LEARNING_RATES, strict=True):
                fitter.optimizer.learning_rate = rate * (1 - step / self.steps)
            for _ in range(_CRITIC_STEPS):
                real, codes = draw()
                with torch.no_grad():
                    fake = forge(codes)
                shares = uniform(rng, (BATCH,), real.device)
                fitters[0].descend(critic_loss(partial(critic, codes=codes), real, fake, shares))
            loss = -critic(forge(codes), codes).mean()
            fitters[1].descend(loss + self._predecessor.loss(self, rng) if self._predecessor else loss)
        reading, writing = map(count_multiplications, (lambda: critic(real, codes), lambda: forge(codes)))
        # The penalty's second derivative costs about as much as one more training pass.
        critic_step = 4 * TRAINING_PASSES * reading + writing
        imitation = (TRAINING_PASSES + 1) * writing if self._predecessor else 0
        return self.steps * (_CRITIC_STEPS * critic_step + imitation + TRAINING_PASSES * (reading + writing))
