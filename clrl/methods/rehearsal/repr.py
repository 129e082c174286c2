"""RePR (Atkinson et al. 2021): a fresh short-term agent learns each task, and a long-term network absorbs it."""

from typing import Literal

import numpy as np
import torch

from clrl.common.settings import Share
from clrl.common.state import State
from clrl.learning.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Visit
from clrl.learning.model import Model
from clrl.methods.rehearsal.distillation import Lesson
from clrl.methods.rehearsal.generator_bank import GeneratorBank, GeneratorSettings
from clrl.methods.rehearsal.teacher import restored_model, saved_model
from clrl.methods.rehearsal.transfer import TransferSettings, transfer
from clrl.methods.reservoir import Reservoir


class RePRSettings(GeneratorSettings, TransferSettings):
    generator: Literal["vae", "gan", "noise"] = "gan"
    conditional: bool = True
    alpha: Share = 0.55
    """The weight of the new task. The old ones share the rest."""


class RePR(Method[RePRSettings]):
    settings_type = RePRSettings
    needs = frozenset({"boundaries", "fresh_network", "resets"})
    traits = frozenset({"generative", "multiple_models"})

    def __init__(self, settings: RePRSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._sample = Reservoir(settings.generator_states, rng)
        by_pixel = learner.blueprint.settings.normalize_observations
        self.generators = GeneratorBank(settings, learner.blueprint.observations, learner.device, by_pixel)
        self._long_term: Model | None = None

    @classmethod
    def conflict_with(cls, other: type[Method]) -> str | None:
        if "boundaries" in other.needs or "episodic_memory" in other.traits:
            return "the short-term network starts afresh for each task, so it has nothing to protect"
        return None

    def task_start(self, visit: Visit) -> None:
        if self._long_term is not None:
            fresh = self.learner.fresh_values(self.rng)
            self.learner.apply([Edit(torch.arange(len(fresh), device=fresh.device), fresh)])
            self.learner.optimizer.reset()

    def observe(self, experience: Experience) -> None:
        self._sample.add(experience)

    def task_end(self, visit: Visit) -> None:
        learner, states = self.learner, self.learner.tensor(self._sample.observations)
        older = [task for task in self.generators.tasks if task != visit.task]
        if self._long_term is None or not older:
            self._long_term = learner.copy()
        else:
            lessons = {visit.task: Lesson.taught_by(learner, states, visit.task)}
            for task in older:
                generated = self.generators.sample(task, max(1, len(states) // len(older)), self.rng)
                lessons[task] = Lesson.taught_by(self._long_term, generated, task)
            weights = dict.fromkeys(older, (1 - self.settings.alpha) / len(older)) | {visit.task: self.settings.alpha}
            self._long_term = transfer(self._long_term.network, lessons, weights, self.settings, learner, self.rng)
        if not visit.is_last:
            learner.costs.add(self.generators.learn(visit.task, states, self.rng))
        self._sample.clear()

    def deployed(self) -> Model | None:
        return self._long_term

    def samples(self, task: int, count: int, rng: np.random.Generator) -> np.ndarray | None:
        return self.generators.show(task, count, rng)

    def stored_bytes(self) -> int:
        return self.generators.nbytes + (0 if self._long_term is None else self._long_term.nbytes)

    def peak_bytes(self) -> int:
        blueprint = self.learner.blueprint
        states = 3 * self.settings.generator_states * blueprint.observations.nbytes
        return 4 * self.learner.nbytes + self.generators.peak_bytes(blueprint.n_tasks) + states

    def state_dict(self) -> State:
        return {
            "sample": self._sample.state_dict(),
            "generators": self.generators.state_dict(),
            "long_term": saved_model(self._long_term),
        }

    def load_state_dict(self, state: State) -> None:
        self._sample.load_state_dict(state["sample"])
        self.generators.load_state_dict(state["generators"])
        self._long_term = restored_model(self.learner, state["long_term"])
