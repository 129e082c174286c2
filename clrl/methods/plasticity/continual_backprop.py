"""Continual backprop (Dohare et al. 2024): keep replacing the least useful mature units."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from clrl.common.settings import Real, Share, Whole
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Step
from clrl.methods.parts.unit_reset import UnitReset, UnitResetSettings
from clrl.nets.network import Units


class ContinualBackpropSettings(UnitResetSettings):
    replacement_rate: Share = 1e-4
    """The share of a layer's mature units that is replaced in each update."""
    maturity: Whole = 100
    """Updates for which a new unit is safe."""
    decay: Annotated[Real, Field(ge=0, lt=1)] = 0.99
    """Of the running utility."""


class ContinualBackprop(UnitReset[ContinualBackpropSettings]):
    settings_type = ContinualBackpropSettings
    neutral = {"replacement_rate": 0}

    def __init__(self, settings: ContinualBackpropSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.ages = {name: np.zeros(units.size, np.int64) for name, units in self.layers.items()}
        self.utilities = {name: torch.zeros(units.size, device=learner.device) for name, units in self.layers.items()}
        self.owed = dict.fromkeys(self.layers, 0.0)
        self._readers: dict[int, set[Tensor]] = {}

    def after_step(self, step: Step) -> list[Edit]:
        settings, chosen = self.settings, {}
        readers = self._readers_in(step)
        for name, units in self.layers.items():
            if (activity := self.activity(step, name)) is None:
                continue
            self.ages[name] += 1
            self.utilities[name].lerp_(activity.mul_(_outgoing(units, readers)), 1 - settings.decay)
            mature = self.ages[name] > settings.maturity
            self.owed[name] += settings.replacement_rate * np.count_nonzero(mature)
            if self.owed[name] >= 1:
                chosen[name] = self._least_useful(name, mature & ~self.protected(units), int(self.owed[name]))
                self.owed[name] %= 1
        return self.reset(chosen)

    def _readers_in(self, step: Step) -> set[Tensor]:
        """The weights of the tasks that were just seen. A head that was never trained says nothing of utility."""
        seen = step.predictions + step.rehearsed if self.settings.count_rehearsed else step.predictions
        for task, _ in seen:
            if task not in self._readers:
                self._readers[task] = set(self.learner.network.trainable(task))
        return set().union(*(self._readers[task] for task, _ in seen))

    def _least_useful(self, name: str, eligible: np.ndarray, count: int) -> np.ndarray:
        (candidates,) = eligible.nonzero()
        utility = self.utilities[name].cpu().numpy()[candidates]
        corrected = utility / (1 - self.settings.decay ** self.ages[name][candidates])
        numbers = candidates[np.argsort(corrected, kind="stable")[:count]]
        self._renew(name, numbers)
        return numbers

    def _renew(self, name: str, numbers: np.ndarray) -> None:
        self.ages[name][numbers] = 0
        self.utilities[name][self.learner.tensor(numbers)] = 0

    def on_edit(self, edit: Edit) -> None:
        """A unit whose bias another method has reset is new too."""
        if not edit.is_reset:
            return
        indices = edit.indices.cpu().numpy()
        for name, units in self.layers.items():
            for span in map(self.learner.parameters.span, units.biases[:1]):
                self._renew(name, indices[(indices >= span.start) & (indices < span.stop)] - span.start)

    def stored_bytes(self) -> int:
        return sum(self.ages[name].nbytes + self.utilities[name].nbytes for name in self.layers)

    def state_dict(self) -> State:
        return super().state_dict() | {"ages": self.ages, "utilities": self.utilities, "owed": self.owed}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        for name in self.layers:
            self.ages[name][:] = state["ages"][name]
            self.utilities[name].copy_(state["utilities"][name])
        self.owed = dict(state["owed"])


def _outgoing(units: Units, readers: set[Tensor]) -> Tensor | float:
    """Σ_k |w_out[k, i]| for each unit i."""
    sums = [consumer.detach().abs().sum(0) for consumer in units.consumers if consumer in readers]
    by_unit = [each if each.shape == (units.size,) else each.reshape(units.size, -1).sum(1) for each in sums]
    return sum(by_unit[1:], by_unit[0]) if by_unit else 0.0
