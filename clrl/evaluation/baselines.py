"""What needs no learning, and whether an agent has beaten it: a random policy, and the agent's untrained self."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from scipy.special import stdtrit
from torch import nn

from clrl.common.seeding import derive_seed, stream
from clrl.common.state import State
from clrl.evaluation.episodes import Estimate
from clrl.learning.learner import Learner
from clrl.nets.global_rngs import seeded_generators

FEWEST_RANDOM_EPISODES = 10
_EPISODES_IN_DOUBT = 30
# A long sequence gives chance many tries.
_CONFIDENCE = 0.999
_LEAST_SHARE_OF_RANGE = 0.05


class Verdict(NamedTuple):
    """On one visit to a task."""

    random: float | None
    untrained: float | None
    baseline: float
    """The zero of retention."""
    learned: bool


def _error(agent: Estimate, other: Estimate) -> float:
    return (agent.error**2 + other.error**2) ** 0.5


def is_clearly_above(agent: Estimate, other: Estimate) -> bool:
    """A one-sided t test, with the degrees of freedom of the smaller sample."""
    freedom = min(agent.count, other.count) - 1
    return freedom > 0 and agent.mean - other.mean > float(stdtrit(freedom, _CONFIDENCE)) * _error(agent, other)


def judge(
    agent: Estimate,
    episodes: int,
    span: float,
    play_agent: Callable[[int], Estimate],
    play_baselines: Callable[[int], tuple[Estimate, Estimate]],
) -> Verdict:
    """`span` is the task's range, or 0. Where a few episodes leave a doubt, all three policies play more."""
    recorded, least, baselines = agent.mean, _LEAST_SHARE_OF_RANGE * span, play_baselines(episodes)
    is_ahead = all(agent.mean - each.mean > max(least, _error(agent, each)) for each in baselines)
    if is_ahead and agent.count < _EPISODES_IN_DOUBT and not all(is_clearly_above(agent, each) for each in baselines):
        agent, baselines = play_agent(_EPISODES_IN_DOUBT), play_baselines(_EPISODES_IN_DOUBT)
    random, untrained = (each.mean for each in baselines)
    baseline = max(random, untrained)
    learned = min(recorded, agent.mean) - baseline > least and all(is_clearly_above(agent, each) for each in baselines)
    return Verdict(random, untrained, baseline, learned)


class UntrainedWeights:
    """Only parameters. Observation statistics and masks stay as they are now, since they are no learned skill."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.values: State | None = None

    def take(self, network: nn.Module) -> None:
        self.values = {name: each.detach().to("cpu", copy=True) for name, each in network.named_parameters()}

    def draw(self, learner: Learner) -> None:
        """Those that the seed gives, for a run that did not start from them."""
        with seeded_generators(derive_seed(self._seed, "agent")):
            self.take(learner.fresh_network(stream(self._seed, "network")))

    def take_over(self, values: State | None, grow: Callable[[State], State]) -> None:
        """Those of the run that this one continues. `grow` adds the new tasks' parts."""
        self.values = values and {name: each.cpu() for name, each in grow(values).items()}

    @contextmanager
    def loaded_into(self, network: nn.Module) -> Iterator[None]:
        assert self.values is not None
        present = {name: each.detach().clone() for name, each in network.named_parameters()}
        try:
            _load(network, self.values)
            yield
        finally:
            _load(network, present)


@torch.no_grad()
def _load(network: nn.Module, values: State) -> None:
    for name, parameter in network.named_parameters():
        parameter.copy_(values[name])
