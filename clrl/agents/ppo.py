"""Proximal policy optimization (Schulman et al. 2017), for discrete and continuous actions."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator
from torch import Tensor

from clrl.agents.on_policy import OnPolicyAgent, RolloutSettings
from clrl.common.settings import NonNegative, Positive, Share
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.data.returns import generalized_advantages, next_values_of, vtrace
from clrl.nets.outputs import Gaussian, Outputs


def _scope(value: object) -> object:
    return {True: "minibatch", False: "none", None: "none"}[value] if isinstance(value, bool | None) else value


class PPOSettings(RolloutSettings):
    gae_lambda: Share = 0.95
    """The λ of the advantages."""
    clip_range: Positive = 0.2
    """How far the probability ratio may leave 1."""
    ent_coef: NonNegative = 0.0
    """The entropy's weight."""
    vf_coef: NonNegative = 0.5
    """The value loss's weight."""
    target_kl: Positive | None = None
    """A rollout's updates stop at the first minibatch whose approximate KL passes 1.5 times this."""
    normalize_advantage: Annotated[Literal["minibatch", "rollout", "none"], BeforeValidator(_scope)] = "minibatch"
    """Or `rollout` or `none`."""
    clip_actions: bool = True
    """Clip continuous actions to the env's bounds."""
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive | None = 0.5


def _approximate_kl(log_ratio: Tensor) -> Tensor:
    """Schulman 2020."""
    return (log_ratio.clamp(max=20).expm1() - log_ratio).mean()


def _standardized(advantages: Tensor) -> Tensor:
    """Along the last axis."""
    if advantages.shape[-1] < 2:
        return advantages
    spread, mean = torch.std_mean(advantages, -1, keepdim=True)
    return (advantages - mean) / (spread + 1e-8)


class PPO(OnPolicyAgent[PPOSettings]):
    settings_type = PPOSettings
    outputs = ("policy", "value")
    compiles = True

    def playable(self, actions: np.ndarray, task: int) -> np.ndarray:
        return super().playable(actions, task) if self.settings.clip_actions else actions

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The clipped surrogate, the value's error and the entropy bonus."""
        settings, policy = self.settings, outputs["policy"]
        ratio = (policy.log_prob(batch.actions) - batch.log_probs).exp()
        # The paper's min(rA, clip(r)A) is min(rA, A + ε|A|), which takes half the operations to differentiate.
        most = batch.advantages.add(batch.advantages.abs(), alpha=settings.clip_range)
        policy_loss = -(ratio * batch.advantages).clamp(max=most).mean()
        value_loss = F.mse_loss(outputs["value"].raw.squeeze(1), batch.returns)
        self.learner.metrics.record("loss/policy", policy_loss)
        self.learner.metrics.record("loss/value", value_loss)
        loss = policy_loss.add(value_loss, alpha=settings.vf_coef)
        return loss.sub(policy.entropy().mean(), alpha=settings.ent_coef) if settings.ent_coef else loss

    def rollout(self, experience: Experience) -> Batch:
        learner, settings, task, played = self.learner, self.settings, experience.task, experience.notes
        batch = learner.batch(experience)
        values = (played.get("value") or learner.infer(batch.observations, task, "value").outputs["value"]).numpy()[
            :, 0
        ]
        next_values = next_values_of(
            experience, values, lambda states: learner.outputs(learner.tensor(states), task)["value"].numpy()[:, 0]
        )
        advantages = generalized_advantages(experience, values, next_values, settings.gamma, settings.gae_lambda)
        learner.metrics.record("train/entropy", played["policy"].entropy().mean())
        if isinstance(played["policy"], Gaussian):
            learner.metrics.record("train/std", played["policy"].log_std.exp().mean())
        return batch.with_columns(
            log_probs=played["policy"].log_prob(batch.actions),
            advantages=learner.tensor(advantages),
            returns=learner.tensor(advantages + values),
        )

    def optimize(self, rollouts: Sequence[Batch]) -> None:
        for batches in self.minibatches(rollouts):
            if self._is_off_target(batches):
                break
            self.update(batches)
        log_ratio = self._log_ratio(batches[0], rows=64)
        self.learner.metrics.record("train/approx_kl", _approximate_kl(log_ratio))
        is_clipped = log_ratio.expm1().abs() > self.settings.clip_range
        self.learner.metrics.record("train/clip_fraction", is_clipped.float().mean())

    def epoch(self, rollout: Batch, size: int) -> Iterator[Batch]:
        rollout, scope = self.shuffled(rollout), self.settings.normalize_advantage
        if scope == "none":
            return rollout.split(size)
        full = len(rollout) // size * size if scope == "minibatch" else 0
        whole = _standardized(rollout.advantages[:full].view(-1, size)).view(-1) if full else rollout.advantages[:0]
        return rollout.with_columns(advantages=torch.cat((whole, _standardized(rollout.advantages[full:])))).split(size)

    def _is_off_target(self, batches: Sequence[Batch]) -> bool:
        if self.settings.target_kl is None:
            return False
        log_ratios = torch.cat([self._log_ratio(batch) for batch in batches])
        return bool(_approximate_kl(log_ratios) > 1.5 * self.settings.target_kl)

    def _log_ratio(self, batch: Batch, rows: int | None = None) -> Tensor:
        policy = self.learner.infer(batch.observations[:rows], batch.task, only="policy").outputs["policy"]
        return policy.log_prob(batch.actions[:rows]) - batch.log_probs[:rows]

    def replay_loss(self, replay: Batch, outputs: Outputs) -> Tensor:
        """V-trace. The clipped surrogate only holds for data from the policy that is being improved."""
        settings, policy, values = self.settings, outputs["policy"], outputs["value"].raw[:, 0]
        log_probs = policy.log_prob(replay.actions)
        log_ratios = log_probs.detach() - policy.like(replay.policy).log_prob(replay.actions)
        following = self.learner.infer(replay.next_observations, replay.task, "value").outputs["value"].raw[:, 0]
        columns = (log_ratios, replay.rewards, values.detach(), following, replay.terminated, replay.ended)
        targets, advantages = vtrace(settings.gamma, *(column.view(-1, replay.length) for column in columns))
        if settings.normalize_advantage != "none":
            # To the size of new advantages. They are not centred, since off-policy a baseline biases the gradient.
            advantages = advantages / (advantages.square().mean().sqrt() + 1e-8)
        value_loss = (values - targets.flatten()).square()
        return -log_probs * advantages.flatten() + settings.vf_coef * value_loss - settings.ent_coef * policy.entropy()
