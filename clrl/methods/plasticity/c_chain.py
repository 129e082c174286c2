"""C-CHAIN (Tang et al. 2025): reduce churn, the change that an update makes to the outputs outside its own batch."""

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from clrl.common.errors import RunError
from clrl.common.settings import Count, NonNegative, Positive, Settings
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.learning.learner import Learner
from clrl.learning.method import Method, Visit
from clrl.nets.outputs import Output

_AVERAGING_RATE = 1e-3
_WARM_UP_ROUNDS = 10
_ACTING_LOSSES = ("loss/policy", "loss/td", "loss/agent")
# A squashed policy's loss is as large as the Q-values that it climbs.
_USUAL_STRENGTHS = {"q": 0.01, "policy": 0.05, "squashed_policy": 5e-4}


class CChainSettings(Settings):
    strength: NonNegative | None = None
    """The penalty's size as a share of the agent's absolute loss: by default 0.01 for Q-values, 0.05 for a policy, and
    5e-4 under SAC, whose actor's loss is as large as the Q-values."""
    cross_entropy_scale: Positive | None = 10_000.0
    """Without `strength`, PPO on discrete actions takes the authors' weight: max(this · |policy loss| / cross-entropy,
    1), or 1 in a visit's first ten rounds."""
    states: Count = 2048
    """The latest states, from which the batch is drawn."""


def churn(now: Output, before: Output) -> Tensor:
    return now.squared_error(before.raw) if now.holds_values else now.divergence(before)


class CChain(Method[CChainSettings]):
    settings_type = CChainSettings
    needs = frozenset({"agent_loss"})
    traits = frozenset({"online"})
    neutral = {"strength": 0}
    kept = ("_recent", "_previous", "_sizes", "_rounds")

    def __init__(self, settings: CChainSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._acting = learner.blueprint.outputs[0]
        usual = _USUAL_STRENGTHS[learner.blueprint.kinds()[self._acting]]
        self._strength = usual if settings.strength is None else settings.strength
        self._recent = Store(settings.states, rng)
        self._previous = learner.share_resets(learner.copy())
        self._sizes = torch.zeros(2, device=learner.device)
        """Running means of the agent's absolute loss, and of the churn or the cross-entropy."""
        self._rounds = 0

    def _uses_cross_entropy(self, tasks: list[int]) -> bool:
        settings, actions = self.settings, self.learner.blueprint.actions
        is_chosen = settings.strength is None and settings.cross_entropy_scale is not None
        return is_chosen and self._acting != "q" and not any(isinstance(actions[task], Box) for task in tasks)

    def observe(self, experience: Experience) -> None:
        states = experience.observations[-self.settings.states :]
        self._recent.write(self._recent.oldest_slots(len(states)), experience.task, {"states": states})

    def task_end(self, visit: Visit) -> None:
        self._recent.drop(self._recent.used_slots())
        if self._uses_cross_entropy([visit.task]):
            self._sizes.zero_()
            self._rounds = 0

    def round_end(self) -> None:
        self._rounds += 1

    def loss(self) -> Tensor | None:
        learner, tasks = self.learner, sorted(self.learner.batch_tasks.intersection(self._recent.tasks()))
        if not (self._strength and tasks and learner.updates):
            return None
        # Only the statistics: that a normaliser has moved is no churn.
        self._previous.follow(learner, rate=0)
        pairs = [self._outputs(task, max(1, learner.batch_rows // len(tasks))) for task in tasks]
        self._previous.follow(learner)
        mean = torch.cat([churn(now, before) for now, before in pairs]).mean()
        # The authors' rule is for the small loss of a policy gradient. A classifier's would make it stall.
        if not (self._uses_cross_entropy(tasks) and "loss/policy" in learner.metrics.latest):
            return self._strength * self._ratio(mean, 1e-10) * mean
        # The cross-entropy is the KL plus the old policy's entropy, so the two have one gradient.
        ratio = self._ratio(mean + torch.cat([before.entropy() for _, before in pairs]).mean(), 1e-8)
        scale = self.settings.cross_entropy_scale if self._rounds >= _WARM_UP_ROUNDS else None
        return (ratio * (scale or 0)).clamp(min=1) * mean

    def _ratio(self, size: Tensor, floor: float) -> Tensor:
        """Of the agent's loss to this size, over the latest updates."""
        self._sizes.lerp_(torch.stack((self._agent_loss().abs(), size.detach().clamp(min=0))), _AVERAGING_RATE)
        return self._sizes[0] / (self._sizes[1] + floor)

    def _outputs(self, task: int, count: int) -> tuple[Output, Output]:
        """Now and one update earlier, on a batch of recent states."""
        learner, slots = self.learner, self.rng.choice(self._recent.slots_of(task), count)
        states = learner.tensor(self._recent.read(slots, task)["states"])
        learner.costs.add_passes(count)
        before = self._previous.infer(states, task, self._acting).outputs[self._acting]
        return learner.predict(states, task).outputs[self._acting], before

    def _agent_loss(self) -> Tensor:
        for tag in _ACTING_LOSSES:
            if tag in self.learner.metrics.latest:
                return self.learner.metrics.latest[tag]
        raise RunError("c_chain follows the size of the agent's loss, so the agent must learn through `minimize`")

    def stored_bytes(self) -> int:
        return self._recent.nbytes + self._previous.nbytes

    def peak_bytes(self) -> int:
        return self.learner.nbytes + self.settings.states * self.learner.blueprint.observations.nbytes
