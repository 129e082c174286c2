"""Brain-inspired replay (van de Ven et al. 2020): the classifier is the encoder of the VAE that it replays from."""

import copy
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.settings import Count, NonNegative, Positive, Real, Settings
from clrl.data.experience import Experience
from clrl.envs.spaces.formats import action_size
from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.fitting import Fitter
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Need, Step, Visit
from clrl.learning.model import Model
from clrl.learning.objective import Objective
from clrl.methods.generators.architecture import Width
from clrl.methods.parts.features import FeatureSpace
from clrl.methods.parts.feedback import Feedback
from clrl.nets.network import Prediction, top_layers


class BrainInspiredSettings(Settings):
    strength: NonNegative = 1.0
    """The weight of each old task."""
    temperature: Positive = 2.0
    """Softens the replayed labels."""
    batch_size: Count = 128
    """Generated states in an update."""
    latent_size: Width = 100
    """The decoder's inputs."""
    gated: Annotated[Real, Field(ge=0, lt=1)] = 0.1
    """The share of the decoder's units that each class silences."""
    gate_by: Literal["class", "task"] = "class"
    """Or `task`, as tasks that share their labels need."""
    replay: Literal["observations", "features"] = "observations"
    """`features` is the paper's internal replay, and freezes the encoder after the first task."""
    learning_rate: Positive = 1e-3
    """For the parts of the VAE that are not the classifier."""


class BrainInspiredReplay(Method[BrainInspiredSettings]):
    settings_type = BrainInspiredSettings
    needs = frozenset({"labels", "boundaries", "units", "standard_network"})
    traits = frozenset({"generative", "multiple_models"})
    kept = ("feedback", "past_feedback", "_optimizer", "teacher", "_labels", "_finished")

    def __init__(self, settings: BrainInspiredSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        blueprint = learner.blueprint
        self._features = FeatureSpace(learner) if settings.replay == "features" else None
        self._output, (self._top,) = blueprint.outputs[0], top_layers(learner.units)
        self._is_told = blueprint.identity != "none"
        sizes = [action_size(space) for space in blueprint.actions]
        # An agent that is told the task may use one label for a different class in each.
        self._first_modes = np.cumsum([0, *sizes[:-1]]) * self._is_told
        self._modes = sum(sizes) if self._is_told else sizes[0]
        self._contexts = self._modes if settings.gate_by == "class" else blueprint.n_tasks
        self.feedback = self._build_feedback().to(learner.device)
        self._fitter = Fitter(self.feedback, settings.learning_rate)
        self._optimizer = self._fitter.optimizer
        self.teacher: Model | None = None
        self.past_feedback = copy.deepcopy(self.feedback)
        self._labels: dict[int, list[int]] = {}
        """The labels that each task has shown."""
        self._finished: list[int] = []
        self._batch: Objective | None = None
        self._mobility: Tensor | None = None

    @classmethod
    def needs_under(cls, settings: BrainInspiredSettings) -> frozenset[Need]:
        return cls.needs.union(["plain_layers"]) if settings.replay == "features" else cls.needs

    def _build_feedback(self) -> Feedback:
        """The decoder mirrors the dense layers that the generated states pass through."""
        learner, settings = self.learner, self.settings
        with torch.no_grad():
            activations = self._forward(learner.network, self._states(learner.blank(), 0), 0).activations
        if self._top not in activations:
            raise ConfigError("replay: features needs a hidden layer above the frozen ones. Add one to agent.net_arch.")
        widths = [settings.latent_size, *(each.shape[1] for each in reversed(activations.values()) if each.dim() == 2)]
        layout = self._features.layout if self._features else learner.blueprint.observations
        features = activations[self._top].numel()
        return Feedback(layout, features, widths, self._modes, self._contexts, settings.gated, self.rng)

    def _states(self, observations: Tensor, task: int) -> Tensor:
        return self._features.encode(observations, task) if self._features else observations

    def _forward(self, network: Any, states: Tensor, task: int) -> Prediction:
        return self._features.predict(network, states, task) if self._features else network(states, task)

    def observe(self, experience: Experience) -> None:
        self._labels[experience.task] = sorted({*self._labels.get(experience.task, ()), *experience.actions.tolist()})

    def revise(self, objective: Objective) -> Objective:
        self._batch = objective
        return objective

    def loss(self) -> Tensor | None:
        """The VAE's bound on the agent's own batch, and on generated states that bound plus distillation."""
        batch, settings = self._batch, self.settings
        if batch is None:
            return None
        self._fitter.parameters.gradient.zero_()
        labels, task = batch.needed_labels(), batch.task
        classes = F.one_hot(labels, action_size(self.learner.blueprint.actions[task])).float()
        loss = self._bound(self._states(batch.observations, task), classes, np.full(len(labels), task))[0].mean()
        if not (old := [each for each in self._finished if each != task]) or not settings.strength:
            return loss
        # Tasks that the network cannot tell apart go through it together.
        groups = [[each] for each in old] if self._is_told else [old]
        count = -(-settings.batch_size // len(groups))
        replayed = torch.cat([self._replay(self.rng.choice(group, count)) for group in groups])
        return loss + settings.strength * len(old) * replayed.mean()

    def _replay(self, tasks: np.ndarray) -> Tensor:
        assert self.teacher is not None
        states, temperature = self._generate(self.past_feedback, tasks, self.rng), self.settings.temperature
        taught = self._forward(self.teacher.network, states, int(tasks[0])).outputs[self._output]
        self.learner.costs.add(len(tasks) * (self.learner.costs.forward + len(self._fitter.parameters.values)))
        bound, prediction = self._bound(states, (taught.raw / temperature).softmax(1), tasks)
        # The authors' distillation has no factor of T².
        return bound + prediction.outputs[self._output].divergence(taught, temperature) / temperature**2

    def _bound(self, states: Tensor, classes: Tensor, tasks: np.ndarray) -> tuple[Tensor, Prediction]:
        """Each state's negative ELBO, given its weight on each class."""
        learner, task = self.learner, int(tasks[0])
        prediction = learner.predict(states, task, partial(self._forward, learner.network))
        learner.costs.add(TRAINING_PASSES * len(states) * len(self._fitter.parameters.values))
        first = int(self._first_modes[task])
        modes = F.pad(classes, (first, self._modes - first - classes.shape[1]))
        features, contexts = prediction.activations[self._top], self._contexts_of(modes, tasks)
        return self.feedback.negative_elbo(states, features, modes, contexts, self.rng), prediction

    def _contexts_of(self, modes: Tensor, tasks: np.ndarray) -> Tensor:
        if self.settings.gate_by == "class":
            return modes
        return F.one_hot(self.learner.tensor(tasks), self._contexts).float()

    def _generate(self, feedback: Feedback, tasks: np.ndarray, rng: np.random.Generator) -> Tensor:
        """A state for each entry of `tasks`, from any one of that task's classes."""
        places = rng.integers([len(self._labels[task]) for task in tasks.tolist()])
        labels = [self._labels[task][place] for task, place in zip(tasks.tolist(), places, strict=True)]
        modes = self.learner.tensor(self._first_modes[tasks] + labels)
        return feedback.generate(modes, self._contexts_of(F.one_hot(modes, self._modes).float(), tasks), rng)

    def after_step(self, step: Step) -> list[Edit]:
        if self._batch is not None:
            self._optimizer.step([0])
        self._batch = None
        return []

    def task_end(self, visit: Visit) -> None:
        if not visit.is_last:
            self.teacher, self.past_feedback = self.learner.copy(), copy.deepcopy(self.feedback)
            self._finished, self._mobility = sorted({*self._finished, visit.task}), None

    def mobility(self) -> Tensor | None:
        if self._mobility is None and self._features and self._finished:
            self._mobility = self._features.mobility(self._finished)
        return self._mobility

    def samples(self, task: int, count: int, rng: np.random.Generator) -> np.ndarray | None:
        if self._features or task not in self._labels:
            return None
        return self._generate(self.feedback, np.full(count, task), rng).cpu().numpy()

    def stored_bytes(self) -> int:
        return 2 * self._fitter.parameters.values.nbytes + (0 if self.teacher is None else self.teacher.nbytes)

    def peak_bytes(self) -> int:
        return 6 * self._fitter.parameters.values.nbytes + self.learner.nbytes
