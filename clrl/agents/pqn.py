"""PQN (Gallici et al. 2024): Q(λ) on fresh rollouts. LayerNorm takes the place of replay and a target network."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from clrl.agents.agent import Notes
from clrl.agents.on_policy import OnPolicyAgent, RolloutSettings
from clrl.agents.settings import ExplorationSettings
from clrl.common.settings import Count, NonNegative, Positive, Share
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.data.returns import generalized_advantages, next_values_of
from clrl.learning.optimizers.base import OptimizerName
from clrl.nets.blueprint import Init
from clrl.nets.outputs import Outputs
from clrl.tasks.schedule import Progress


class PQNSettings(ExplorationSettings, RolloutSettings):
    n_envs: Annotated[Count, Field(le=4096)] = 32
    n_steps: Count = 32
    batch_size: Count = 128
    q_lambda: Share = 0.95
    """The λ of PQN's Q(λ) return."""
    layer_norm: bool | Literal["dense"] = True
    init: Init = "lecun_uniform"
    optimizer: OptimizerName = "radam"
    learning_rate: NonNegative = 2e-3
    learning_rate_end_factor: Share = 0.0
    exploration_fraction: Share = 0.2
    max_grad_norm: Positive | None = 10.0


def _halved_error(outputs: Outputs, actions: Tensor, targets: Tensor) -> Tensor:
    return 0.5 * (outputs["q"].raw.gather(1, actions[:, None])[:, 0] - targets).square()


class PQN(OnPolicyAgent[PQNSettings]):
    settings_type = PQNSettings
    outputs = ("q",)
    compiles = True
    epsilon = 1.0

    def act(self, observations: Tensor, task: int) -> tuple[np.ndarray, Notes]:
        outputs: Any = self.learner.acting_outputs(observations, task)
        return outputs["q"].epsilon_greedy(self.epsilon, self.rng), outputs

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """Half the squared error of each taken action's value, against its λ-return."""
        loss = _halved_error(outputs, batch.actions, batch.returns).mean()
        self.learner.metrics.record("loss/td", loss)
        return loss

    def rollout(self, experience: Experience) -> Batch:
        return self.learner.batch(experience).with_columns(returns=self.learner.tensor(self.lambda_returns(experience)))

    def lambda_returns(self, experience: Experience) -> np.ndarray:
        """Peng's Q(λ), which is the λ-return of the greedy values."""
        settings, values = self.settings, experience.notes["q"].numpy().max(1)
        following = next_values_of(
            experience, values, lambda states: self._best(self.learner.tensor(states), experience.task).cpu().numpy()
        )
        return values + generalized_advantages(experience, values, following, settings.gamma, settings.q_lambda)

    def _best(self, observations: Tensor, task: int) -> Tensor:
        return self.learner.outputs(observations, task)["q"].raw.amax(1)

    def replay_loss(self, replay: Batch, outputs: Outputs) -> Tensor:
        """The one-step TD loss, which holds whatever policy made the data."""
        best = self._best(replay.next_observations, replay.task)
        return _halved_error(outputs, replay.actions, replay.rewards + self.settings.gamma * best * ~replay.terminated)

    def follow_schedule(self, progress: Progress) -> None:
        super().follow_schedule(progress)
        self.epsilon = self.settings.epsilon_at(progress)

    def scalars(self) -> dict[str, float]:
        return {"train/epsilon": self.epsilon}
