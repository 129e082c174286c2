"""ReDo (Sokar et al. 2023): now and then, reset the units that have gone dormant."""

from clrl.common.settings import Count, Share
from clrl.learning.method import Edit, Step
from clrl.methods.plasticity.unit_reset import UnitReset, UnitResetSettings


class ReDoSettings(UnitResetSettings):
    tau: Share = 0.1
    """A unit is dormant if its mean |activation| is at most this share of its layer's."""
    every: Count = 1000
    """In updates."""


class ReDo(UnitReset[ReDoSettings]):
    settings_type = ReDoSettings

    def after_step(self, step: Step) -> list[Edit]:
        if self.learner.updates % self.settings.every:
            return []
        chosen = {}
        for name, units in self.layers.items():
            if (activity := self.activity(step, name)) is not None:
                dormant = (activity <= self.settings.tau * activity.mean()).cpu().numpy()
                (chosen[name],) = (dormant & ~self.protected(units)).nonzero()
        return self.reset(chosen)
