"""Elastic weight consolidation (Kirkpatrick et al. 2017), and its online form (Schwarz et al. 2018)."""

from collections import Counter

import numpy as np
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Share, Whole
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.methods.parts.fisher import QReading, Variant, diagonal_fisher
from clrl.methods.parts.quadratic import normalized
from clrl.methods.parts.sampled import SampledPenalty, SampledPenaltySettings

# A greedy agent's action flips at the least change in the order of its Q-values, where a policy only shifts its odds.
_GREEDY_FACTOR = 5


class EWCSettings(SampledPenaltySettings):
    strength: NonNegative = 5.0
    online: bool = False
    """Keep one anchor, at the latest weights (Schwarz et al. 2018)."""
    decay: Share = 0.95
    """Under `online`, F ← `decay` · F + F_new."""
    fisher: Variant = "exact"
    """The expectation over actions. `sample` draws one, `empirical` takes the one played, and `batched` squares each
    batch's mean gradient, as some other code does (van de Ven 2025)."""
    q_values: QReading = "gaps"
    """Q-values are read as a softmax, in units of their typical spread across actions. `values` adds the Fishers of a
    plain softmax and of a unit Gaussian around each value."""
    batch_size: Count = 64
    """Matters only to the `batched` Fisher."""
    min_steps: Whole = 0
    """Protect a task only once it has been played this long."""


class EWC(SampledPenalty[EWCSettings]):
    """Override `measure` to anchor the weights by an importance of your own."""

    settings_type = EWCSettings
    compiles = True
    kept = ("_played",)
    tag = "loss/ewc"

    def __init__(self, settings: EWCSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._played = Counter[int]()

    def measure(self, task: int, states: Tensor, actions: Tensor) -> Tensor:
        """How much each weight matters to `task`, as a flat vector."""
        settings = self.settings
        options = settings.fisher, settings.value_weight, settings.batch_size, settings.q_values
        return diagonal_fisher(self.learner, task, states, actions, self.rng, *options)

    def consolidate(self, visit: Visit, states: Tensor, actions: Tensor) -> None:
        settings = self.settings
        self._played[visit.task] += visit.steps
        if self._played[visit.task] < settings.min_steps:
            return
        fisher = normalized(self.measure(visit.task, states, actions), settings.normalize, self.learner.parameters)
        if (settings.normalize, settings.q_values) == (
            "percent",
            "gaps",
        ) and "q" in self.learner.blueprint.kinds().values():
            fisher = _GREEDY_FACTOR * fisher
        if settings.online:
            self.move_anchor(fisher, settings.decay)
        else:
            self.add_anchor(fisher)
