"""Continual backprop (Dohare et al. 2024): keep replacing the least useful mature units."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from clrl.common.settings import Positive, Real, Share, Whole
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Step
from clrl.methods.parts.unit_reset import UnitReset, UnitResetSettings, magnitudes, unit_means
from clrl.nets.network import Units


class ContinualBackpropSettings(UnitResetSettings):
    replacement_rate: Share = 1e-4
    """The share of a layer's mature units that falls due in each update."""
    maturity: Whole = 100
    """Updates for which a new unit is safe."""
    decay: Annotated[Real, Field(ge=0, lt=1)] = 0.99
    """The decay of the running means."""
    max_utility: Positive | None = 0.25
    """A unit is spared if its utility is above this share of its layer's mean, since in a small layer even the least
    useful may carry part of the policy. `null` is the paper's rule."""
    fold_mean: bool = True
    """The next layer's bias takes over what the unit contributed on average, as in the authors' code."""


class ContinualBackprop(UnitReset[ContinualBackpropSettings]):
    """Override `utility` to judge the units otherwise."""

    settings_type = ContinualBackpropSettings
    neutral = {"replacement_rate": 0}
    compiles = True
    kept = ("ages", "utilities", "means", "owed")
    caches = ("_trained_by",)

    def __init__(self, settings: ContinualBackpropSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.ages = {name: np.zeros(units.size, np.int64) for name, units in self.layers.items()}
        self.utilities = {name: torch.zeros(units.size, device=learner.device) for name, units in self.layers.items()}
        self.means: dict[str, Tensor] = {}
        """A row for each unit, with the running mean of each of its outputs."""
        self.owed = dict.fromkeys(self.layers, 0.0)
        self._trained_by: dict[int, set[Tensor]] = {}

    def utility(self, units: Units, activations: Tensor, consumers: list[Tensor]) -> Tensor:
        """Each unit's use in one update: its mean |activation|, times the sum of its |outgoing weights|."""
        outgoing = sum(units.by_unit(consumer.detach()).abs().sum((0, 2)) for consumer in consumers)
        return magnitudes(units, activations) * outgoing

    def after_step(self, step: Step) -> list[Edit]:
        settings, chosen, in_use = self.settings, {}, self._weights_in_use(step)
        for name, units in self.layers.items():
            if (activations := self.activations(step, name)) is None:
                continue
            self._track(units, activations, [consumer for consumer in units.consumers if consumer in in_use])
            mature = self.ages[name] > settings.maturity
            self.owed[name] += settings.replacement_rate * np.count_nonzero(mature)
            if self.owed[name] >= 1:
                chosen[name] = self._least_useful(name, mature & ~self.protected(units), int(self.owed[name]))
                self.owed[name] %= 1
        if not chosen:
            return []
        means = {name: self._debiased(name, self.means[name].T).T for name in chosen} if settings.fold_mean else None
        edits = self.reset(chosen, means)
        for name, numbers in chosen.items():
            self._renew(name, numbers)
        return edits

    def _weights_in_use(self, step: Step) -> set[Tensor]:
        """Those of the tasks that were just seen. A head that was never trained says nothing of utility."""
        tasks = [task for task, _ in self.judged_on(step)]
        for task in tasks:
            if task not in self._trained_by:
                self._trained_by[task] = set(self.learner.network.trainable(task))
        return set().union(*(self._trained_by[task] for task in tasks))

    def _track(self, units: Units, activations: Tensor, consumers: list[Tensor]) -> None:
        name, rate = units.name, 1 - self.settings.decay
        self.ages[name] += 1
        self.utilities[name].lerp_(self.utility(units, activations, consumers), rate)
        if self.settings.fold_mean:
            means = unit_means(activations).view(units.size, -1)
            self.means[name] = self.means[name].lerp_(means, rate) if name in self.means else rate * means

    def _debiased(self, name: str, running: Tensor) -> Tensor:
        """A running mean starts at 0 when its unit does."""
        return running / self.learner.tensor(1 - self.settings.decay ** self.ages[name].clip(min=1)).float()

    def _least_useful(self, name: str, eligible: np.ndarray, count: int) -> np.ndarray:
        utility = self._debiased(name, self.utilities[name]).cpu().numpy()
        if self.settings.max_utility is not None:
            eligible = eligible & (utility <= self.settings.max_utility * utility.mean())
        (candidates,) = eligible.nonzero()
        return candidates[np.argsort(utility[candidates], kind="stable")[:count]]

    def _renew(self, name: str, numbers: np.ndarray) -> None:
        self.ages[name][numbers] = 0
        for running in (self.utilities, self.means):
            if name in running:
                running[name][self.learner.tensor(numbers)] = 0

    def on_edit(self, edit: Edit) -> None:
        """A unit whose bias another method has reset is new too."""
        if not edit.is_reset:
            return
        indices = edit.indices.cpu().numpy()
        for name, units in self.layers.items():
            for span in map(self.learner.parameters.span, units.biases[:1]):
                self._renew(name, indices[(indices >= span.start) & (indices < span.stop)] - span.start)
