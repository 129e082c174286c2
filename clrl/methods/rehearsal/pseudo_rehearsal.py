"""Pseudo-rehearsal (Robins 1995; Shin et al. 2017): the network of a boundary labels generated states."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator
from torch import Tensor

from clrl.common.seeding import draw_seed, stream
from clrl.common.settings import Count, NonNegative
from clrl.learning.learner import Learner
from clrl.learning.method import Need, Visit
from clrl.methods.generators.bank import GeneratorBank, GeneratorSettings, Kind, generator_for
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.methods.inference.inferrer import INFERRER
from clrl.methods.parts.distillation import DistillationSettings, Lesson, Weighting
from clrl.methods.parts.features import FeatureSpace
from clrl.methods.parts.teacher import TeacherDistillation
from clrl.nets.network import Prediction
from clrl.nets.standard import head_numbers

# Under heads only the features drift. A shared head is overwritten, and needs a firm hold. But tasks that are not told
# apart may want different answers on like states, and there the new one must be able to win.
_STRENGTHS = {"head": 0.15, "input": 3.0, "none": 1.0}


class PseudoRehearsalSettings(GeneratorSettings, DistillationSettings):
    strength: NonNegative | Literal["auto"] = "auto"  # type: ignore[assignment]
    """`auto` goes by `task_identity`: 0.15 under `head`, 3 under `input` and 1 under `none`."""
    weighting: Weighting = "root"
    batch_size: Count = 32
    tasks_per_update: Count = 8
    generator: Kind = "auto"
    """`auto` takes the first [generator](core-methods.md#generators) that fits, or `vae` under `conditional` or
    `feature_weight`."""
    replay: Literal["observations", "features"] = "observations"
    """`features` generates the activations above the convolutions, or above an MLP's first layer, which freeze after
    the first task (van de Ven et al. 2020). It is refused with shared normalisers, action masks or memory."""
    pool_size: Count = 4096
    """Generated states of each task. Only their seed and their labels are stored."""
    relabel: bool = False
    """The latest boundary's network labels new pools, so its errors add up. A generator that all tasks share turns this
    on."""
    pool_reuse: Count = 8
    """Under `relabel`, about how often each state is used before its pool is replaced."""
    feature_weight: NonNegative = 0.0
    """The VAE must also reproduce the agent's last hidden layer (Atkinson et al. 2019). At 1, missing all the features
    costs as much as missing the whole state. Try 0.3."""

    @model_validator(mode="before")
    @classmethod
    def _relabel_a_shared_generator(cls, given: Any) -> Any:
        is_shared = isinstance(given, Mapping) and (
            given.get("conditional") is True or given.get("generator") == "curl"
        )
        return {"relabel": True, **given} if is_shared else given

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        is_plain_vae = self.generator in ("auto", "vae") and self.replay == "observations" and not self.conditional
        if self.feature_weight and not is_plain_vae:
            raise ValueError("feature_weight needs generator: vae, replay: observations and conditional: false")
        if not self.relabel and (self.conditional or self.generator == "curl"):
            raise ValueError("a shared generator keeps changing, so its labels cannot be kept. Set relabel: true")
        return self


class PseudoRehearsal(TeacherDistillation[PseudoRehearsalSettings]):
    """Override `lesson` to change what is rehearsed, or `lesson_loss` to change how."""

    settings_type = PseudoRehearsalSettings
    traits = frozenset({"generative", "multiple_models"})
    compiles = True
    # A pool follows from its seed, so its states are never saved.
    kept = ("generators", "_pool_seeds", "_pool_uses", "_labels")
    caches = ("_pools", "_mobility")

    def __init__(self, settings: PseudoRehearsalSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng, settings.generator_states)
        if settings.feature_weight:
            FeatureLoss.check(learner)
        self._features = FeatureSpace(learner) if settings.replay == "features" else None
        self._layout = self._features.layout if self._features else learner.blueprint.observations
        self._mobility: Tensor | None = None
        blueprint = learner.blueprint
        automatic = {
            "strength": _STRENGTHS[blueprint.identity],
            "generator": "vae" if settings.conditional or settings.feature_weight else generator_for(self._layout),
        }
        chosen = {key: value for key, value in automatic.items() if getattr(settings, key) == "auto"}
        self.settings = settings.model_copy(update=chosen)
        self._tasks_are_alike = blueprint.identity == "none" and not (
            blueprint.settings.network or any(head_numbers(blueprint))
        )
        by_pixel = blueprint.settings.normalize_observations
        mixture = getattr(learner.methods.get(INFERRER), "mixture", None)
        self.generators = GeneratorBank(self.settings, self._layout, learner.device, by_pixel, mixture)
        self._pools: dict[int, Lesson] = {}
        self._pool_seeds: dict[int, int] = {}
        self._pool_uses: dict[int, int] = {}
        self._labels: dict[int, dict[str, Tensor]] = {}

    @classmethod
    def needs_under(cls, settings: PseudoRehearsalSettings) -> frozenset[Need]:
        if settings.feature_weight:
            return cls.needs.union(["units"])
        return cls.needs.union(["standard_network", "plain_layers"]) if settings.replay == "features" else cls.needs

    def task_end(self, visit: Visit) -> None:
        if not visit.is_last:
            self._fit_generator(visit.task)
        super().task_end(visit)
        self._mobility = None
        if self.settings.relabel:
            self._pools, self._pool_seeds, self._pool_uses = {}, {}, {}
        elif not visit.is_last:
            self._labels.pop(visit.task, None)
            self._renew_pool(visit.task)
            self._labels[visit.task] = self._pools[visit.task].targets

    def _fit_generator(self, task: int) -> None:
        states, weight = self.learner.tensor(self.sample.observations), self.settings.feature_weight
        states = self._features.encode(states, task) if self._features else states
        feature_loss = FeatureLoss(self.learner.copy(), task, weight) if weight else None
        self.learner.costs.add(self.generators.learn(task, states, self.rng, feature_loss))

    def draw_batches(self) -> None:
        """Tasks that the network cannot tell apart go under one number, and where possible through one pass."""
        super().draw_batches()
        if self.lessons and self._tasks_are_alike:
            lessons = [lesson for _, lesson in self.lessons]
            # Q-values are compared in units of their own task's gaps.
            passes = lessons if "q" in self.learner.blueprint.kinds().values() else [Lesson.joined(lessons)]
            self.lessons = [(0, lesson) for lesson in passes]

    def has_fixed_shapes(self) -> bool:
        return self._tasks_are_alike or super().has_fixed_shapes()

    def lesson(self, task: int) -> Lesson:
        settings, uses = self.settings, self._pool_uses.get(task)
        if uses is None or (settings.relabel and uses >= settings.pool_size * settings.pool_reuse):
            self._renew_pool(task)
        elif task not in self._pools:
            self._pools[task] = self._generate(task)
        self._pool_uses[task] += settings.batch_size
        rows = self.rng.integers(settings.pool_size, size=settings.batch_size)
        return self._pools[task].rows(self.learner.tensor(rows))

    def _renew_pool(self, task: int) -> None:
        self._pool_seeds[task], self._pool_uses[task] = draw_seed(self.rng), 0
        self._pools[task] = self._generate(task)
        self.learner.costs.add_passes(self.settings.pool_size)

    def _generate(self, task: int) -> Lesson:
        states = self.generators.sample(task, self.settings.pool_size, stream(self._pool_seeds[task]))
        if task in self._labels:
            return Lesson(states, self._labels[task])
        assert self.teacher is not None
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
        return None if self._features else self.generators.show(task, count, rng, self.learner.blueprint.inputs)

    def stored_bytes(self) -> int:
        labels = sum(raw.nbytes for targets in self._labels.values() for raw in targets.values())
        return super().stored_bytes() + self.generators.nbytes + labels

    def peak_bytes(self) -> int:
        n_tasks = self.learner.blueprint.n_tasks
        pools = (n_tasks - 1) * self.settings.pool_size * self._layout.nbytes
        return super().peak_bytes() + self.generators.peak_bytes(n_tasks) + pools
