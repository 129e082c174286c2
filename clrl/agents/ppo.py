"""Proximal policy optimization (Schulman et al. 2017), for discrete and continuous actions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator
from torch import Tensor

from clrl.agents.agent import Agent
from clrl.agents.settings import AgentSettings
from clrl.common.settings import Count, NonNegative, Positive, Share
from clrl.data.experience import Experience, Replay
from clrl.data.returns import generalized_advantages, next_values_of, vtrace
from clrl.learning.objective import Objective
from clrl.nets.outputs import Gaussian, Outputs


def _scope(value: object) -> object:
    return {True: "minibatch", False: "none", None: "none"}[value] if isinstance(value, bool | None) else value


class PPOSettings(AgentSettings):
    n_steps: Count = 128
    """Steps of each env in a rollout."""
    n_epochs: Count = 4
    gae_lambda: Share = 0.95
    clip_range: Positive = 0.2
    ent_coef: NonNegative = 0.0
    vf_coef: NonNegative = 0.5
    target_kl: Positive | None = None
    """A rollout's updates stop at the first minibatch whose approximate KL passes 1.5 times this."""
    normalize_advantage: Annotated[Literal["minibatch", "rollout", "none"], BeforeValidator(_scope)] = "minibatch"
    clip_actions: bool = True
    """Clip continuous actions to the env's bounds before they are played."""
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive | None = 0.5


@dataclass(frozen=True)
class Rollout:
    """Transitions with PPO's targets. A minibatch has the same form."""

    task: int
    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


def _approximate_kl(log_ratio: Tensor) -> Tensor:
    """Schulman 2020."""
    return (log_ratio.clamp(max=20).expm1() - log_ratio).mean()


def _standardized(advantages: Tensor) -> Tensor:
    """Along the last axis."""
    if advantages.shape[-1] < 2:
        return advantages
    spread, mean = torch.std_mean(advantages, -1, keepdim=True)
    return (advantages - mean) / (spread + 1e-8)


class PPO(Agent[PPOSettings]):
    settings_type = PPOSettings
    outputs = ("policy", "value")

    def playable(self, actions: np.ndarray, task: int) -> np.ndarray:
        return super().playable(actions, task) if self.settings.clip_actions else actions

    def loss(self, batch: Rollout, outputs: Outputs) -> Tensor:
        """The clipped surrogate, the value's error and the entropy bonus."""
        settings, policy = self.settings, outputs["policy"]
        ratio = (policy.log_prob(batch.actions) - batch.log_probs).exp()
        clipped = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
        policy_loss = -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
        value_loss = F.mse_loss(outputs["value"].raw, batch.returns)
        self.learner.metrics.record("loss/policy", policy_loss)
        self.learner.metrics.record("loss/value", value_loss)
        loss = policy_loss + settings.vf_coef * value_loss
        return loss - settings.ent_coef * policy.entropy().mean() if settings.ent_coef else loss

    def _share(self, rows: int, batch: Rollout, outputs: Outputs) -> Tensor:
        """Of an update on `rows` states, which a joint run takes from several tasks."""
        loss = self.loss(batch, outputs)
        return loss if len(batch.actions) == rows else loss * (len(batch.actions) / rows)

    def learn(self, experiences: Sequence[Experience]) -> None:
        self.optimize([self._rollout(experience) for experience in experiences])

    def _rollout(self, experience: Experience) -> Rollout:
        learner, settings, task, played = self.learner, self.settings, experience.task, experience.notes
        observations, actions = learner.tensor(experience.observations), learner.tensor(experience.actions)
        critic = played["value"] if "value" in played else learner.infer(observations, task, "value").outputs["value"]
        values = critic.numpy()[:, 0]
        next_values = next_values_of(
            experience, values, lambda states: learner.outputs(learner.tensor(states), task)["value"].numpy()[:, 0]
        )
        advantages = generalized_advantages(experience, values, next_values, settings.gamma, settings.gae_lambda)
        learner.metrics.record("train/entropy", played["policy"].entropy().mean())
        if isinstance(played["policy"], Gaussian):
            learner.metrics.record("train/std", played["policy"].log_std.exp().mean())
        log_probs = played["policy"].log_prob(actions)
        targets = learner.tensor(advantages), learner.tensor(advantages + values)
        return Rollout(task, observations, actions, log_probs, *targets)

    def optimize(self, rollouts: Sequence[Rollout]) -> None:
        for batches in self._updates(rollouts):
            if self._is_off_target(batches):
                break
            rows = sum(len(batch.actions) for batch in batches)
            self.learner.update([Objective(b.task, b.observations, partial(self._share, rows, b)) for b in batches])
        log_ratio = self._log_ratio(batches[0], rows=64)
        self.learner.metrics.record("train/approx_kl", _approximate_kl(log_ratio))
        is_clipped = log_ratio.expm1().abs() > self.settings.clip_range
        self.learner.metrics.record("train/clip_fraction", is_clipped.float().mean())

    def _updates(self, rollouts: Sequence[Rollout]) -> Iterator[list[Rollout]]:
        """Each update's minibatches, one for each task."""
        size = max(1, self.settings.batch_size // len(rollouts))
        for _ in range(self.settings.n_epochs):
            epoch = itertools.zip_longest(*(self._minibatches(rollout, size) for rollout in rollouts))
            for parts in epoch:
                yield [batch for batch in parts if batch is not None]

    def _is_off_target(self, batches: Sequence[Rollout]) -> bool:
        if self.settings.target_kl is None:
            return False
        log_ratios = torch.cat([self._log_ratio(batch) for batch in batches])
        return bool(_approximate_kl(log_ratios) > 1.5 * self.settings.target_kl)

    def _log_ratio(self, batch: Rollout, rows: int | None = None) -> Tensor:
        policy = self.learner.infer(batch.observations[:rows], batch.task, only="policy").outputs["policy"]
        return policy.log_prob(batch.actions[:rows]) - batch.log_probs[:rows]

    def _minibatches(self, rollout: Rollout, size: int) -> Iterator[Rollout]:
        order = self.learner.tensor(self.rng.permutation(len(rollout.actions)))
        advantages = rollout.advantages[order]
        if self.settings.normalize_advantage == "rollout":
            advantages = _standardized(advantages)
        elif self.settings.normalize_advantage == "minibatch":
            full = len(order) // size * size
            whole = _standardized(advantages[:full].view(-1, size)).view(-1) if full else advantages[:0]
            advantages = torch.cat((whole, _standardized(advantages[full:])))
        columns = (order, rollout.actions[order], rollout.log_probs[order], advantages, rollout.returns[order, None])
        for rows, *parts in zip(*(column.split(size) for column in columns), strict=True):
            yield Rollout(rollout.task, rollout.observations.index_select(0, rows), *parts)

    def replay_loss(self, replay: Replay, outputs: Outputs) -> Tensor:
        """V-trace. The clipped surrogate only holds for data from the policy that is being improved."""
        settings, policy, values = self.settings, outputs["policy"], outputs["value"].raw[:, 0]
        log_probs = policy.log_prob(replay.actions)
        log_ratios = log_probs.detach() - policy.like(replay.behaviour["policy"]).log_prob(replay.actions)
        following = self.learner.infer(replay.next_observations, replay.task, "value").outputs["value"].raw[:, 0]
        columns = (log_ratios, replay.rewards, values.detach(), following, replay.terminated, replay.ended)
        targets, advantages = vtrace(settings.gamma, *(column.view(-1, replay.length) for column in columns))
        if settings.normalize_advantage != "none":
            # To the size of new advantages. They are not centred, since off-policy a baseline biases the gradient.
            advantages = advantages / (advantages.square().mean().sqrt() + 1e-8)
        value_loss = (values - targets.flatten()).square()
        return -log_probs * advantages.flatten() + settings.vf_coef * value_loss - settings.ent_coef * policy.entropy()
