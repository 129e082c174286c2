"""A plain pull towards the weights of the last boundary: EWC with every importance set to 1."""

from clrl.common.settings import NonNegative
from clrl.learning.method import Visit
from clrl.methods.parts.quadratic import PenaltySettings, QuadraticPenalty


class L2Settings(PenaltySettings):
    strength: NonNegative = 0.03


class L2(QuadraticPenalty[L2Settings]):
    settings_type = L2Settings
    needs = frozenset({"boundaries"})
    compiles = True
    tag = "loss/l2"

    def task_end(self, visit: Visit) -> None:
        self.move_anchor(self.stiffness.maximum(self.used_by(visit.task)), decay=0)
