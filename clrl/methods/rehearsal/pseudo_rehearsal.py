"""Pseudo-rehearsal (Robins 1995; Shin et al. 2017): a frozen teacher labels generated states."""

from typing import Literal

import numpy as np

from clrl.common.seeding import draw_seed, stream
from clrl.common.settings import Count
from clrl.common.state import State
from clrl.learning.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.learning.model import Model
from clrl.methods.rehearsal.distillation import Distillation, DistillationSettings, Lesson
from clrl.methods.rehearsal.generators import Generator, Noise
from clrl.methods.rehearsal.vae import VAE
from clrl.methods.reservoir import Reservoir


class PseudoRehearsalSettings(DistillationSettings):
    generator: Literal["vae", "noise"] = "vae"
    generator_states: Count = 4096
    """Real states of the current task that are held until its end, to fit the generator."""
    generator_steps: Count = 1000
    latent_size: Count | None = None
    """By default 32, or the size of a smaller observation."""
    pool_size: Count = 1024
    """States are generated and labelled this many at a time for each task."""
    pool_reuse: Count = 8
    """How often a generated state is rehearsed, on average, before the pool is replaced."""


class PseudoRehearsal(Distillation[PseudoRehearsalSettings]):
    settings_type = PseudoRehearsalSettings
    needs = frozenset({"boundaries"})
    traits = frozenset({"generative", "multiple_models"})

    def __init__(self, settings: PseudoRehearsalSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._states = Reservoir(settings.generator_states, rng)
        self._generators: dict[int, Generator] = {}
        self._teacher: Model | None = None
        self._current = -1
        # A pool follows from its seed, so only the seed and the number of states drawn are saved.
        self._pool_uses: dict[int, list[int]] = {}
        self._pools: dict[int, Lesson] = {}

    def _new_generator(self, rng: np.random.Generator) -> Generator:
        settings, layout = self.settings, self.learner.blueprint.observations
        if settings.generator == "noise":
            return Noise(layout)
        return VAE(layout, settings.latent_size, settings.generator_steps, rng).to(self.learner.device)

    def task_start(self, visit: Visit) -> None:
        self._current = visit.task

    def observe(self, experience: Experience) -> None:
        self._states.add(experience)

    def task_end(self, visit: Visit) -> None:
        if not visit.is_last:
            generator = self._generators[visit.task] = self._new_generator(self.rng)
            self.learner.operations += generator.fit(self.learner.tensor(self._states.observations), self.rng)
            self._teacher = self.learner.copy()
        self._states.clear()
        self._pools, self._pool_uses = {}, {}

    def old_tasks(self) -> list[int]:
        return [task for task in self._generators if task != self._current]

    def lesson(self, task: int) -> Lesson:
        settings = self.settings
        if task not in self._pool_uses or self._pool_uses[task][1] >= settings.pool_size * settings.pool_reuse:
            self._pool_uses[task] = [draw_seed(self.rng), 0]
            self._pools.pop(task, None)
            self.learner.operations += settings.pool_size * self.learner.forward_operations
        if task not in self._pools:
            self._pools[task] = self._generate(task, stream(self._pool_uses[task][0]))
        self._pool_uses[task][1] += settings.batch_size
        rows = self.rng.integers(settings.pool_size, size=settings.batch_size)
        return self._pools[task].rows(self.learner.tensor(rows))

    def _generate(self, task: int, rng: np.random.Generator) -> Lesson:
        assert self._teacher is not None
        states = self._generators[task].sample(self.settings.pool_size, rng)
        states = states.to(self.learner.device, non_blocking=True)
        return Lesson(states, {name: output.raw for name, output in self._teacher.outputs(states, task).items()})

    def samples(self, task: int, count: int, rng: np.random.Generator) -> np.ndarray | None:
        return self._generators[task].sample(count, rng).cpu().numpy() if task in self._generators else None

    def stored_bytes(self) -> int:
        teacher = 0 if self._teacher is None else self._teacher.nbytes
        return teacher + sum(generator.nbytes for generator in self._generators.values())

    def peak_bytes(self) -> int:
        settings, blueprint = self.settings, self.learner.blueprint
        each_task = self._new_generator(stream(0)).nbytes + settings.pool_size * blueprint.observations.nbytes
        held = settings.generator_states * blueprint.observations.nbytes
        return self.learner.nbytes + held + (blueprint.n_tasks - 1) * each_task

    def state_dict(self) -> State:
        return {
            "states": self._states.state_dict(),
            "generators": {task: dict(generator.state_dict()) for task, generator in self._generators.items()},
            "teacher": None if self._teacher is None else self._teacher.state_dict(),
            "current": self._current,
            "pool_uses": self._pool_uses,
        }

    def load_state_dict(self, state: State) -> None:
        self._states.load_state_dict(state["states"])
        for task, saved in state["generators"].items():
            self._generators[task] = self._new_generator(stream(0))
            self._generators[task].load_state_dict(saved)
        if state["teacher"] is not None:
            self._teacher = self.learner.copy()
            self._teacher.load_state_dict(state["teacher"])
        self._current, self._pool_uses = state["current"], state["pool_uses"]
