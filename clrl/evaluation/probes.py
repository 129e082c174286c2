"""Correlates of lost plasticity, layer by layer."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from clrl.learning.model import Model
from clrl.nets.activations import response_if_known
from clrl.nets.blueprint import Blueprint
from clrl.nets.network import Network, Units
from clrl.nets.trial import unreadable_layers

TAU = 0.025
_RARELY = 0.01
_CHUNK = 250


def dormant_share(responsive: np.ndarray) -> float:
    """Dohare et al. 2024: units that respond to at most 1% of inputs, given each unit's share."""
    return float((responsive <= _RARELY).mean())


def tau_dormant_share(magnitudes: np.ndarray, tau: float = TAU) -> float:
    """Sokar et al. 2023, given each unit's mean |activation|."""
    return float((magnitudes <= tau * magnitudes.mean()).mean())


def stable_rank(singular_values: np.ndarray) -> int:
    """Dohare et al. 2024: how many of the largest singular values hold 99% of their sum."""
    held = np.sort(singular_values)[::-1].cumsum()
    return int(np.searchsorted(held, 0.99 * held[-1]) + 1) if held[-1] > 0 else 0


def effective_rank(singular_values: np.ndarray) -> float:
    """Roy and Vetterli 2007: the exponential of the singular values' entropy."""
    shares = singular_values[singular_values > 0] / singular_values.sum()
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0


class _Activity:
    """Sums over a layer's activations. For a convolution, each position of each state counts as an input."""

    def __init__(self, units: Units) -> None:
        self.units, self.inputs = units, 0
        self._response = response_if_known(units.activation)
        self.responses, self.magnitudes = np.zeros((2, units.size))
        self.gram = np.zeros((units.size, units.size))

    def add(self, activations: Tensor) -> None:
        hidden = self.units.signal(activations).movedim(1, -1).reshape(-1, self.units.size).float()
        self.inputs += len(hidden)
        if self._response is not None:
            self.responses += self._response.responding(hidden).float().sum(0).cpu().numpy()
        self.magnitudes += hidden.abs().sum(0).cpu().numpy()
        # Singular values are the roots of its eigenvalues, so single precision would hide the small ones.
        precise = hidden.double()
        self.gram += (precise.T @ precise).cpu().numpy()

    def probes(self) -> dict[str, float]:
        singular_values = np.sqrt(np.linalg.eigvalsh(self.gram).clip(0))
        return {
            **({} if self._response is None else {"dormant": dormant_share(self.responses / self.inputs)}),
            "tau_dormant": tau_dormant_share(self.magnitudes),
            "stable_rank": stable_rank(singular_values),
            "effective_rank": effective_rank(singular_values),
            "weight_magnitude": float(self.units.weight.abs().mean()),
        }


@torch.no_grad()
def probe(model: Model, states: np.ndarray, task: int) -> dict[str, float]:
    """Every probe of every hidden layer that `task` uses, by TensorBoard tag."""
    unreadable = unreadable_layers(model.network, model.blueprint, model.units)
    layers = {units.name: _Activity(units) for units in model.units if units.name not in unreadable}
    for chunk in model.tensor(states).tensor_split(math.ceil(len(states) / _CHUNK)):
        for name, activations in model.infer(chunk, task).activations.items():
            if name in layers:
                layers[name].add(activations)
    return {
        f"plasticity/{kind}/{name}": value
        for name, layer in layers.items()
        if layer.inputs
        for kind, value in layer.probes().items()
    }


def probe_gaps(network: Network, blueprint: Blueprint) -> Iterator[str]:
    """A warning for each layer of a user's network that `probe` cannot measure in full."""
    unreadable = unreadable_layers(network, blueprint, network.units())
    for units in network.units():
        if units.name in unreadable:
            yield f"The plasticity probes leave out the layer {units.name}: {unreadable[units.name]}."
        elif response_if_known(units.activation) is None:
            yield (
                f"The layer {units.name} has no dormant share, since clrl does not know the activation "
                f"{units.activation!r}. Name a class of torch.nn, or your own as module:Class."
            )
