"""Deep Q-learning (Mnih et al. 2015), with double Q (van Hasselt et al. 2016) and n-step returns."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from clrl.agents.agent import Notes
from clrl.agents.off_policy import OffPolicyAgent, ReplayBoundary, ReplaySettings
from clrl.agents.settings import ExplorationBoundary, ExplorationSettings
from clrl.common.settings import Count, NonNegative, Positive
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.nets.blueprint import Init
from clrl.nets.outputs import Outputs
from clrl.tasks.schedule import Progress
from clrl.tasks.sequence import Segment


class DQNBoundary(ReplayBoundary, ExplorationBoundary):
    pass


class DQNSettings(ReplaySettings, ExplorationSettings):
    init: Init = "torch"
    learning_rate: NonNegative = 1e-4
    batch_size: Count = 32
    double_q: bool = True
    """The online network picks the action that the target network values."""
    target_update_interval: Count = 1000
    """Steps between updates of the target, which is also synchronised as each visit starts."""
    tau: Annotated[Positive, Field(le=1)] = 1.0
    """How far the target moves each time."""
    max_grad_norm: Positive | None = 10.0
    boundary: DQNBoundary = DQNBoundary()


def td_loss(q_values: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
    """The Huber loss between each taken action's value and its target."""
    return F.smooth_l1_loss(q_values.gather(1, actions[:, None])[:, 0], targets, reduction="none")


class DQN(OffPolicyAgent[DQNSettings]):
    settings_type = DQNSettings
    outputs = ("q",)
    kept = ("target", "_since_target_update")
    compiles = True

    def __init__(self, settings: DQNSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.target = learner.share_resets(learner.copy())
        self.epsilon = settings.exploration_initial_eps
        self._since_target_update = 0

    def act(self, observations: Tensor, task: int) -> tuple[np.ndarray, Notes]:
        q_values: Any = self.learner.acting_outputs(observations, task)["q"]
        return q_values.epsilon_greedy(self.epsilon, self.rng), {}

    def learn(self, experiences: Sequence[Experience]) -> None:
        self._since_target_update += sum(map(len, experiences))
        if self._since_target_update >= self.settings.target_update_interval:
            self._since_target_update %= self.settings.target_update_interval
            self.target.follow(self.learner, self.settings.tau)
        super().learn(experiences)

    def optimize(self, batches: Sequence[Batch]) -> None:
        self.update([batch.with_columns(targets=self.targets(batch)) for batch in batches])

    def targets(self, batch: Batch) -> Tensor:
        return batch.rewards.addcmul(batch.discounts, self._next_values(batch.next_observations, batch.task))

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        loss = td_loss(outputs["q"].raw, batch.actions, batch.targets).mean()
        self.learner.metrics.record("loss/td", loss)
        return loss

    def _next_values(self, following: Tensor, task: int) -> Tensor:
        values = self.target.infer(following, task).outputs["q"].raw
        chooser = self.learner.infer(following, task).outputs["q"].raw if self.settings.double_q else values
        self.learner.costs.add_passes(len(following), 1 + self.settings.double_q)
        return values.gather(1, chooser.argmax(1, keepdim=True))[:, 0]

    def replay_loss(self, replay: Batch, outputs: Outputs) -> Tensor:
        """The one-step TD loss, which holds whatever policy made the data."""
        best = self._next_values(replay.next_observations, replay.task)
        targets = replay.rewards + self.settings.gamma * best * ~replay.terminated
        return td_loss(outputs["q"].raw, replay.actions, targets)

    def start_segment(self, segment: Segment) -> None:
        super().start_segment(segment)
        # Methods may have changed the network at the boundary.
        self.target.follow(self.learner)

    def follow_schedule(self, progress: Progress) -> None:
        super().follow_schedule(progress)
        self.epsilon = self.settings.epsilon_at(progress)

    def buffer_bytes(self) -> int:
        return super().buffer_bytes() + self.target.nbytes

    def scalars(self) -> dict[str, float]:
        return {"train/epsilon": self.epsilon}
