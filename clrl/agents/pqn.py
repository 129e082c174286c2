"""PQN (Gallici et al. 2024): Q(λ) on fresh rollouts. LayerNorm takes the place of replay and a target network."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from clrl.agents.agent import Agent, Notes
from clrl.agents.settings import ExplorationSettings
from clrl.common.settings import Count, NonNegative, Positive, Share
from clrl.data.experience import Experience, Replay
from clrl.data.returns import generalized_advantages, next_values_of
from clrl.learning.objective import Objective
from clrl.learning.optimizers.base import OptimizerName
from clrl.nets.blueprint import Init
from clrl.nets.outputs import Outputs, QValues
from clrl.tasks.schedule import Progress


class PQNSettings(ExplorationSettings):
    n_envs: Annotated[Count, Field(le=4096)] = 32
    n_steps: Count = 32
    """Steps of each env in a rollout."""
    n_epochs: Count = 4
    batch_size: Count = 128
    q_lambda: Share = 0.95
    layer_norm: bool | Literal["dense"] = True
    init: Init = "lecun_uniform"
    optimizer: OptimizerName = "radam"
    learning_rate: NonNegative = 2e-3
    learning_rate_end_factor: Share = 0.0
    exploration_fraction: Share = 0.2
    max_grad_norm: Positive | None = 10.0


def _halved_error(outputs: Outputs, actions: Tensor, targets: Tensor) -> Tensor:
    return 0.5 * (outputs["q"].raw.gather(1, actions[:, None])[:, 0] - targets).square()


class PQN(Agent[PQNSettings]):
    settings_type = PQNSettings
    outputs = ("q",)
    epsilon = 1.0

    def act(self, observations: Tensor, task: int) -> tuple[np.ndarray, Notes]:
        q_values = QValues(self.learner.infer(observations, task).outputs["q"].raw)
        return q_values.epsilon_greedy(self.epsilon, self.rng), {"values": q_values.numpy().max(1)}

    def learn(self, experiences: Sequence[Experience]) -> None:
        size = max(1, self.settings.batch_size // len(experiences))
        returns = [self.lambda_returns(experience) for experience in experiences]
        for _ in range(self.settings.n_epochs):
            epochs = (self._objectives(*pair, size, len(returns)) for pair in zip(experiences, returns, strict=True))
            for objectives in itertools.zip_longest(*epochs):
                self.learner.update(list(filter(None, objectives)))

    def lambda_returns(self, experience: Experience) -> np.ndarray:
        """Peng's Q(λ), which is the λ-return of the greedy values."""
        settings, values = self.settings, experience.notes["values"]
        following = next_values_of(
            experience, values, lambda states: self._best(self.learner.tensor(states), experience.task).cpu().numpy()
        )
        return values + generalized_advantages(experience, values, following, settings.gamma, settings.q_lambda)

    def _objectives(self, experience: Experience, returns: np.ndarray, size: int, tasks: int) -> Iterator[Objective]:
        order, columns = self.rng.permutation(len(experience)), (experience.observations, experience.actions, returns)
        for start in range(0, len(order), size):
            states, actions, targets = (self.learner.tensor(column[order[start : start + size]]) for column in columns)
            yield Objective(experience.task, states, partial(self._loss, actions, targets, tasks))

    def _loss(self, actions: Tensor, targets: Tensor, tasks: int, outputs: Outputs) -> Tensor:
        loss = _halved_error(outputs, actions, targets).mean()
        self.learner.metrics.record("loss/td", loss.detach())
        return loss / tasks

    def _best(self, observations: Tensor, task: int) -> Tensor:
        return self.learner.outputs(observations, task)["q"].raw.amax(1)

    def replay_loss(self, replay: Replay, outputs: Outputs) -> Tensor:
        """The one-step TD loss, which holds whatever policy made the data."""
        best = self._best(replay.next_observations, replay.task)
        return _halved_error(outputs, replay.actions, replay.rewards + self.settings.gamma * best * ~replay.terminated)

    def follow_schedule(self, progress: Progress) -> None:
        super().follow_schedule(progress)
        self.epsilon = self.settings.epsilon_at(progress)

    def scalars(self) -> dict[str, float]:
        return {"train/epsilon": self.epsilon}
