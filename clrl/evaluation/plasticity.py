"""Loss of plasticity: the network against its untrained self, on the same states."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from torch import nn

from clrl.evaluation.baselines import UntrainedWeights
from clrl.evaluation.probes import probe
from clrl.learning.model import Model
from clrl.nets.network import Network

FIT, DORMANT = "plasticity_loss/fit", "plasticity_loss/dormant/"
_WORN = 0.5


def share_lost(untrained: float, now: float) -> float:
    """Of something good, from -1 to 1. A gain is negative, and is a share of the present amount."""
    return (untrained - now) / max(untrained, now) if untrained != now else 0.0


def _loss(kind: str, untrained: float, now: float) -> float:
    if kind.endswith("dormant"):
        return share_lost(1 - untrained, 1 - now)
    return share_lost(now, untrained) if kind == "weight_magnitude" else share_lost(untrained, now)


def measure(
    model: Model, untrained: UntrainedWeights, states: np.ndarray, task: int, rng: np.random.Generator | None
) -> dict[str, float]:
    """The raw probes and the losses, by TensorBoard tag. `rng` draws the fit's targets, and None leaves that out."""
    with _batch_statistics(model.network):
        now = probe(model, states, task)
        with untrained.loaded_into(model.network):
            first = probe(model, states, task)
    losses = {}
    for tag in (tag for tag in now if tag in first):
        _, kind, layer = tag.split("/", 2)
        # With a network for each task, the curve follows the one in training.
        name = re.sub(r"^(task\d+\.)?(trunk\.)?", "", layer)
        losses[f"plasticity_loss/{kind}/{name}"] = _loss(kind, first[tag], now[tag])
    return now | losses


def worn_layer(figures: Mapping[str, float], network: Network) -> str | None:
    return None


@contextmanager
def _batch_statistics(network: nn.Module) -> Iterator[None]:
    """A BatchNorm's running statistics suit only the trained weights, so both networks use those of the states."""
    layers = [each for each in network.modules() if getattr(each, "track_running_stats", False)]
    try:
        for layer in layers:
            layer.train().track_running_stats = False  # type: ignore[assignment]
        yield
    finally:
        for layer in layers:
            layer.eval().track_running_stats = True  # type: ignore[assignment]
