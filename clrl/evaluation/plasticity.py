"""Loss of plasticity: the network against its untrained self, on the same states."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from clrl.common.seeding import draw_seed
from clrl.evaluation.baselines import UntrainedWeights
from clrl.evaluation.probes import probe
from clrl.learning.flat import FlatParameters
from clrl.learning.model import Model
from clrl.nets.global_rngs import seeded_generators
from clrl.nets.network import Network, Prediction, top_layers

FIT, DORMANT = "plasticity_loss/fit", "plasticity_loss/dormant/"
_FIT_STATES, _FIT_TARGETS, _FIT_STEPS = 64, 8, 10
# A ratio of two smaller gains would be noise.
_LEAST_PROGRESS = 0.001
_WORN_FIT, _WORN_LAYER = 0.5, 0.75


def share_lost(untrained: float, now: float, least: float = 0.0) -> float:
    """Of something good, from -1 to 1. A gain is negative, and is a share of the present amount."""
    return (untrained - now) / max(untrained, now, least) if untrained != now else 0.0


def _loss(kind: str, untrained: float, now: float) -> float:
    if kind.endswith("dormant"):
        return share_lost(1 - untrained, 1 - now)
    return share_lost(now, untrained) if kind == "weight_magnitude" else share_lost(untrained, now)


def measure(
    model: Model, untrained: UntrainedWeights, states: np.ndarray, task: int, rng: np.random.Generator | None
) -> dict[str, float]:
    """The raw probes and the losses, by TensorBoard tag. `rng` draws the fit's targets, and None leaves that out."""
    with _batch_statistics(model) if len(states) > 1 else nullcontext():
        now = probe(model, states, task)
        with untrained.loaded_into(model):
            first = probe(model, states, task)
        losses = {} if rng is None or not now else {FIT: _fit_loss(model, untrained, states, task, rng)}
    for tag in (tag for tag in now if tag in first):
        _, kind, layer = tag.split("/", 2)
        # With a network for each task, the curve follows the one in training.
        name = re.sub(r"^(task\d+\.)?(trunk\.)?", "", layer)
        losses[f"plasticity_loss/{kind}/{name}"] = _loss(kind, first[tag], now[tag])
    return now | losses


def _fit_loss(
    model: Model, untrained: UntrainedWeights, states: np.ndarray, task: int, rng: np.random.Generator
) -> float:
    """The targets are noise, since a worn network fits smooth ones about as well as a new one."""
    inputs = model.tensor(states[rng.permutation(len(states))[:_FIT_STATES]])
    targets = model.tensor(rng.standard_normal((len(inputs), _FIT_TARGETS), np.float32))
    progress, seed = [], draw_seed(rng)
    with untrained.loaded_into(model):
        layers = _centred(model.infer(inputs, task), top_layers(model.units))
        spreads = {name: _spread(each) + 1e-12 for name, each in layers}
    for weights in (untrained.loaded_into(model), nullcontext()):
        with weights, seeded_generators(seed):
            progress.append(fit_progress(model, inputs, targets, task, spreads))
    return share_lost(progress[0], progress[1], _LEAST_PROGRESS)


def _centred(prediction: Prediction, layers: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
    for name in (name for name in layers if name in prediction.activations):
        features = prediction.activations[name].flatten(1).float()
        yield name, features - features.mean(0)


def _spread(centred: Tensor) -> Tensor:
    return centred.detach().norm() / centred.numel() ** 0.5


@torch.enable_grad()
def fit_progress(model: Model, inputs: Tensor, targets: Tensor, task: int, spreads: Mapping[str, Tensor]) -> float:
    """Trains a copy of the task's weights, and returns the share of the targets' variance that it came to explain.

    A new head at zero reads each top layer, so neither the agent's kind nor the size of its own heads counts. It
    reads in units of the untrained layer's spread, or of the layer's own where that has grown.
    """
    layers = _centred(model.infer(inputs, task), spreads)
    heads = {name: targets.new_zeros(each.shape[1], targets.shape[1], requires_grad=True) for name, each in layers}
    weights = {each: each.detach().clone().requires_grad_() for each in model.network.trainable(task)}
    flat, targets = FlatParameters([*weights.values(), *heads.values()]), targets - targets.mean(0)
    # One rate for networks of all widths would be too slow for some, and kill the units of others.
    rate = 1 / max(100, *(units.weight[0].numel() for units in model.units), *map(len, heads.values()))
    mean, square, errors = torch.zeros_like(flat.values), torch.zeros_like(flat.values), []
    for step in range(1, _FIT_STEPS + 1) if heads and len(inputs) > 1 else ():
        layers = _centred(model.predict_with(weights, inputs, task), heads)
        guesses = torch.stack([each @ heads[name] / _spread(each).maximum(spreads[name]) for name, each in layers])
        error = (guesses - targets).square().mean()
        errors.append(error.detach())
        flat.gradient.zero_()
        error.backward()
        # Adam. torch's own takes longer to import and to step than the whole fit may.
        mean.lerp_(flat.gradient, 0.1)
        square.lerp_(flat.gradient.square(), 1 / step)
        flat.values.addcdiv_(mean, square.sqrt().add_(1e-8), value=-rate / (1 - 0.9**step))
    return float(1 - torch.stack(errors).nan_to_num(torch.inf).min() / errors[0]) if errors else 0.0


def worn_layer(figures: Mapping[str, float], network: Network) -> str | None:
    """Dormant units alone are no fault, as a healthy critic has many. The fit must have suffered too."""
    dormant = {tag.removeprefix(DORMANT): loss for tag, loss in figures.items() if tag.startswith(DORMANT)}
    is_worn = figures.get(FIT, 0) > _WORN_FIT and max(dormant.values(), default=0) > _WORN_LAYER
    return max(dormant, key=dormant.__getitem__) if is_worn and not network.gates_units else None


@contextmanager
def _batch_statistics(model: Model) -> Iterator[None]:
    """A BatchNorm's running statistics suit only the trained weights, so both networks use those of the states."""
    modules = model.network.modules() if model.has_modes else ()
    layers = [each for each in modules if getattr(each, "track_running_stats", False)]
    try:
        for layer in layers:
            layer.train().track_running_stats = False  # type: ignore[assignment]
        yield
    finally:
        for layer in layers:
            layer.eval().track_running_stats = True  # type: ignore[assignment]
