"""Starting a new run from weights that were stored before."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from clrl.common.errors import ConfigError, located
from clrl.envs.sequence import Sequence
from clrl.learning.model import Model
from clrl.nets.sb3_import import import_zip
from clrl.runs.storage.checkpoints import Checkpoints, is_checkpoint, read_checkpoint
from clrl.runs.storage.folder import RunFolder


def load_initial_weights(model: Model, source: Path, sequence: Sequence | None = None) -> None:
    """Only the network is taken over: its weights and its observation statistics."""
    with located("init_from"):
        is_zip = source.is_file() and (source.suffix.lower() == ".zip" or zipfile.is_zipfile(source))
        weights = _read_zip(source, model, sequence) if is_zip else _read(source)
        _check_shapes(weights, model.network.state_dict())
        model.network.load_state_dict(weights)


def _read_zip(source: Path, model: Model, sequence: Sequence | None) -> Mapping[str, Tensor]:
    """A stable-baselines3 model knows one task, which is taken to be the first that the sequence lists and trains."""
    if sequence is None:
        return import_zip(source, model.network)
    task = next(task for task in sequence.tasks if not task.config.eval_only)
    own_shape = task.trial.reading.format.shape
    with located(f"read as a model of {task.name!r}"):
        return import_zip(source, model.network, 0 if model.blueprint.identity == "none" else task.identity, own_shape)


def _read(source: Path) -> Mapping[str, Tensor]:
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
    if "sb3" in folder.read_config():
        raise ConfigError(f"{source} was trained by stable-baselines3, so it holds no weights. Name the model's zip.")
    if (state := Checkpoints(folder.checkpoints).newest()) is None:
        raise ConfigError(f"{source} has no checkpoint yet")
    return state["learner"]["network"]


def _check_shapes(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> None:
    for name in dict.fromkeys([*wanted, *stored]):
        there, here = (tuple(side[name].shape) if name in side else "absent" for side in (stored, wanted))
        if there != here:
            raise ConfigError(f"the layer {name} is {there} in the stored network and {here} in this one")
