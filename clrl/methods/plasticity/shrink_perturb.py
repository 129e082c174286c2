"""Shrink and perturb (Ash and Adams 2020): θ ← shrink · θ + perturb · (a fresh initialisation)."""

from clrl.common.settings import Count, NonNegative, Settings, Share
from clrl.learning.method import Edit, Method, Step


class ShrinkAndPerturbSettings(Settings):
    shrink: Share = 0.98
    """The factor on the current task's θ."""
    perturb: NonNegative = 0.02
    """The factor on a fresh initialisation, which is added."""
    every: Count = 100
    """Updates between perturbations."""


class ShrinkAndPerturb(Method[ShrinkAndPerturbSettings]):
    settings_type = ShrinkAndPerturbSettings
    needs = frozenset({"fresh_network"})
    traits = frozenset({"online"})
    covers_critic = True
    neutral = {"shrink": 1, "perturb": 0}

    def after_step(self, step: Step) -> list[Edit]:
        settings, learner = self.settings, self.learner
        if learner.updates % settings.every:
            return []
        # An idle head could not recover, so only the current task's weights are touched.
        current = (parameter for task, _ in step.predictions for parameter in learner.network.trainable(task))
        indices = learner.parameters.mask(current).nonzero()[:, 0]
        values = settings.shrink * learner.parameters.values + settings.perturb * learner.fresh_values(self.rng)
        return [Edit(indices, values[indices], is_reset=False)]
