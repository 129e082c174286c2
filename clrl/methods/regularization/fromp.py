"""FROMP (Pan et al. 2020): hold the outputs on a few memorable states, under the kernel of the network's posterior."""

from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.settings import Count, NonNegative, Positive, Settings
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.learning.learner import Learner
from clrl.learning.method import Method, Visit
from clrl.learning.per_sample import gradient_kernels
from clrl.methods.parts.fisher import diagonal_fisher
from clrl.nets.outputs import Categorical, Gaussian, Outputs

_JITTER = 1e-6


class FROMPSettings(Settings):
    strength: NonNegative = 1e-7
    """A policy's states are much alike, so the inverse kernel is huge. Split MNIST takes 0.01 to 1,000."""
    memory_size: Count = 1000
    """States, for all tasks together."""
    candidates: Count = 4096
    """The last states of a visit, from which the memory is chosen."""
    batch_size: Count = 128
    """States in an update."""
    prior_precision: Positive = 1e-3
    """Added to the Fisher in the kernel."""
    max_grad_norm: Positive = 1.0
    """Clips the whole gradient."""


class Anchor(TypedDict):
    """One task's memorable states."""

    states: Tensor
    values: Tensor
    """The outputs on them at the last boundary, with a column for each output."""
    precisions: Tensor
    """The inverse kernel of each output, over the states."""


def most_memorable(uncertainty: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """The most uncertain states of each class, with the classes taking turns."""
    order = np.argsort(-uncertainty, kind="stable")
    turns = np.empty(len(order), np.int64)
    for each in np.unique(classes):
        own = classes[order] == each
        turns[own] = np.arange(own.sum())
    return order[np.argsort(turns, kind="stable")[:count]]


class FROMP(Method[FROMPSettings]):
    settings_type = FROMPSettings
    needs = frozenset({"boundaries", "whole_visits"})
    neutral = {"strength": 0}
    traits = frozenset({"episodic_memory", "uncertainty"})
    kept = ("_candidates", "fisher", "anchors")

    def __init__(self, settings: FROMPSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._quota = settings.memory_size // len(set(learner.blueprint.visits))
        if not self._quota:
            raise ConfigError("memory_size: must leave room for a state of every task")
        self._candidates = Store(settings.candidates, rng)
        self.fisher = torch.zeros_like(learner.parameters.values)
        """Summed over the data of all finished visits."""
        self.anchors: dict[int, Anchor] = {}

    def _values(self, outputs: Outputs) -> Tensor:
        """What is held: the probabilities, or the means of a continuous policy."""
        policy = outputs[self.learner.blueprint.outputs[0]]
        assert isinstance(policy, Categorical | Gaussian)
        return policy.probs if isinstance(policy, Categorical) else policy.mean

    def task_start(self, visit: Visit) -> None:
        self._candidates.clear(skip=visit.steps_before_last(self.settings.candidates))

    def observe(self, experience: Experience) -> None:
        self._candidates.add(experience)

    def task_end(self, visit: Visit) -> None:
        if self.settings.strength and not visit.is_last:
            learner, task = self.learner, visit.task
            states, actions = learner.tensor(self._candidates.observations), self._candidates.actions
            mean_fisher = diagonal_fisher(learner, task, states, learner.tensor(actions), self.rng)
            self.fisher += mean_fisher * (visit.examples or len(states))
            memory = {old: anchor["states"] for old, anchor in self.anchors.items()}
            memory[task] = states[learner.tensor(self._choose(states, actions, task))]
            self.anchors = {old: self._anchor(kept, old) for old, kept in sorted(memory.items())}
        self._candidates.clear()

    def _choose(self, states: Tensor, actions: np.ndarray, task: int) -> np.ndarray:
        if actions.dtype.kind == "f":
            # A Gaussian's curvature does not single out any state.
            return self.rng.permutation(len(states))[: self._quota]
        probabilities = self._values(self.learner.outputs(states, task)).cpu().numpy()
        self.learner.costs.add_passes(len(states))
        classes = np.unique(actions, axis=0, return_inverse=True)[1].ravel()
        return most_memorable((probabilities * (1 - probabilities)).sum(1), classes, self._quota)

    def _anchor(self, states: Tensor, task: int) -> Anchor:
        learner, variances = self.learner, 1 / (self.fisher + self.settings.prior_precision)
        values, kernels = gradient_kernels(learner, states, task, self._values, variances)
        # Rounding can leave a kernel's smallest eigenvalues below zero, where Cholesky would fail.
        sizes, axes = torch.linalg.eigh(kernels.double())
        precisions = (axes / (sizes.clamp(min=0) + _JITTER)[:, None]) @ axes.mT
        return Anchor(states=states, values=values, precisions=precisions.float())

    def loss(self) -> Tensor | None:
        """½ τ Σ (p − m)ᵀ K⁻¹ (p − m). A batch takes its rows and columns of K⁻¹, as van de Ven's code does."""
        learner = self.learner
        old = {task: anchor for task, anchor in self.anchors.items() if task not in learner.batch_tasks}
        terms = []
        for task, anchor in old.items():
            states, count = anchor["states"], -(-self.settings.batch_size // len(old))
            rows = learner.tensor(self.rng.permutation(len(states))[:count])
            drift = self._values(learner.predict(states[rows], task).outputs) - anchor["values"][rows]
            terms.append(torch.einsum("io,oij,jo->", drift, anchor["precisions"][:, rows][:, :, rows], drift))
        return self.settings.strength / 2 * torch.stack(terms).sum() if terms else None

    def project(self, gradient: Tensor) -> None:
        if self.settings.strength:
            gradient.mul_((self.settings.max_grad_norm / gradient.norm()).clamp_(max=1))

    def peak_bytes(self) -> int:
        settings, learner = self.settings, self.learner
        states = (settings.memory_size + settings.candidates) * learner.blueprint.observations.nbytes
        return states + (min(self._quota, settings.candidates) + 3) * self.fisher.nbytes
