"""Rebuilding a stored run. This imports what its config names."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from clrl.common.errors import ConfigError, located
from clrl.common.state import State
from clrl.config.defaults import with_defaults
from clrl.config.experiment import MACHINE_KEYS
from clrl.config.overrides import Overrides
from clrl.runs.experiment import Experiment
from clrl.runs.project import in_project, stored_config
from clrl.runs.storage.checkpoints import Checkpoints
from clrl.runs.storage.folder import RunFolder


def own_folder(path: str | Path) -> RunFolder:
    """A run that clrl trained, by a path that holds from any working directory."""
    folder = RunFolder(Path(path).expanduser().absolute())
    folder.check_readable()
    if "sb3" in folder.read_config():
        raise ConfigError(
            f"{folder.path} was trained by stable-baselines3, so only its own saved model can continue it"
        )
    return folder


def restore(path: str | Path, overrides: Overrides = ()) -> tuple[Experiment, State]:
    """A run's experiment with the learner and the methods of its newest checkpoint, and that checkpoint."""
    folder = own_folder(path)
    if (state := Checkpoints(folder.checkpoints).newest()) is None:
        raise ConfigError(f"{folder.path} has no checkpoint yet")
    with in_project(folder):
        config = stored_config(folder, overrides)
        with located(folder.config):
            check_unchanged(state["config"], folder.read_config(), free=("evaluation",))
            experiment = Experiment(config)
            experiment.attach_methods()
    experiment.agent.learners.load_state(state["learners"])
    return experiment, state


def check_unchanged(stored: State, present: State, free: tuple[str, ...] = ()) -> None:
    stored, present = with_defaults(stored), with_defaults(present)
    for key in sorted((stored.keys() | present.keys()) - {*MACHINE_KEYS, *free}):
        if stored.get(key) != present.get(key):
            raise ConfigError(
                f"{key}: was edited after the checkpoint was made. Undo the edit, or start a new run with init_from."
            )


def boundary_weights(folder: RunFolder, boundary: int) -> dict[str, Tensor]:
    path = folder.weights_after(boundary)
    try:
        return safetensors.torch.load_file(path)
    except (OSError, SafetensorError) as error:
        raise ConfigError(f"{path}: cannot be read: {error}") from None


def rewind(experiment: Experiment, folder: RunFolder, boundary: int) -> None:
    """Put back the network that was evaluated after that many visits."""
    experiment.learner.deployed_model().network.load_state_dict(boundary_weights(folder, boundary))
