"""Pseudo-rehearsal (Robins 1995; Shin et al. 2017): a frozen teacher labels generated states."""

from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import model_validator
from torch import Tensor

from clrl.common.seeding import draw_seed, stream
from clrl.common.settings import Count, NonNegative
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Need, Visit
from clrl.methods.generators.bank import GeneratorBank, GeneratorSettings
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.methods.inference.inferrer import INFERRER
from clrl.methods.parts.distillation import DistillationSettings, Lesson
from clrl.methods.parts.features import FeatureSpace
from clrl.methods.parts.teacher import TeacherDistillation
from clrl.nets.network import Prediction


class PseudoRehearsalSettings(GeneratorSettings, DistillationSettings):
    replay: Literal["observations", "features"] = "observations"
    """What is generated. `features` freezes the encoder after the first task."""
    pool_size: Count = 1024
    """States are generated and labelled this many at a time for each task."""
    pool_reuse: Count = 8
    """How often a generated state is rehearsed, on average, before the pool is replaced."""
    relabel: bool = True
    """If false, a task keeps one pool and the labels from its own end, so that teachers' errors cannot add up."""
    feature_weight: NonNegative = 0.0
    """The weight of the agent's last hidden layer in the VAE's error, beside the states themselves."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.feature_weight and (self.generator, self.replay, self.conditional) != ("vae", "observations", False):
            raise ValueError("feature_weight needs generator: vae, replay: observations and conditional: false")
        if not self.relabel and (self.conditional or self.generator == "curl"):
            raise ValueError("relabel: false needs a generator for each task, since a shared one keeps changing")
        return self


class PseudoRehearsal(TeacherDistillation[PseudoRehearsalSettings]):
    settings_type = PseudoRehearsalSettings
    traits = frozenset({"generative", "multiple_models"})

    def __init__(self, settings: PseudoRehearsalSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng, settings.generator_states)
        if settings.feature_weight:
            FeatureLoss.check(learner)
        self._features = FeatureSpace(learner) if settings.replay == "features" else None
        self._layout = self._features.layout if self._features else learner.blueprint.observations
        self._mobility: Tensor | None = None
        by_pixel = learner.blueprint.settings.normalize_observations
        mixture = getattr(learner.methods.get(INFERRER), "mixture", None)
        self.generators = GeneratorBank(settings, self._layout, learner.device, by_pixel, mixture)
        # A pool follows from its seed, so only the seed and the number of states drawn are saved.
        self._pool_uses: dict[int, list[int]] = {}
        self._pools: dict[int, Lesson] = {}
        self._kept_labels: dict[int, dict[str, Tensor]] = {}

    @classmethod
    def needs_under(cls, settings: PseudoRehearsalSettings) -> frozenset[Need]:
        if settings.feature_weight:
            return cls.needs.union(["units"])
        return cls.needs.union(["standard_network", "plain_layers"]) if settings.replay == "features" else cls.needs

    def task_end(self, visit: Visit) -> None:
        if not visit.is_last:
            states = self.learner.tensor(self.sample.observations)
            states = self._features.encode(states, visit.task) if self._features else states
            weight = self.settings.feature_weight
            feature_loss = FeatureLoss(self.learner.copy(), visit.task, weight) if weight else None
            self.learner.costs.add(self.generators.learn(visit.task, states, self.rng, feature_loss))
        super().task_end(visit)
        self._mobility = None
        if self.settings.relabel:
            self._pools, self._pool_uses = {}, {}
        elif not visit.is_last:
            self._kept_labels.pop(visit.task, None)
            self._renew_pool(visit.task)
            self._kept_labels[visit.task] = self._pools[visit.task].targets

    def _renew_pool(self, task: int) -> None:
        self._pool_uses[task] = [draw_seed(self.rng), 0]
        self._pools[task] = self._generate(task)
        self.learner.costs.add_passes(self.settings.pool_size)

    def lesson(self, task: int) -> Lesson:
        settings, uses = self.settings, self._pool_uses.get(task)
        if uses is None or (settings.relabel and uses[1] >= settings.pool_size * settings.pool_reuse):
            self._renew_pool(task)
        elif task not in self._pools:
            self._pools[task] = self._generate(task)
        self._pool_uses[task][1] += settings.batch_size
        rows = self.rng.integers(settings.pool_size, size=settings.batch_size)
        return self._pools[task].rows(self.learner.tensor(rows))

    def _generate(self, task: int) -> Lesson:
        assert self.teacher is not None
        states = self.generators.sample(task, self.settings.pool_size, stream(self._pool_uses[task][0]))
        if task in self._kept_labels:
            return Lesson(states, self._kept_labels[task])
        if self._features is None:
            return Lesson.taught_by(self.teacher, states, task)
        outputs = self._features.predict(self.teacher.network, states, task).outputs
        return Lesson(states, {name: output.raw for name, output in outputs.items()})

    def predict(self, states: Tensor, task: int) -> Prediction:
        forward = partial(self._features.predict, self.learner.network) if self._features else None
        return self.learner.predict(states, task, forward)

    def mobility(self) -> Tensor | None:
        if self._mobility is None and self._features and self.finished and self.settings.strength:
            self._mobility = self._features.mobility(self.finished)
        return self._mobility

    def samples(self, task: int, count: int, rng: np.random.Generator) -> np.ndarray | None:
        return None if self._features else self.generators.show(task, count, rng)

    def stored_bytes(self) -> int:
        labels = sum(raw.nbytes for kept in self._kept_labels.values() for raw in kept.values())
        return super().stored_bytes() + self.generators.nbytes + labels

    def peak_bytes(self) -> int:
        n_tasks = self.learner.blueprint.n_tasks
        pools = (n_tasks - 1) * self.settings.pool_size * self._layout.nbytes
        return super().peak_bytes() + self.generators.peak_bytes(n_tasks) + pools

    def state_dict(self) -> State:
        pools = {"pool_uses": self._pool_uses, "kept_labels": self._kept_labels}
        return super().state_dict() | {"generators": self.generators.state_dict()} | pools

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.generators.load_state_dict(state["generators"])
        self._pool_uses = state["pool_uses"]
        self._kept_labels = {
            task: {name: raw.to(self.learner.device) for name, raw in kept.items()}
            for task, kept in state.get("kept_labels", {}).items()
        }
