"""Proximal policy optimization (Schulman et al. 2017), for discrete and continuous actions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from clrl.agents.agent import Agent, Feed, Policy, Progress, share_budget
from clrl.agents.settings import PPOSettings
from clrl.agents.vtrace import vtrace
from clrl.learning.experience import Experience, Replay
from clrl.learning.learner import Objective
from clrl.nets.outputs import Outputs, Randomness


@dataclass(frozen=True)
class Rollout:
    """Transitions with PPO's targets. A minibatch has the same form."""

    task: int
    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


def generalized_advantages(
    experience: Experience, values: np.ndarray, next_values: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """GAE (Schulman et al. 2016). A cut episode bootstraps from its true last observation."""
    advantages = experience.rewards + gamma * next_values * ~experience.terminated - values
    carried = np.float32(gamma * gae_lambda) * ~(experience.ended | experience.terminated)
    for later in reversed(experience.time_steps()[1:]):
        now = slice(later.start - experience.n_envs, later.stop - experience.n_envs)
        advantages[now] += carried[now] * advantages[later]
    return advantages


def _standardized(advantages: Tensor) -> Tensor:
    """Along the last axis."""
    if advantages.shape[-1] < 2:
        return advantages
    spread, mean = torch.std_mean(advantages, -1, keepdim=True)
    return (advantages - mean) / (spread + 1e-8)


class PPO(Agent[PPOSettings]):
    outputs = ("policy", "value")
    _logging: bool
    """The update needs only gradients, so the losses are worked out for each epoch's first minibatch alone."""
    _acted: list[list[Outputs]]
    """The outputs behind each step of the round in play, for each feed."""

    @property
    def steps_per_round(self) -> int:
        return self.settings.n_steps

    def collect(self, feeds: Sequence[Feed], budget: int, progress: Progress) -> list[Experience]:
        shares = share_budget(feeds, self.steps_per_round, budget)
        self._acted = [[] for _ in shares]
        return [
            self._play(feed, steps, partial(self._choose, feed.task, acted))
            for (feed, steps), acted in zip(shares, self._acted, strict=True)
        ]

    def _choose(self, task: int, acted: list[Outputs], observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        acted.append(self.learner.infer(self.learner.tensor(observations), task, only="policy").outputs)
        actions = acted[-1]["policy"].sample(self.rng)
        return actions, self._playable(actions, task)

    def _playable(self, actions: np.ndarray, task: int) -> np.ndarray:
        space = self.learner.blueprint.actions[task]
        if self.settings.clip_actions and isinstance(space, Box):
            return np.clip(actions, space.low, space.high)
        return actions

    def learn(self, experiences: Sequence[Experience]) -> None:
        self.optimize([self._rollout(*pair) for pair in zip(experiences, self._acted, strict=True)])
        self._acted = []

    def _rollout(self, experience: Experience, acted: list[Outputs]) -> Rollout:
        learner, task = self.learner, experience.task
        observations, actions = learner.tensor(experience.observations), learner.tensor(experience.actions)
        played = {name: first.like(torch.cat([o[name].raw for o in acted])) for name, first in acted[0].items()}
        critic = played["value"] if "value" in played else learner.infer(observations, task, "value").outputs["value"]
        values = critic.numpy()[:, 0]
        # A next state's value is already known, except after an episode's end and at the rollout's.
        next_values = np.roll(values, -experience.n_envs)
        unknown = experience.ended & ~experience.terminated
        unknown[-experience.n_envs :] = True
        last = learner.outputs(learner.tensor(experience.next_observations[unknown]), task)
        next_values[unknown] = last["value"].numpy()[:, 0]
        settings = self.settings
        advantages = generalized_advantages(experience, values, next_values, settings.gamma, settings.gae_lambda)
        learner.ledger.record("train/entropy", played["policy"].entropy().mean())
        log_probs = played["policy"].log_prob(actions)
        targets = learner.tensor(advantages), learner.tensor(advantages + values)
        return Rollout(task, observations, actions, log_probs, *targets)

    def optimize(self, rollouts: Sequence[Rollout]) -> None:
        size = max(1, self.settings.batch_size // len(rollouts))
        for _ in range(self.settings.n_epochs):
            self._logging = True
            for parts in itertools.zip_longest(*(self._minibatches(rollout, size) for rollout in rollouts)):
                batches = [batch for batch in parts if batch is not None]
                rows = sum(batch.actions.shape[0] for batch in batches)
                self.learner.update(
                    [Objective(b.task, b.observations, partial(self._gradients, b, rows)) for b in batches]
                )
                self._logging = False
        self._record_drift(batches[0])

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

    def _gradients(self, batch: Rollout, rows: int, outputs: Outputs) -> dict[str, Tensor]:
        """Of −min(rA, clip(r)A) + vf_coef (V − R)² − ent_coef H, averaged over `rows` states."""
        settings, policy, ledger = self.settings, outputs["policy"], self.learner.ledger
        ratio = (policy.log_prob(batch.actions) - batch.log_probs).exp_()
        plain = ratio * batch.advantages
        clipped = ratio.clamp_(1 - settings.clip_range, 1 + settings.clip_range).mul_(batch.advantages)
        error = outputs["value"].raw - batch.returns
        if self._logging:
            ledger.record("loss/policy", torch.minimum(plain, clipped).mean().neg_())
            ledger.record("loss/value", error.square().mean())
        # Where the clipped term is the smaller, the gradient is zero; elsewhere ∂(rA)/∂log p = rA.
        weights = plain.masked_fill_(clipped < plain, 0).mul_(-1 / rows)
        gradient = policy.log_prob_gradient(batch.actions, weights)
        if settings.ent_coef:
            gradient.sub_(policy.entropy_gradient(), alpha=settings.ent_coef / rows)
        return {"policy": gradient, "value": error.mul_(2 * settings.vf_coef / rows)}

    def _record_drift(self, batch: Rollout) -> None:
        policy = self.learner.infer(batch.observations[:64], batch.task, only="policy").outputs["policy"]
        log_ratio = policy.log_prob(batch.actions[:64]) - batch.log_probs[:64]
        change = log_ratio.clamp(max=20).expm1()
        self.learner.ledger.record("train/approx_kl", (change - log_ratio).mean())
        self.learner.ledger.record("train/clip_fraction", (change.abs() > self.settings.clip_range).float().mean())

    def replay_loss(self, replay: Replay, outputs: Outputs) -> Tensor:
        """V-trace. The clipped surrogate only holds for data from the policy that is being improved."""
        settings, policy, values = self.settings, outputs["policy"], outputs["value"].raw[:, 0]
        log_probs = policy.log_prob(replay.actions)
        log_ratios = log_probs.detach() - policy.like(replay.behaviour["policy"]).log_prob(replay.actions)
        following = self.learner.infer(replay.next_observations, replay.task, "value").outputs["value"].raw[:, 0]
        columns = (log_ratios, replay.rewards, values.detach(), following, replay.terminated, replay.ended)
        targets, advantages = vtrace(settings.gamma, *(column.view(-1, replay.length) for column in columns))
        value_loss = (values - targets.flatten()).square()
        return -log_probs * advantages.flatten() + settings.vf_coef * value_loss - settings.ent_coef * policy.entropy()

    def policy(self, task: int, greedy: bool, epsilon: float) -> Policy:
        model = self.learner.deployed_model()

        def act(observations: np.ndarray, rng: Randomness) -> np.ndarray:
            output = model.infer(model.tensor(observations), task, only="policy").outputs["policy"]
            return self._playable(output.mode() if greedy else output.sample(rng), task)

        return act

    def buffer_bytes(self) -> int:
        return 2 * self.settings.n_envs * self.settings.n_steps * self.learner.blueprint.observations.nbytes
