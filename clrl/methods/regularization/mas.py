"""Memory-aware synapses (Aljundi et al. 2018): importance is the mean of |∂‖output‖²/∂θ|."""

from torch import Tensor

from clrl.common.settings import NonNegative
from clrl.learning.method import Visit
from clrl.learning.per_sample import gradient_moment
from clrl.methods.parts.quadratic import normalized
from clrl.methods.parts.sampled import SampledPenalty, SampledPenaltySettings
from clrl.nets.outputs import Outputs


class MASSettings(SampledPenaltySettings):
    strength: NonNegative = 1.0


class MemoryAwareSynapses(SampledPenalty[MASSettings]):
    settings_type = MASSettings
    compiles = True
    tag = "loss/mas"

    def consolidate(self, visit: Visit, states: Tensor, actions: Tensor) -> None:
        importance = gradient_moment(self.learner, states, visit.task, self._squared_norm, power=1)
        self.move_anchor(normalized(importance, self.settings.normalize, self.learner.parameters))

    def _squared_norm(self, outputs: Outputs) -> Tensor:
        norms = []
        for output in outputs.values():
            raw = output.raw if output.legal is None else output.raw.where(output.legal, 0)
            norms.append((1.0 if output.is_policy else self.settings.value_weight) * raw.square().sum(1, keepdim=True))
        return sum(norms[1:], norms[0])
