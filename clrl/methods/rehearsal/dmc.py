"""Deep model consolidation (Zhang et al. 2020): a fresh student learns from the old network and the new one."""

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Share
from clrl.learning.learner import Learner
from clrl.learning.model import Model
from clrl.methods.generators.base import Noise
from clrl.methods.parts.consolidation import Consolidation
from clrl.methods.parts.distillation import Lesson
from clrl.methods.parts.transfer import FitSettings, fit
from clrl.nets.outputs import Categorical, Output, Outputs


class DMCSettings(FitSettings):
    noise_share: Share = 0.5
    """The share of the teachers' inputs that is noise."""
    states: Count = 4096
    """States of the latest task."""
    value_weight: NonNegative = 0.01
    """The weight of the values' squared error."""


def centred(output: Output) -> Tensor:
    """Logits less their mean. Q-values are also put in units of their typical gap, so that all tasks count alike."""
    if not isinstance(output, Categorical):
        return output.raw
    logits = output.raw if output.legal is None else output.raw.where(output.legal, torch.nan)
    logits = logits - logits.nanmean(1, keepdim=True)
    gap = logits.square().nanmean(1).sqrt().mean().clamp(min=1e-4) if output.holds_values else 1
    return (logits / gap).nan_to_num()


class DMC(Consolidation[DMCSettings]):
    settings_type = DMCSettings
    kept = ("_finished",)

    def __init__(self, settings: DMCSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng, settings.states)
        self._finished: list[int] = []

    def absorb(self, task: int, states: Tensor) -> Model:
        learner, self._finished = self.learner, sorted({*self._finished, task})
        if self.long_term is None or len(self._finished) == 1:
            return learner.copy()
        replaced = self.rng.permutation(len(states))[: round(self.settings.noise_share * len(states))]
        noise = Noise(learner.blueprint.observations).sample(task, len(replaced), self.rng)
        states = states.index_copy(0, learner.tensor(replaced), noise.to(learner.device))
        lessons = {}
        for each in self._finished:
            outputs = (learner if each == task else self.long_term).outputs(states, each)
            lessons[each] = Lesson(states, {name: centred(outputs[name]) for name in learner.blueprint.outputs})
        learner.costs.add_passes(len(lessons) * len(states))
        weights, student = dict.fromkeys(lessons, 1 / len(lessons)), learner.fresh_network(self.rng)
        return fit(student, lessons, weights, self.squared_error, self.settings, learner, self.rng)

    def squared_error(self, outputs: Outputs, targets: dict[str, Tensor]) -> Tensor:
        errors = [
            (1 if outputs[name].is_policy else self.settings.value_weight) * outputs[name].squared_error(target)
            for name, target in targets.items()
        ]
        return torch.stack(errors).sum(0)
