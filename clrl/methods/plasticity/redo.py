"""ReDo (Sokar et al. 2023): now and then, reset the units that have gone dormant."""

import numpy as np
from torch import Tensor

from clrl.common.settings import Count, Share
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Step
from clrl.methods.parts.unit_reset import UnitReset, UnitResetSettings


class ReDoSettings(UnitResetSettings):
    tau: Share = 0.1
    """A unit is dormant if its mean |activation| is at most this share of its layer's."""
    every: Count = 1000
    """In updates."""
    states: Count = 1
    """Units are judged on as many of the latest batches as it takes to hold this many states."""


class ReDo(UnitReset[ReDoSettings]):
    settings_type = ReDoSettings

    def __init__(self, settings: ReDoSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._activity: dict[str, Tensor] = {}

    def after_step(self, step: Step) -> list[Edit]:
        updates_left = -self.learner.updates % self.settings.every
        if updates_left * self.learner.batch_rows >= self.settings.states:
            return []
        for name in self.layers:
            if (activity := self.activity(step, name)) is not None:
                self._activity[name] = activity + self._activity.get(name, 0)
        if updates_left:
            return []
        chosen = {}
        for name, units in self.layers.items():
            if (activity := self._activity.pop(name, None)) is not None:
                dormant = (activity <= self.settings.tau * activity.mean()).cpu().numpy()
                (chosen[name],) = (dormant & ~self.protected(units)).nonzero()
        return self.reset(chosen)

    def state_dict(self) -> State:
        return super().state_dict() | {"activity": dict(self._activity)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._activity = {name: each.to(self.learner.device) for name, each in state.get("activity", {}).items()}
