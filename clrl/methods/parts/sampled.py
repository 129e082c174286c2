"""A penalty whose importances are measured on a sample of each task's states."""

from typing import TypeVar

import numpy as np
from torch import Tensor

from clrl.common.settings import Count, NonNegative
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.methods.parts.quadratic import ImportanceSettings, QuadraticPenalty

# Importance should describe the policy as it ends up, so the states come from the end of the visit.
_LAST_SHARE = 0.25


def steps_before_sample(visit: Visit, states: int) -> int:
    return 0 if visit.is_guess else max(0, visit.steps - max(states, int(_LAST_SHARE * visit.steps)))


class SampledPenaltySettings(ImportanceSettings):
    states: Count = 1024
    """How many states the importances are measured on."""
    value_weight: NonNegative = 0.0
    """The weight of the values beside the policy."""


S = TypeVar("S", bound=SampledPenaltySettings)


class SampledPenalty(QuadraticPenalty[S]):
    needs = frozenset({"boundaries"})
    kept = ("_sample",)

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._sample = Store(settings.states, rng)

    def consolidate(self, visit: Visit, states: Tensor, actions: Tensor) -> None:
        """Protect the task that has just ended, given states from its end and the actions that were played."""
        raise NotImplementedError

    def task_start(self, visit: Visit) -> None:
        self._sample.clear(skip=steps_before_sample(visit, self.settings.states))

    def observe(self, experience: Experience) -> None:
        self._sample.add(experience)

    def task_end(self, visit: Visit) -> None:
        if not visit.is_last:
            self.consolidate(visit, *map(self.learner.tensor, (self._sample.observations, self._sample.actions)))
        self._sample.clear()

    def peak_bytes(self) -> int:
        return super().peak_bytes() + self.settings.states * self.learner.blueprint.observations.nbytes
