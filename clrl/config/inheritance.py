"""What a config takes over from the run that it continues."""

from itertools import takewhile
from pathlib import Path
from typing import Any

from clrl.common.errors import ConfigError, located
from clrl.common.settings import merged
from clrl.common.state import State
from clrl.common.yaml_files import read_yaml
from clrl.config.defaults import with_defaults
from clrl.config.places import moved_with, with_files_from, working_directories

_INHERITED = ("sequence", "agent", "methods", "evaluation", "seed")
_HISTORY = ("seed", "sequence", "agent", "methods", "init_from", "shared_visits")


def parent_config(folder: str | Path) -> State:
    with located("continue_from"):
        if not (path := Path(folder) / "config.yaml").is_file():
            raise ConfigError(f"{folder} holds no run. Name a run's folder, or give weights to init_from.")
        if "sb3" in (config := with_defaults(read_yaml(path))):
            raise ConfigError(f"{folder} was trained by stable-baselines3, so only its own saved model can continue it")
        if config["task_inference"]:
            raise ConfigError(f"{folder} inferred its tasks, so its heads and memories cannot be matched by name")
    run = Path(folder)
    # The parent may have been trained from another working directory, or have moved with its project.
    places = (moved_with(run, reference) for reference in config["imports"])
    imports = [str(next((path for path in paths if path.is_file()), paths[-1])) for paths in places]
    homes = takewhile(lambda home: home != Path.cwd(), working_directories(run))
    return with_files_from(homes, config) | {"imports": imports}


def inherited(folder: str, written: State) -> State:
    """A config, with what it leaves out taken from the run in `folder`."""
    # A stored config leaves out nothing, and must open without its parent.
    if written.get("earlier_runs") and written.keys() >= set(_INHERITED):
        return written
    parent = parent_config(folder)
    config = {key: parent[key] for key in _INHERITED} | written
    for key in ("agent", "evaluation"):
        if isinstance(config[key], dict) and not config[key].keys() & {"preset", "algorithm"}:
            config[key] = merged(parent[key], config[key])
    return config


def with_history(data: dict[str, Any]) -> dict[str, Any]:
    """`data` with the `earlier_runs` of its `continue_from`, and the imports that those need."""
    folder, runs = data.get("continue_from"), data.get("earlier_runs")
    if not isinstance(folder, str):
        return data | {"earlier_runs": []}
    if isinstance(runs, list) and runs and isinstance(runs[-1], dict) and runs[-1].get("folder") == folder:
        return data
    imports = [*parent_config(folder)["imports"], *(data.get("imports") or [])]
    return data | {"earlier_runs": earlier_runs(folder), "imports": list(dict.fromkeys(imports))}


def earlier_runs(folder: str | Path) -> list[State]:
    """The parent and its own forebears, oldest first. With these, a run needs none of their folders again."""
    parent = parent_config(folder)
    own = {"folder": str(folder), "keeps_episodes": True} | {key: parent[key] for key in _HISTORY}
    return [*parent["earlier_runs"], own]
