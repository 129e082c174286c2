"""Elastic weight consolidation (Kirkpatrick et al. 2017), and its online form (Schwarz et al. 2018)."""

from collections import Counter

import numpy as np

from clrl.common.settings import Count, NonNegative, Share, Whole
from clrl.common.state import State
from clrl.learning.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.methods.regularization.fisher import Variant, diagonal_fisher
from clrl.methods.regularization.quadratic import PenaltySettings, QuadraticPenalty
from clrl.methods.reservoir import Reservoir

# The Fisher should describe the policy as it ends up, so its states come from the end of the visit.
_LAST_SHARE = 0.25


class EWCSettings(PenaltySettings):
    strength: NonNegative = 10.0
    online: bool = False
    """Keep one anchor, at the latest boundary, rather than one for each task."""
    decay: Share = 0.95
    """Online only: the factor on the old Fisher at each boundary."""
    fisher: Variant = "exact"
    fisher_states: Count = 1024
    fisher_batch_size: Count = 64
    """Changes the result of the `batched` variant only."""
    normalize: bool = False
    """Scale each new Fisher to a mean of 1 over the weights that it reaches."""
    value_weight: NonNegative = 0.0
    """The weight of a value head's Fisher beside the policy's."""
    min_steps: Whole = 0
    """Protect a task only once it has been played this long."""


class EWC(QuadraticPenalty[EWCSettings]):
    settings_type = EWCSettings
    needs = frozenset({"boundaries"})
    tag = "loss/ewc"

    def __init__(self, settings: EWCSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._states = Reservoir(settings.fisher_states, rng)
        self._played = Counter[int]()

    def task_start(self, visit: Visit) -> None:
        self._states.clear(skip=max(0, visit.steps - max(self.settings.fisher_states, int(_LAST_SHARE * visit.steps))))

    def observe(self, experience: Experience) -> None:
        self._states.add(experience)

    def task_end(self, visit: Visit) -> None:
        self._played[visit.task] += visit.steps
        if not visit.is_last and self._played[visit.task] >= self.settings.min_steps:
            self._consolidate(visit.task)
        self._states.clear()

    def _consolidate(self, task: int) -> None:
        settings, learner = self.settings, self.learner
        states, actions = learner.tensor(self._states.observations), learner.tensor(self._states.actions)
        fisher = diagonal_fisher(
            learner, task, states, actions, self.rng, settings.fisher, settings.value_weight, settings.fisher_batch_size
        )
        if settings.normalize and fisher.any():
            fisher /= fisher[fisher > 0].mean()
        if settings.online:
            self.move_anchor(fisher, settings.decay)
        else:
            self.add_anchor(fisher)

    def peak_bytes(self) -> int:
        return super().peak_bytes() + self.settings.fisher_states * self.learner.blueprint.observations.nbytes

    def state_dict(self) -> State:
        return super().state_dict() | {"states": self._states.state_dict(), "played": dict(self._played)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._states.load_state_dict(state["states"])
        self._played = Counter(state["played"])
