"""Incremental moment matching (Lee et al. 2017): train in sequence, and deploy a merge of each visit's last weights."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Settings
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.learning.learner import Learner
from clrl.learning.method import Method, Visit
from clrl.learning.model import Model
from clrl.methods.parts.fisher import diagonal_fisher
from clrl.methods.parts.sampled import steps_before_sample

# Where no task has any Fisher, this makes the merge a plain mean.
_FISHER_FLOOR = 1e-8


class IMMSettings(Settings):
    merge: Literal["mean", "mode"] = "mode"
    """`mode` weighs each visit's weights by their Fisher, and `mean` averages them."""
    states: Count = 1024
    """States for the Fisher."""
    value_weight: NonNegative = 0.0
    """The values' weight in the Fisher."""


class IMM(Method[IMMSettings]):
    settings_type = IMMSettings
    needs = frozenset({"boundaries"})
    traits = frozenset({"multiple_models"})
    kept = ("_sample", "_merged", "_total")

    def __init__(self, settings: IMMSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._sample = Store(settings.states, rng)
        self._merged: Model | None = None
        self._total = torch.zeros_like(learner.parameters.values)
        """The summed shares of the visits so far, for each weight."""

    def task_start(self, visit: Visit) -> None:
        self._sample.clear(skip=steps_before_sample(visit, self.settings.states))

    def observe(self, experience: Experience) -> None:
        if self.settings.merge == "mode":
            self._sample.add(experience)

    def _shares(self, task: int) -> Tensor:
        """0 outside the task's own weights, so that a head is not averaged with its untrained self."""
        learner = self.learner
        used = learner.parameters.mask(learner.network.trainable(task))
        if self.settings.merge == "mean":
            return used
        states, actions = learner.tensor(self._sample.observations), learner.tensor(self._sample.actions)
        fisher = diagonal_fisher(learner, task, states, actions, self.rng, value_weight=self.settings.value_weight)
        return used * (fisher + _FISHER_FLOOR)

    def task_end(self, visit: Visit) -> None:
        shares, earlier = self._shares(visit.task), self._merged
        self._merged = self.learner.copy()
        if earlier is not None:
            kept = torch.where(self._total > 0, self._total / (self._total + shares), 0.0)
            self._merged.parameters.values.lerp_(earlier.parameters.values, kept)
        self._total += shares
        self._sample.clear()

    def deployed(self) -> Model | None:
        return self._merged

    def stored_bytes(self) -> int:
        return 0 if self._merged is None else self._merged.nbytes + self._total.nbytes

    def peak_bytes(self) -> int:
        return 6 * self.learner.nbytes + self.settings.states * self.learner.blueprint.observations.nbytes
