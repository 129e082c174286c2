"""Elastic weight consolidation (Kirkpatrick et al. 2017), and its online form (Schwarz et al. 2018)."""

from collections import Counter

import numpy as np
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Share, Whole
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.methods.parts.fisher import Variant, diagonal_fisher
from clrl.methods.parts.sampled import SampledPenalty, SampledPenaltySettings


class EWCSettings(SampledPenaltySettings):
    strength: NonNegative = 10.0
    online: bool = False
    """Keep one anchor, at the latest boundary, rather than one for each task."""
    decay: Share = 0.95
    """Online only: the factor on the old Fisher at each boundary."""
    fisher: Variant = "exact"
    batch_size: Count = 64
    """Changes the result of the `batched` Fisher only."""
    normalize: bool = False
    """Scale each new Fisher to a mean of 1 over the weights that it reaches."""
    min_steps: Whole = 0
    """Protect a task only once it has been played this long."""


class EWC(SampledPenalty[EWCSettings]):
    settings_type = EWCSettings
    tag = "loss/ewc"

    def __init__(self, settings: EWCSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._played = Counter[int]()

    def consolidate(self, visit: Visit, states: Tensor, actions: Tensor) -> None:
        settings = self.settings
        self._played[visit.task] += visit.steps
        if self._played[visit.task] < settings.min_steps:
            return
        options = settings.fisher, settings.value_weight, settings.batch_size
        fisher = diagonal_fisher(self.learner, visit.task, states, actions, self.rng, *options)
        if settings.normalize and fisher.any():
            fisher /= fisher[fisher > 0].mean()
        if settings.online:
            self.move_anchor(fisher, settings.decay)
        else:
            self.add_anchor(fisher)

    def state_dict(self) -> State:
        return super().state_dict() | {"played": dict(self._played)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._played = Counter(state["played"])
