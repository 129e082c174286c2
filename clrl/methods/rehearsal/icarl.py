"""iCaRL (Rebuffi et al. 2017): herded exemplars, one-against-all targets, and the nearest class mean."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.settings import Count, Settings
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.envs.spaces.formats import action_size
from clrl.learning.learner import Learner
from clrl.learning.method import Method, Visit
from clrl.learning.model import Model
from clrl.learning.objective import Objective
from clrl.methods.parts.selection import herding
from clrl.nets.network import top_layers
from clrl.nets.outputs import Outputs

# The bias of a class without exemplars, which must never be the nearest.
_UNSEEN = -1e9


class ICaRLSettings(Settings):
    exemplars_per_class: Count = 100
    """Examples that are kept of each class."""
    candidates: Count = 16_384
    """The most examples that they are herded from."""


class ICaRL(Method[ICaRLSettings]):
    settings_type = ICaRLSettings
    needs = frozenset({"labels", "original_labels", "boundaries", "units", "standard_network", "whole_visits"})
    traits = frozenset({"episodic_memory", "multiple_models"})
    kept = ("_candidates", "exemplars", "_is_old", "_examples", "teacher", "_nearest_mean")

    def __init__(self, settings: ICaRLSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        if learner.blueprint.identity != "none":
            raise ConfigError("tells all classes apart with one head, so it needs sequence.hide_identity: true")
        self._output, self._classes = learner.blueprint.outputs[0], action_size(learner.blueprint.actions[0])
        self._candidates = Store(settings.candidates, rng)
        self.exemplars = Store(self._classes * settings.exemplars_per_class, rng)
        """Filed by class, in place of the task."""
        self._is_old = torch.zeros(self._classes, dtype=torch.bool, device=learner.device)
        """The classes that have exemplars and have not come up in this visit."""
        self._examples = 0
        self.teacher: Model | None = None
        self._nearest_mean: Model | None = None

    def task_start(self, visit: Visit) -> None:
        self._examples = visit.examples or visit.steps
        self._candidates.clear(skip=visit.steps_before_last(self.settings.candidates))

    def observe(self, experience: Experience) -> None:
        self._candidates.add(experience)
        self._is_old[self.learner.tensor(experience.actions)] = False

    def revise(self, objective: Objective) -> Objective:
        """Exemplars take the share of the batch that they would have in one data set with the new examples."""
        learner, states, labels = self.learner, objective.observations, objective.needed_labels()
        used = self.exemplars.used_slots()
        if count := self.rng.binomial(len(states), len(used) / (len(used) + self._examples)):
            old_states, old_labels = self._read(used[self.rng.integers(len(used), size=count)])
            states, labels = torch.cat((old_states, states[count:])), torch.cat((old_labels, labels[count:]))
        targets = F.one_hot(labels, self._classes).float()
        if self.teacher is not None:
            remembered = self.teacher.infer(states, objective.task).outputs[self._output].raw.sigmoid()
            targets = remembered.where(self._is_old, targets)
            learner.costs.add_passes(len(states))

        def loss(outputs: Outputs) -> Tensor:
            logits = outputs[self._output].raw
            error = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)
            learner.metrics.record("loss/agent", error)
            return error

        return Objective(objective.task, states, loss, labels)

    def _read(self, slots: np.ndarray) -> tuple[Tensor, Tensor]:
        tensor = self.learner.tensor
        return tensor(self.exemplars.observations[slots]), tensor(self.exemplars.task_of(slots))

    def _features(self, states: Tensor) -> Tensor:
        (layer,) = top_layers(self.learner.units)
        self.learner.costs.add_passes(len(states))
        parts = [self.learner.infer(part, 0).activations[layer].flatten(1) for part in states.split(256)]
        return F.normalize(torch.cat(parts))

    def task_end(self, visit: Visit) -> None:
        if not visit.is_repeat:
            self._herd()
            self._nearest_mean = self._with_class_means()
        self._candidates.clear()
        self._is_old[self.exemplars.tasks()] = True
        self.teacher = None if visit.is_last else self.learner.copy()

    def _herd(self) -> None:
        learner, candidates, exemplars = self.learner, self._candidates, self.exemplars
        for label in np.unique(candidates.actions).tolist():
            own = candidates.observations[candidates.actions == label]
            count = min(len(own), self.settings.exemplars_per_class)
            chosen = herding(self._features(learner.tensor(own)).cpu().numpy(), count)
            exemplars.drop(exemplars.slots_of(label))
            exemplars.write(exemplars.free_slots()[:count], label, {"observations": own[chosen]})

    def _with_class_means(self) -> Model:
        """Among unit vectors the nearest has the largest dot product, so the class means can stand as a head."""
        states, labels = self._read(self.exemplars.used_slots())
        model, members = self.learner.copy(), F.one_hot(labels, self._classes).T.float()
        network: Any = model.network
        (tower,) = network.towers.values()
        head = tower.heads_for(0)[self._output]
        head.weight.copy_(F.normalize(members @ self._features(states)))
        head.bias.copy_(torch.where(members.any(1), 0, _UNSEEN))
        return model

    def deployed(self) -> Model | None:
        return self._nearest_mean

    def peak_bytes(self) -> int:
        states = self.settings.candidates + self.exemplars.capacity
        return states * self.learner.blueprint.observations.nbytes + 2 * self.learner.nbytes
