"""ReDo (Sokar et al. 2023): now and then, reset the units that have gone dormant."""

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Count, Share
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Step, Visit
from clrl.learning.optimizers.base import Moments
from clrl.methods.parts.unit_reset import UnitReset, UnitResetSettings, magnitudes, unit_means
from clrl.nets.activations import response_if_known
from clrl.nets.network import Units

# As in the probe `dormant`.
_RARELY = 0.01


class ReDoSettings(UnitResetSettings):
    tau: Share = 0.1
    """A unit is dormant if its mean |h| is at most this share of its layer's."""
    unresponsive: bool = True
    """So is one that the probe `dormant` counts, such as a saturated tanh, whose |h| is large. Its mean goes to the
    next bias. `false` is the paper's rule."""
    every: Count = 1000
    """Updates between resets."""
    earliest: Count | None = 100
    """Early in a visit the interval is halved until it nears this, so that a short visit has resets too. `null` is the
    paper's rule."""
    states: Count = 256
    """Units are judged on enough of the latest batches to hold this many."""
    moments: Moments = "zero"
    reset_targets: bool = False


class ReDo(UnitReset[ReDoSettings]):
    settings_type = ReDoSettings
    compiles = True
    kept = ("_sums", "_visit_start")

    def __init__(self, settings: ReDoSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._sums: dict[str, list[Tensor]] = {}
        self._visit_start = 0

    def task_start(self, visit: Visit) -> None:
        earliest, passed = self.settings.earliest, self.learner.updates - self._visit_start
        # Visits that are too short for a look share one clock, or none would ever come.
        if earliest and passed >= min(self.settings.every, 2 * earliest):
            self._sums, self._visit_start = {}, self.learner.updates

    def _updates_left(self) -> int:
        settings, passed = self.settings, self.learner.updates - self._visit_start
        interval = settings.every
        while settings.earliest and interval // 2 >= max(passed, settings.earliest):
            interval //= 2
        return -passed % interval

    def after_step(self, step: Step) -> list[Edit]:
        updates_left = self._updates_left()
        if updates_left * self.learner.batch_rows >= self.settings.states:
            return []
        for name, units in self.layers.items():
            if (activations := self.activations(step, name)) is not None:
                measures = _measures(units, activations)
                self._sums[name] = list(map(torch.add, self._sums[name], measures)) if name in self._sums else measures
        return [] if updates_left else self._reset_dormant()

    def _reset_dormant(self) -> list[Edit]:
        chosen, means = {}, {}
        for name, (batches, magnitude, responding, output) in self._sums.items():
            faint = magnitude <= self.settings.tau * magnitude.mean()
            stuck = (responding <= _RARELY * batches) & ~faint & self.settings.unresponsive
            (chosen[name],) = ((faint | stuck).cpu().numpy() & ~self.protected(self.layers[name])).nonzero()
            # A saturated unit serves as a bias, which the next layer must not lose.
            means[name] = stuck * output / batches
        self._sums = {}
        return self.reset(chosen, means if any(each.any() for each in means.values()) else None)


def _measures(units: Units, activations: Tensor) -> list[Tensor]:
    """For each unit, a 1 that counts the batch, and its mean |output|, response and output."""
    signal, response = units.signal(activations), response_if_known(units.activation)
    ones = torch.ones(units.size, device=signal.device)
    responding = ones if response is None else unit_means(response.responding(signal).float())
    return [ones, magnitudes(units, activations), responding, unit_means(signal)]
