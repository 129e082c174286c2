"""Starting a new run from weights that were stored before."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from clrl.common.errors import ConfigError, located
from clrl.learning.model import Model
from clrl.nets.network import Network
from clrl.runs.checkpoints import Checkpoints, is_checkpoint, read_checkpoint
from clrl.runs.folder import RunFolder


def load_initial_weights(model: Model, source: Path) -> None:
    """Only the network is taken over: its weights and its observation statistics."""
    with located("init_from"):
        weights = _read(source, model.network)
        _check_shapes(weights, model.network.state_dict())
        model.network.load_state_dict(weights)


def _read(source: Path, network: Network) -> Mapping[str, Tensor]:
    if not source.exists():
        raise ConfigError(f"{source} does not exist")
    if source.is_file():
        try:
            return safetensors.torch.load_file(source)
        except (SafetensorError, OSError) as error:
            raise ConfigError(f"{source} is not a file of weights: {error}") from None
    if is_checkpoint(source):
        return read_checkpoint(source)["learner"]["network"]
    folder = RunFolder(source)
    folder.check_readable()
    if (state := Checkpoints(folder.checkpoints).newest()) is None:
        raise ConfigError(f"{source} has no checkpoint yet")
    return state["learner"]["network"]


def _check_shapes(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> None:
    for name in dict.fromkeys([*wanted, *stored]):
        there, here = (tuple(side[name].shape) if name in side else "absent" for side in (stored, wanted))
        if there != here:
            raise ConfigError(f"the layer {name} is {there} in the stored network and {here} in this one")
