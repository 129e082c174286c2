"""A short-term agent learns each task afresh, and a long-term network absorbs it at the boundary."""

from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Settings
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Visit
from clrl.learning.model import Model

S = TypeVar("S", bound=Settings)


class Consolidation(Method[S]):
    needs = frozenset({"boundaries", "fresh_network", "resets"})
    traits = frozenset({"multiple_models"})
    kept: ClassVar[tuple[str, ...]] = ("_sample", "long_term")

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator, sample_size: int) -> None:
        super().__init__(settings, learner, rng)
        self._sample, self._sample_size = Store(sample_size, rng), sample_size
        self.long_term: Model | None = None

    @classmethod
    def conflict_with(cls, other: type[Method]) -> str | None:
        if other.needs & {"boundaries", "whole_visits"}:
            return "the short-term network starts afresh for each task, so it has nothing to protect"
        return None

    def absorb(self, task: int, states: Tensor) -> Model:
        """The next long-term network, given a sample of the visit's states."""
        raise NotImplementedError

    def prepare_next(self, task: int, states: Tensor) -> None:
        """Gather what will protect this task from the next."""

    def starting_values(self) -> Tensor:
        return self.learner.fresh_values(self.rng)

    def task_start(self, visit: Visit) -> None:
        if self.long_term is not None:
            values = self.starting_values()
            self.learner.apply([Edit(torch.arange(len(values), device=values.device), values)])
            self.learner.optimizer.reset()

    def observe(self, experience: Experience) -> None:
        self._sample.add(experience)

    def task_end(self, visit: Visit) -> None:
        states = self.learner.tensor(self._sample.observations)
        if not visit.is_repeat:
            self.long_term = self.absorb(visit.task, states)
        if not visit.is_last:
            self.prepare_next(visit.task, states)
        self._sample.clear()

    def deployed(self) -> Model | None:
        return self.long_term

    def stored_bytes(self) -> int:
        return 0 if self.long_term is None else self.long_term.nbytes

    def peak_bytes(self) -> int:
        return 4 * self.learner.nbytes + 3 * self._sample_size * self.learner.blueprint.observations.nbytes
