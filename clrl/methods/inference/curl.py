"""CURL (Rao et al. 2019): states that a mixture VAE explains poorly get a component of their own.

All the envs are in one task at a time, so a batch is fitted under the present component, with the paper's
component-constrained loss. Its bound over all components would let several share a task.
"""

import copy

import numpy as np
import torch
from torch import Tensor

from clrl.learning.fitting import Fitter
from clrl.learning.learner import Learner
from clrl.methods.generators.architecture import seeded
from clrl.methods.generators.mixture import Mixture
from clrl.methods.inference.inferrer import Inferrer
from clrl.methods.inference.settings import CURLSettings

_MEMORY = 0.98


class CURL(Inferrer[CURLSettings]):
    kept = ("mixture", "_snapshot", "_snapshot_for", "_optimizer", "_poor", "_usual")

    def __init__(self, settings: CURLSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        layout, sizes = self.layout, (settings.max_tasks, settings.hidden_size, settings.latent_size)
        self.mixture: Mixture = seeded(lambda: Mixture(layout, *sizes), rng)  # type: ignore[assignment]
        self._snapshot = copy.deepcopy(self.mixture)
        """The mixture as it was at the last change of task. It generates the other tasks' states."""
        self._fitter = Fitter(self.mixture, settings.learning_rate)
        self._optimizer = self._fitter.optimizer
        self._poor = np.zeros((0, *layout.shape), layout.dtype)
        self._usual = np.zeros(settings.max_tasks)
        """The running mean of each component's loss on real states."""
        self._snapshot_for = 0

    def _inputs(self, observations: np.ndarray) -> Tensor:
        return self.mixture.inputs(torch.from_numpy(observations))

    @torch.no_grad()
    def ranking(self, observations: np.ndarray) -> list[int]:
        inputs = self._inputs(observations)
        chances = self.mixture.responsibilities(inputs, self.found).exp()
        losses = self.mixture.losses(inputs, chances.argmax(1), self.rng).numpy()
        is_poor = losses > self.settings.novelty * self._usual.max()
        known = chances.mean(0).argsort(descending=True, stable=True).tolist()
        # A few poor states among many good ones are the present task's rare ones. Before any fit, none is poor.
        if is_poor.mean() <= 0.5 or not self._usual.any():
            self._poor = self._poor[:0]
            return known
        self._poor = np.concatenate((self._poor, observations[is_poor]))[-self.settings.buffer_size :]
        return [self.found, *known]

    def is_ready_to_open(self) -> bool:
        return len(self._poor) == self.settings.buffer_size

    def open_task(self) -> None:
        with torch.no_grad():
            nearest = self.mixture.responsibilities(self._inputs(self._poor), self.task).mean(0).argmax()
        self.mixture.clone_component(int(nearest), self.task)
        poor, self._poor = self._poor, self._poor[:0]
        for _ in range(self.settings.opening_updates):
            self.absorb(poor)

    def absorb(self, observations: np.ndarray) -> None:
        if self._snapshot_for != self.task:
            self._snapshot.load_state_dict(self.mixture.state_dict())
            self._snapshot_for = self.task
        count = len(observations)
        inputs, components = self._inputs(observations), torch.full((count,), self.task)
        if self.found > 1:
            use = np.where(np.arange(self.found) == self.task, 0, self.steps)
            others = torch.from_numpy(self.rng.choice(self.found, count, p=use / use.sum()))
            inputs = torch.cat((inputs, self.mixture.inputs(self._snapshot.generate(others, self.rng))))
            components = torch.cat((components, others))
        losses = self.mixture.losses(inputs, components, self.rng)
        choices = self.mixture.responsibilities(inputs, self.found).gather(1, components[:, None])
        self._fitter.descend(losses.mean() - choices.mean())
        self.mixture.fit_priors(inputs, components)
        latest, usual = losses[:count].mean().item(), self._usual[self.task]
        self._usual[self.task] = _MEMORY * usual + (1 - _MEMORY) * latest if usual else latest

    @torch.no_grad()
    def evidence(self, observations: np.ndarray) -> np.ndarray:
        return self.mixture.responsibilities(self._inputs(observations), self.found).numpy()

    def stored_bytes(self) -> int:
        return 2 * self._fitter.parameters.values.nbytes
