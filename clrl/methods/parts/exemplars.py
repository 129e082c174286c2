"""Real states of every task, with the outputs that are wanted on them, within one budget."""

from typing import Literal

import numpy as np
import torch

from clrl.common.errors import ConfigError
from clrl.common.settings import Count, Settings
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.envs.spaces.formats import action_size
from clrl.learning.learner import Learner
from clrl.learning.method import Need
from clrl.learning.stateful import Stateful
from clrl.methods.parts.distillation import Lesson
from clrl.methods.parts.selection import gradient_matching, herding
from clrl.nets.network import top_layers

# The logit of a wrong label. The KL from such a target is the cross-entropy of the right one.
_IMPOSSIBLE = -1e4


class ExemplarSettings(Settings):
    memory_size: Count = 2048
    """States, for all tasks together."""
    selection: Literal["reservoir", "herding", "gradient_matching"] = "reservoir"
    """Uniform over all experience. `herding` (Rebuffi et al. 2017) keeps the mean of the last hidden layer, and
    `gradient_matching` (Killamsetty et al. 2021) the sum of the last layer's gradients, with weighted states. Those two
    need boundaries, and give tasks equal shares."""
    candidates: Count = 4096
    """The states that they choose from."""
    targets: Literal["outputs", "labels"] = "outputs"
    """`labels` stores a data set's true labels instead."""

    def selection_needs(self) -> frozenset[Need]:
        needs: set[Need] = set() if self.selection == "reservoir" else {"boundaries", "units"}
        return frozenset(needs.union(["labels"]) if self.targets == "labels" else needs)


class Exemplars(Stateful):
    kept = ("memory", "_candidates")

    def __init__(self, settings: ExemplarSettings, learner: Learner, rng: np.random.Generator) -> None:
        self._settings, self._learner, self._rng = settings, learner, rng
        self.memory = Store(settings.memory_size, rng)
        self._candidates = Store(settings.candidates, rng)
        if settings.memory_size < len(set(learner.blueprint.visits)):
            raise ConfigError("memory_size: must leave room for a state of every task")

    def observe(self, experience: Experience) -> None:
        if self._settings.selection != "reservoir":
            self._candidates.add(experience)
            return
        entering, slots = self.memory.admit(len(experience))
        self._store(slots, experience.task, experience.observations[entering], experience.actions[entering])

    def close_task(self, task: int) -> None:
        """Label the task's states with the finished network, rather than with the one that first met them."""
        memory = self.memory
        if self._settings.selection == "reservoir":
            if self._settings.targets == "outputs" and len(slots := memory.slots_of(task)):
                self._store(slots, task, memory.read(slots, task)["states"])
            return
        memory.drop(memory.slots_of(task))
        quota = memory.capacity // (len(memory.tasks()) + 1)
        for older in memory.tasks():
            memory.drop(memory.slots_of(older)[quota:])
        chosen, weights = self._choose(task, min(quota, len(self._candidates.observations)))
        states, actions = self._candidates.observations[chosen], self._candidates.actions[chosen]
        self._store(memory.free_slots()[: len(chosen)], task, states, actions, weights)
        self._candidates.clear()

    def _choose(self, task: int, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        learner = self._learner
        states = learner.tensor(self._candidates.observations)
        layer = next(n for n in top_layers(learner.units) if n in learner.infer(states[:1], task).activations)
        features = torch.cat([learner.infer(part, task).activations[layer].flatten(1) for part in states.split(256)])
        if self._settings.selection == "herding":
            return herding(features.cpu().numpy(), count), None
        policy = learner.outputs(states, task)[learner.blueprint.outputs[0]]
        policy = policy.like(policy.raw.requires_grad_())
        (errors,) = torch.autograd.grad(policy.log_prob(learner.tensor(self._candidates.actions)).sum(), policy.raw)
        return gradient_matching(errors.cpu().numpy(), features.cpu().numpy(), count)

    def _store(
        self,
        slots: np.ndarray,
        task: int,
        states: np.ndarray,
        actions: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        if not len(slots):
            return
        learner, entries = self._learner, {"states": states}
        if self._settings.targets == "labels" and actions is not None:
            is_label = actions[:, None] == np.arange(action_size(learner.blueprint.actions[task]))
            entries[learner.blueprint.outputs[0]] = np.where(is_label, 0, _IMPOSSIBLE).astype(np.float32)
        else:
            learner.costs.add_passes(len(states))
            outputs = learner.outputs(learner.tensor(states), task)
            entries |= {name: outputs[name].numpy() for name in learner.blueprint.outputs}
        self.memory.write(slots, task, entries if weights is None else entries | {"weights": weights[:, None]})

    def lesson(self, task: int, count: int | None = None) -> Lesson:
        """A batch of the task's exemplars, drawn by their weights, or all of them."""
        slots = self.memory.slots_of(task)
        if count is not None:
            chances = None
            if self._settings.selection == "gradient_matching":
                weights = self.memory.column("weights")[slots, 0] + 1e-12
                chances = weights / weights.sum()
            slots = self._rng.choice(slots, count, p=chances)
        entries = self.memory.read(slots, task)
        targets = {name: self._learner.tensor(entries[name]) for name in self._learner.blueprint.outputs}
        return Lesson(self._learner.tensor(entries["states"]), targets)

    def peak_bytes(self) -> int:
        settings = self._settings
        candidates = 0 if settings.selection == "reservoir" else settings.candidates
        gram = 24 * candidates**2 if settings.selection == "gradient_matching" else 0
        return (settings.memory_size + candidates) * self._learner.blueprint.observations.nbytes + gram
