"""Starting a new run from weights that were stored before."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from clrl.common.errors import ConfigError, located
from clrl.learning.model import Model
from clrl.nets.sb3_import import import_zip
from clrl.runs.storage.checkpoints import Checkpoints, is_checkpoint, read_checkpoint
from clrl.runs.storage.folder import RunFolder
from clrl.tasks.sequence import Sequence

_NUMBERED_BY_TASK = "task_biases|task_gains|embeddings|columns"
_ROW_FOR_EACH_TASK = re.compile(r"^normalizer\.|^sharpness$|\.gates$")


def load_initial_weights(
    model: Model, source: Path, sequence: Sequence | None = None, infers_tasks: bool = False
) -> list[str]:
    """Only the network is taken over: its weights and its observation statistics. Returns what to warn of.

    Inferred tasks have no names yet, so they take the stored ones' parts in order.
    """
    with located("init_from"):
        is_zip = source.is_file() and (source.suffix.lower() == ".zip" or zipfile.is_zipfile(source))
        weights = _read_zip(source, model, sequence) if is_zip else _read(source)
        run = None if is_zip else _run_of(source)
        if run is not None and sequence is not None and model.blueprint.identity != "none" and not infers_tasks:
            weights = _by_name(weights, _stored_names(run), model, sequence)
        _check_shapes(weights, model.network.state_dict())
        model.network.load_state_dict(weights)
    if not (methods := [] if run is None else list(run.read_config().get("methods") or ())):
        return []
    return [
        f"init_from takes the weights alone: what {', '.join(methods)} remembered of the earlier tasks is dropped, and "
        "so is the optimizer's state. continue_from keeps both."
    ]


def _run_of(source: Path) -> RunFolder | None:
    """The run that `source` is, or whose checkpoint or file of weights it is."""
    return next((run for run in map(RunFolder, (source, source.parent.parent)) if run.holds_run()), None)


def _stored_names(run: RunFolder) -> list[str]:
    """The name behind each of its task numbers. An inferred task has that of the true task which it stood for."""
    results = run.read_results()
    names = results.get("tasks", [])
    if not (inference := run.read_config().get("task_inference")):
        return names
    found = dict(enumerate((results.get("inference") or {}).get("true_task_of", [])))
    return ["" if found.get(task) is None else names[found[task]] for task in range(inference["max_tasks"])]


def _by_name(stored: Mapping[str, Tensor], names: list[str], model: Model, sequence: Sequence) -> Mapping[str, Tensor]:
    """Give each task what belonged to the stored task of its name."""
    origins = _origins(names, [task.name for task in sequence.tasks])
    if origins is None or origins == list(range(len(names))):
        return stored
    network = model.network
    if model.blueprint.settings.network is not None or hasattr(network, "ranks"):
        raise ConfigError(
            f"this network's parts cannot be matched to tasks by name, so list the tasks as the stored run does: "
            f"{', '.join(names):.1000}. continue_from can add to them."
        )
    numbered = _NUMBERED_BY_TASK if model.blueprint.identity == "input" else rf"{_NUMBERED_BY_TASK}|heads\.\w+"
    pattern = re.compile(rf"\b((?:{numbered})\.)(\d+)")
    weights = {key: values for key, values in stored.items() if not pattern.search(key)}
    for key, fresh in network.state_dict().items():
        if match := pattern.search(key):
            origin = origins[int(match[2])]
            if (values := fresh if origin is None else stored.get(pattern.sub(rf"\g<1>{origin}", key, 1))) is not None:
                weights[key] = values
        elif _ROW_FOR_EACH_TASK.search(key) and len(fresh) == len(origins) and len(stored.get(key, ())) == len(names):
            rows = [fresh[task].cpu() if origin is None else stored[key][origin] for task, origin in enumerate(origins)]
            weights[key] = torch.stack(rows) if stored[key].shape[1:] == fresh.shape[1:] else stored[key]
    return weights


def _origins(stored: list[str], wanted: list[str]) -> list[int | None] | None:
    """The stored task that each wanted one starts from, or None if no name agrees.

    A task with a new name takes its position's, unless that belongs to another task by name.
    """
    if not set(stored) & set(wanted):
        return None
    free = [place for place, name in enumerate(stored) if name not in wanted]
    return [
        stored.index(name) if name in stored else place if place in free else None for place, name in enumerate(wanted)
    ]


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
        return read_checkpoint(source)["learners"][0]["network"]
    folder = RunFolder(source)
    folder.check_readable()
    if "sb3" in folder.read_config():
        raise ConfigError(f"{source} was trained by stable-baselines3, so it holds no weights. Name the model's zip.")
    if (state := Checkpoints(folder.checkpoints).newest()) is None:
        raise ConfigError(f"{source} has no checkpoint yet")
    return state["learners"][0]["network"]


def _check_shapes(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> None:
    for name in dict.fromkeys([*wanted, *stored]):
        there, here = (tuple(side[name].shape) if name in side else "absent" for side in (stored, wanted))
        if there != here:
            raise ConfigError(f"the layer {name} is {there} in the stored network and {here} in this one")
