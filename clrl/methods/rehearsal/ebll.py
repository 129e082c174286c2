"""Encoder-based lifelong learning (Rannen et al. 2017): LwF that also holds each old task's code of the features."""

from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from clrl.common.settings import Count, NonNegative, Positive
from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.fitting import Fitter
from clrl.learning.learner import Learner
from clrl.learning.method import Visit
from clrl.methods.generators.architecture import seeded
from clrl.methods.parts.distillation import Lesson, distillation_loss
from clrl.methods.rehearsal.lwf import LearningWithoutForgetting, LwFSettings
from clrl.nets.network import Prediction

_LEARNING_RATE = 3e-3


class EBLLSettings(LwFSettings):
    code_weight: NonNegative = 0.01
    """Twice the weight of the code's squared drift."""
    code_share: Annotated[Positive, Field(le=1)] = 0.25
    """The code's size, as a share of the layer's."""
    reconstruction_weight: NonNegative = 0.001
    """The autoencoder's loss is the policy's KL, plus this times the features' squared error."""
    autoencoder_steps: Count = 500
    """Updates that fit the autoencoder."""


class EBLL(LearningWithoutForgetting):
    settings: EBLLSettings
    settings_type = EBLLSettings
    needs = LearningWithoutForgetting.needs | {"standard_network"}
    kept = ("encoders",)

    def __init__(self, settings: EBLLSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._acting = learner.blueprint.outputs[0]
        network: Any = learner.network
        self._tower = next(tower for tower in network.towers.values() if self._acting in tower.heads)
        self.encoders: dict[int, list[Tensor]] = {}
        """Each old task's weight and bias."""

    def _features(self, prediction: Prediction) -> Tensor:
        return prediction.activations[self._tower.layers[-1].name].flatten(1)

    def task_end(self, visit: Visit) -> None:
        if not visit.is_last:
            self.encoders[visit.task] = self._fit_encoder(visit.task)
        super().task_end(visit)

    def _fit_encoder(self, task: int) -> list[Tensor]:
        """The code keeps what the task's head needs of the features."""
        settings, learner, head = self.settings, self.learner, self._tower.heads_for(task)[self._acting]
        states = learner.tensor(self.sample.observations)
        features = torch.cat([self._features(learner.infer(part, task)) for part in states.split(256)])
        width, size = features.shape[1], max(1, round(settings.code_share * features.shape[1]))
        layers: Any = seeded(
            lambda: nn.Sequential(nn.Linear(width, size), nn.Sigmoid(), nn.Linear(size, width)), self.rng
        )
        fitter = Fitter(layers.to(learner.device), _LEARNING_RATE)
        for _ in range(settings.autoencoder_steps):
            batch = features[learner.tensor(self.rng.integers(len(features), size=settings.batch_size))]
            with torch.no_grad():
                wanted = head(batch)
            rebuilt = layers(batch)
            error = settings.reconstruction_weight * (rebuilt - batch).square().sum(1)
            fitter.descend((head(rebuilt).divergence(wanted) + error).mean())
        learner.costs.add_passes(len(states))
        learner.costs.add(settings.autoencoder_steps * settings.batch_size * TRAINING_PASSES * 2 * width * size)
        return [parameter.detach().clone() for parameter in layers[0].parameters()]

    def _code(self, prediction: Prediction, task: int) -> Tensor:
        return F.linear(self._features(prediction), *self.encoders[task]).sigmoid()

    def lesson(self, task: int) -> Lesson:
        assert self.teacher is not None
        states = self.draw_states()
        then = self.teacher.infer(states, task)
        targets = {name: then.outputs[name].raw for name in self.learner.blueprint.outputs}
        return Lesson(states, targets | {"code": self._code(then, task)})

    def lesson_loss(self, task: int, lesson: Lesson) -> Tensor:
        settings, now, targets = self.settings, self.predict(lesson.states, task), dict(lesson.targets)
        drift = (self._code(now, task) - targets.pop("code")).square().sum(1)
        distilled = distillation_loss(now.outputs, targets, settings.temperature, settings.value_weight)
        return distilled + settings.code_weight / 2 * drift

    def stored_bytes(self) -> int:
        return super().stored_bytes() + sum(part.nbytes for encoder in self.encoders.values() for part in encoder)
