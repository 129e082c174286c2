"""What a config takes over from the run that it continues."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from clrl.common.errors import ConfigError, located
from clrl.common.state import State
from clrl.common.yaml_files import read_yaml
from clrl.config.defaults import with_defaults

_INHERITED = ("sequence", "agent", "methods", "evaluation", "seed")
_HISTORY = ("seed", "sequence", "agent", "methods", "init_from", "shared_visits")


def parent_config(folder: str | Path) -> State:
    with located("continue_from"):
        if not (path := Path(folder) / "config.yaml").is_file():
            raise ConfigError(f"{folder} holds no run. Name a run's folder, or give weights to init_from.")
        if "sb3" in (config := read_yaml(path)):
            raise ConfigError(f"{folder} was trained by stable-baselines3, so only its own saved model can continue it")
        if config.get("task_inference"):
            raise ConfigError(f"{folder} inferred its tasks, so its heads and memories cannot be matched by name")
        return with_defaults(config)


def inherited(folder: str, written: Container[str]) -> State:
    """The sections of the run in `folder` that a config leaves out."""
    # A stored config leaves out none, and must open without its parent.
    missing = [key for key in _INHERITED if key not in written]
    parent = parent_config(folder) if missing else {}
    return {key: parent[key] for key in missing if key in parent}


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
    own = {"folder": str(folder)} | {key: parent.get(key) for key in _HISTORY}
    return [*parent["earlier_runs"], own]
