"""A trial of a user's network before training, so that a fault is named rather than met hours in."""

from collections.abc import Iterable

import torch
from gymnasium.spaces import Box, MultiDiscrete
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.envs.spaces.formats import action_size
from clrl.nets.activations import response_of
from clrl.nets.blueprint import Blueprint
from clrl.nets.network import Network, Prediction, Units, as_in_training
from clrl.nets.outputs import BoundedGaussian, Gaussian, MultiCategorical
from clrl.nets.standard import output_type

_ROWS = 3


def _predict(network: Network, blueprint: Blueprint, task: int) -> Prediction:
    layout = blueprint.observations
    states = layout.peak * torch.rand(_ROWS, *layout.shape, generator=torch.Generator().manual_seed(0))
    device = next(network.parameters()).device
    with torch.no_grad():
        return network(states.to(device, getattr(torch, layout.dtype)), task)


def try_network(network: Network, blueprint: Blueprint) -> None:
    """It also brings lazy layers to their size."""
    layout = blueprint.observations
    if next(network.parameters(), None) is None:
        raise ConfigError("has no parameters. Keep its layers as attributes or in an nn.ModuleList, not a plain list.")
    for task in range(blueprint.n_tasks):
        try:
            with as_in_training(network.eval()):
                prediction = _predict(network, blueprint, task)
        except Exception as error:
            raise ConfigError(
                f"forward failed for task {task} on {_ROWS} observations of shape {layout.shape} and type "
                f"{layout.dtype}: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(prediction, Prediction):
            raise ConfigError(f"forward must return a clrl.Prediction, not a {type(prediction).__name__}")
        _check_outputs(prediction, blueprint, task)


def _check_outputs(prediction: Prediction, blueprint: Blueprint, task: int) -> None:
    actions = blueprint.actions[task]
    for name, kind in blueprint.kinds().items():
        wanted = output_type(kind, actions)
        wanted = Gaussian if wanted is BoundedGaussian else wanted
        width = 1 if kind == "value" else action_size(actions) * (2 if isinstance(actions, Box) else 1)
        output = prediction.outputs.get(name)
        if not isinstance(output, wanted) or output.raw.shape != (_ROWS, width):
            raw = getattr(output, "raw", output)
            found = f"a {type(output).__name__} of shape {tuple(raw.shape)}" if isinstance(raw, Tensor) else "missing"
            raise ConfigError(
                f"for {_ROWS} observations of task {task}, outputs[{name!r}] must be a clrl.{wanted.__name__} of "
                f"shape {(_ROWS, width)}, and it is {found}"
            )
        sizes = actions.nvec.tolist() if isinstance(actions, MultiDiscrete) else [width]
        if isinstance(output, MultiCategorical) and output.sizes != sizes:
            raise ConfigError(f"for task {task}, outputs[{name!r}] must have the sizes {sizes}, not {output.sizes}")


def unreadable_layers(network: Network, blueprint: Blueprint, layers: Iterable[Units]) -> dict[str, str]:
    """Why a hidden layer's activations cannot be told apart by unit, for each such layer."""
    activations = _predict(network, blueprint, 0).activations
    reasons = {units.name: _fault(units, activations.get(units.name)) for units in layers}
    return {name: reason for name, reason in reasons.items() if reason}


def _fault(units: Units, activations: Tensor | None) -> str | None:
    if activations is None or activations.shape[1:2] == (units.size,):
        return None
    is_crelu = units.activation == "crelu" and activations.shape[1:2] == (response_of("crelu").width * units.size,)
    if is_crelu and not (activations[:, 0::2] * activations[:, 1::2]).any():
        return None
    return (
        f"it has {units.size} units, and activations of shape {tuple(activations.shape[1:])}. Give one for each unit "
        "on the second axis, or declare the activation as 'crelu' and put each unit's two outputs side by side"
    )
