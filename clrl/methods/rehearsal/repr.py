"""RePR (Atkinson et al. 2021): a fresh short-term agent learns each task, and a long-term network absorbs it."""

from typing import Literal

import numpy as np
from torch import Tensor

from clrl.common.settings import Share
from clrl.learning.learner import Learner
from clrl.learning.model import Model
from clrl.methods.generators.bank import GeneratorBank, GeneratorSettings
from clrl.methods.parts.consolidation import Consolidation
from clrl.methods.parts.distillation import Lesson
from clrl.methods.parts.transfer import TransferSettings, transfer


class RePRSettings(GeneratorSettings, TransferSettings):
    generator: Literal["vae", "gan", "noise"] = "gan"
    """Or `vae` or `noise`."""
    conditional: bool = True
    alpha: Share = 0.55
    """The weight of the new task. The old ones share the rest."""


class RePR(Consolidation[RePRSettings]):
    settings_type = RePRSettings
    traits = frozenset({"generative", "multiple_models"})
    kept = ("generators",)

    def __init__(self, settings: RePRSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng, settings.generator_states)
        by_pixel = learner.blueprint.settings.normalize_observations
        self.generators = GeneratorBank(settings, learner.blueprint.observations, learner.device, by_pixel)

    def absorb(self, task: int, states: Tensor) -> Model:
        learner, older = self.learner, [old for old in self.generators.tasks if old != task]
        if self.long_term is None or not older:
            return learner.copy()
        lessons = {task: Lesson.taught_by(learner, states, task)}
        for old in older:
            generated = self.generators.sample(old, max(1, len(states) // len(older)), self.rng)
            lessons[old] = Lesson.taught_by(self.long_term, generated, old)
        weights = dict.fromkeys(older, (1 - self.settings.alpha) / len(older)) | {task: self.settings.alpha}
        return transfer(self.long_term.network, lessons, weights, self.settings, learner, self.rng)

    def prepare_next(self, task: int, states: Tensor) -> None:
        self.learner.costs.add(self.generators.learn(task, states, self.rng))

    def samples(self, task: int, count: int, rng: np.random.Generator) -> np.ndarray | None:
        return self.generators.show(task, count, rng, self.learner.blueprint.inputs)

    def stored_bytes(self) -> int:
        return super().stored_bytes() + self.generators.nbytes

    def peak_bytes(self) -> int:
        return super().peak_bytes() + self.generators.peak_bytes(self.learner.blueprint.n_tasks)
