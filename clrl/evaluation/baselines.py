"""What needs no learning, and whether an agent has beaten it: a random policy, and the agent's untrained self."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.special import bdtr, stdtrit
from torch import Tensor, nn

from clrl.common.seeding import derive_seed, stream
from clrl.common.state import State
from clrl.evaluation.episodes import estimate
from clrl.learning.flat import flattened
from clrl.learning.learner import Learner
from clrl.learning.model import Model
from clrl.nets.global_rngs import seeded_generators

FEWEST_RANDOM_EPISODES = 10
_EPISODES_IN_DOUBT = 30
# A long sequence gives chance many tries.
_SIGNIFICANCE = 0.001
_LEAST_SHARE_OF_RANGE = 0.05


class Verdict(NamedTuple):
    """On one visit to a task."""

    random: float | None
    untrained: float | None
    baseline: float
    """The zero of retention."""
    learned: bool


def _is_ahead(gains: np.ndarray, least: float = 0.0) -> bool:
    found = estimate(gains)
    return found.mean > max(least, found.error)


def _is_clear(gains: np.ndarray) -> bool:
    """By a t test, or by a sign test where a few large episodes would hide a steady gain from that."""
    found, wins, losses = estimate(gains), (gains > 0).sum(), (gains < 0).sum()
    by_size = found.error > 0 and found.mean > -stdtrit(found.count - 1, _SIGNIFICANCE) * found.error
    return bool(by_size or (_is_ahead(gains) and bdtr(losses, wins + losses, 0.5) < _SIGNIFICANCE))


def judge(
    agent: np.ndarray,
    span: float,
    play_agent: Callable[[int], np.ndarray],
    play_baselines: Callable[[int], tuple[np.ndarray, np.ndarray]],
) -> Verdict:
    """From each trial's outcome. `span` is the task's range, or 0. In a doubtful case all three policies play more."""
    recorded, least, baselines = agent.mean(), _LEAST_SHARE_OF_RANGE * span, play_baselines(len(agent))
    # All policies meet the same trials, so they are compared one by one.
    gains = [agent - each[: len(agent)] for each in baselines]
    is_ahead = all(_is_ahead(each, least) for each in gains)
    if is_ahead and len(agent) < _EPISODES_IN_DOUBT and not all(map(_is_clear, gains)):
        agent, baselines = play_agent(_EPISODES_IN_DOUBT), play_baselines(_EPISODES_IN_DOUBT)
        gains = [agent - each[: len(agent)] for each in baselines]
    random, untrained = (float(each.mean()) for each in baselines)
    baseline = max(random, untrained)
    is_large = bool(min(recorded, agent.mean()) - baseline > least)
    return Verdict(random, untrained, baseline, is_large and all(map(_is_clear, gains)))


class UntrainedWeights:
    """Only parameters. Observation statistics and masks stay as they are now, since they are no learned skill."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.values: State | None = None
        self._flats: WeakKeyDictionary[Model, tuple[State, Tensor]] = WeakKeyDictionary()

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
    def loaded_into(self, model: Model) -> Iterator[None]:
        weights = model.parameters.values
        present = weights.clone()
        try:
            weights.copy_(self._flat(model))
            yield
        finally:
            weights.copy_(present)

    def _flat(self, model: Model) -> Tensor:
        """Kept, since a network with a head for each of a thousand tasks has thousands of parameters."""
        assert self.values is not None
        if model not in self._flats or self._flats[model][0] is not self.values:
            parts = [flattened(self.values[model.names[each][0]]) for each in model.parameters.order]
            self._flats[model] = self.values, torch.cat(parts)
        return self._flats[model][1]
