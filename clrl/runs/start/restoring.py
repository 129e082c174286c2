"""Rebuilding a stored run. This imports what its config names."""

from pathlib import Path

from clrl.common.errors import ConfigError, located
from clrl.common.state import State
from clrl.config.defaults import with_defaults
from clrl.config.experiment import MACHINE_KEYS
from clrl.config.overrides import Overrides
from clrl.runs.experiment import Experiment
from clrl.runs.project import check_sources, in_project, stored_config
from clrl.runs.storage.checkpoints import Checkpoints
from clrl.runs.storage.folder import RunFolder
from clrl.runs.storage.weights import read_weights


def own_folder(path: str | Path) -> RunFolder:
    """A run that clrl trained, by a path that holds from any working directory."""
    folder = RunFolder(Path(path).expanduser().absolute())
    folder.check_readable()
    if "sb3" in folder.read_config():
        raise ConfigError(
            f"{folder.path} was trained by stable-baselines3, so only its own saved model can continue it"
        )
    return folder


def last_checkpoint(folder: RunFolder) -> State:
    """An older one may stand in for a damaged one, unless it would then pass for the end of a finished run."""
    if (state := Checkpoints(folder.checkpoints).newest()) is None:
        raise ConfigError(f"{folder.path} has no checkpoint yet")
    results, position = folder.read_results(), state["position"]
    if results["status"] == "complete" and (position["due"] or position["step"] != results["steps"]):
        raise ConfigError(
            f"the last checkpoint of {folder.path} is damaged or missing. To write it again from step "
            f"{position['step']:,}, delete {folder.results} and resume the run."
        )
    return state


def restore(path: str | Path, overrides: Overrides = ()) -> tuple[Experiment, State]:
    """A run's experiment with the learner and the methods of its newest checkpoint, and that checkpoint."""
    folder = own_folder(path)
    state = last_checkpoint(folder)
    with in_project(folder):
        config = stored_config(folder, overrides)
        check_sources(folder, tasks_only=True)
        with located(folder.config):
            check_unchanged(state["config"], folder.read_config(), free=("evaluation",))
            experiment = Experiment(config)
            experiment.attach_methods()
    experiment.load_state_dict(state, for_training=False)
    return experiment, state


def check_unchanged(stored: State, present: State, free: tuple[str, ...] = ()) -> None:
    stored, present = with_defaults(stored), with_defaults(present)
    for key in sorted((stored.keys() | present.keys()) - {*MACHINE_KEYS, *free}):
        if stored.get(key) != present.get(key):
            raise ConfigError(
                f"{key}: was edited after the checkpoint was made. Undo the edit, or start a new run with init_from."
            )


def rewind(experiment: Experiment, folder: RunFolder, boundary: int) -> None:
    """Put back the network that was evaluated after that many visits."""
    experiment.learner.deployed_model().network.load_state_dict(read_weights(folder.weights_after(boundary)))
