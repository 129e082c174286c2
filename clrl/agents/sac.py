"""Soft actor-critic (Haarnoja et al. 2018), in stable-baselines3's order of updates.

The actor is the learner that methods attach to. Actions are learned and stored before they are squashed, so a method
meets an ordinary Gaussian policy.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from clrl.agents.agent import Notes
from clrl.agents.off_policy import OffPolicyAgent, ReplaySettings
from clrl.common.errors import ConfigError
from clrl.common.settings import Count, NonNegative, Positive, Real, Whole
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.envs.spaces.formats import ObservationFormat, action_size
from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.learner import Learner
from clrl.learning.objective import Objective
from clrl.nets.blueprint import Init
from clrl.nets.outputs import Outputs
from clrl.nets.standard import StandardNetwork
from clrl.tasks.sequence import Segment

_CRITICS = ("q1", "q2")
_EDGE = 1e-6


class SACSettings(ReplaySettings):
    net_arch: Annotated[list[Count], Field(max_length=64)] | None = [256, 256]
    init: Init = "torch"
    buffer_size: Count = 1_000_000
    learning_starts: Whole = 100
    tau: Annotated[Positive, Field(le=1)] = 0.005
    """How far the target critics move at each update."""
    ent_coef: Literal["auto"] | NonNegative = "auto"
    """The entropy's weight. `auto` learns one for each task, starting from 1."""
    target_entropy: Literal["auto"] | Real = "auto"
    """`auto` is minus the number of action dimensions."""


def _twin_critics(actor: Learner, settings: SACSettings, action_width: int, rng: np.random.Generator) -> Learner:
    """Two MLPs in one network, which reads an observation and an action side by side."""
    layout = actor.blueprint.observations
    if len(layout.shape) != 1:
        raise ConfigError(f"agent: SAC's critics read vectors, not observations of shape {layout.shape}. Use PPO.")
    blueprint = replace(
        actor.blueprint,
        settings=settings.model_copy(update={"network": None, "encoder": "mlp"}),
        observations=ObservationFormat((layout.shape[0] + action_width,)),
        outputs=_CRITICS,
        heads=dict.fromkeys(_CRITICS, "value"),
        towers={name: (name,) for name in _CRITICS},
    )
    build = partial(StandardNetwork, blueprint)
    return Learner(build(rng), blueprint, settings, actor.device, build)


def _lower(values: Outputs) -> Tensor:
    return torch.minimum(*(values[name].raw[:, 0] for name in _CRITICS))


def _squashed(policy: Any, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions in (−1, 1) that gradients pass through, and their log probabilities."""
    drawn = policy.mean + policy.log_std.exp() * noise
    actions = drawn.tanh()
    return actions, policy.log_prob(drawn) - (1 - actions.square() + _EDGE).log().sum(1)


class SAC(OffPolicyAgent[SACSettings]):
    settings_type = SACSettings
    outputs = {"policy": "squashed_policy"}
    kept = ("target", "log_ent_coefs", "_entropy_optimizer", "_sources")
    caches = ("_excess_entropies",)
    compiles = True

    def __init__(self, settings: SACSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.critic = _twin_critics(learner, settings, self.action_width, rng)
        self.critic.name = "critic"
        self.learners.append(self.critic)
        self.target = self.critic.share_resets(self.critic.copy())
        self.log_ent_coefs = [torch.zeros((), device=learner.device) for _ in learner.blueprint.actions]
        self._excess_entropies = [torch.zeros_like(each) for each in self.log_ent_coefs]
        self._entropy_optimizer = torch.optim.Adam(self.log_ent_coefs, fused=True)
        self._sources: list[int] = []

    def act(self, observations: Tensor, task: int) -> tuple[np.ndarray, Notes]:
        if self.has_started(self._sources):
            return super().act(observations, task)[0], {}
        shape = (len(observations), action_size(self.learner.blueprint.actions[task]))
        return np.arctanh(self.rng.uniform(_EDGE - 1, 1 - _EDGE, shape)), {}

    def playable(self, actions: np.ndarray, task: int) -> np.ndarray:
        space: Any = self.learner.blueprint.actions[task]
        return super().playable(space.low + (np.tanh(actions) + 1) / 2 * (space.high - space.low), task)

    def learn(self, experiences: Sequence[Experience]) -> None:
        super().learn(experiences)
        for each in experiences if self.settings.normalize_observations else ():
            inputs = self._inputs(torch.from_numpy(each.observations), torch.from_numpy(each.actions).tanh())
            self.critic.network.track(inputs.numpy(), each.task)

    def optimize(self, batches: Sequence[Batch]) -> None:
        rows = sum(len(batch.actions) for batch in batches)
        self.critic.update([self._critic_objective(batch, rows) for batch in batches])
        self.learner.update([self._actor_objective(batch, rows) for batch in batches])
        if self.settings.ent_coef == "auto":
            self._entropy_optimizer.param_groups[0]["lr"] = self.learner.optimizer.learning_rate
            self._entropy_optimizer.step()
            self._entropy_optimizer.zero_grad()
        self.target.follow(self.critic, self.settings.tau)
        # The target's pass and the actor's pass through the critics, and the actor's on the next states.
        self.critic.costs.add_passes(rows, 1 + TRAINING_PASSES)
        self.learner.costs.add_passes(rows)

    def _critic_objective(self, batch: Batch, rows: int) -> Objective:
        task, following = batch.task, batch.next_observations
        next_actions, log_probs = _squashed(self.learner.infer(following, task).outputs["policy"], self._noise(batch))
        soft_values = _lower(self.target.infer(self._inputs(following, next_actions), task).outputs)
        soft_values -= self._ent_coef(task) * log_probs
        targets = (batch.rewards + batch.discounts * soft_values)[:, None]

        def loss(values: Outputs) -> Tensor:
            error = 0.5 * (torch.cat([values[name].raw for name in _CRITICS], 1) - targets).square().sum(1)
            self.learner.metrics.record("loss/td", error.detach().mean())
            return error.sum() / rows

        pairs = self._inputs(batch.observations, batch.actions.tanh())
        return Objective(task, pairs, loss, inputs=(pairs, targets))

    def _actor_objective(self, batch: Batch, rows: int) -> Objective:
        task, observations, noise = batch.task, batch.observations, self._noise(batch)
        self.log_ent_coefs[task].grad = excess_entropy = self._excess_entropies[task]

        def loss(outputs: Outputs) -> Tensor:
            actions, log_probs = _squashed(outputs["policy"], noise)
            values = _lower(self.critic.through(self._inputs(observations, actions), task).outputs)
            regret = self._ent_coef(task) * log_probs - values
            self.learner.metrics.record("loss/policy", regret.detach().mean())
            excess_entropy.copy_(self._above_target(task, -log_probs.detach().mean(), actions.shape[1]))
            return regret.sum() / rows

        return Objective(task, observations, loss, inputs=(observations, noise))

    def _above_target(self, task: int, entropy: Tensor, dimensions: int) -> Tensor:
        """The gradient of the entropy's weight, which so falls while the entropy is above its target."""
        target = -dimensions if self.settings.target_entropy == "auto" else self.settings.target_entropy
        self.learner.metrics.record("train/entropy", entropy)
        self.learner.metrics.record("train/ent_coef", self._ent_coef(task))
        return entropy - target

    def _ent_coef(self, task: int) -> Tensor:
        learned = self.log_ent_coefs[task].exp()
        return learned if self.settings.ent_coef == "auto" else torch.full_like(learned, self.settings.ent_coef)

    def _noise(self, batch: Batch) -> Tensor:
        shape = (len(batch), action_size(self.learner.blueprint.actions[batch.task]))
        return self.learner.tensor(self.rng.standard_normal(shape, np.float32))

    def _inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        padding = actions.new_zeros(len(actions), self.action_width - actions.shape[1])
        return torch.cat((observations, actions, padding), 1)

    def start_segment(self, segment: Segment) -> None:
        super().start_segment(segment)
        self._sources = [task.index for task in segment.tasks]
        self.target.follow(self.critic)
        if self.settings.resets_optimizer:
            self._entropy_optimizer.state.clear()
