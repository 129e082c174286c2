"""Format 1: what a run and a study say of the code and the settings that they ran with."""

import json
from collections.abc import Sequence
from pathlib import Path

from clrl.common.state import State, join_state


def recorded_sources(starts: list[State], beside: Sequence[State] = ()) -> State:
    """Format 1 has at most the checksum of each module of the user's that was loaded.

    A random policy's reference has not even those, so the starts of a run `beside` it stand in.
    """
    last = starts[-1] if starts else {}
    return last.get("sources") or {"modules": (beside[0] if beside else last).get("modules", {})}


def recorded_config(starts: list[State], checkpoints: Path) -> State | None:
    """Format 1 has it only in its checkpoints. An archive has neither, and its config.yaml is the true one."""
    if starts and "sources" in starts[-1]:
        return starts[-1].get("config")
    try:
        entries = json.loads(max(checkpoints.glob("*[0-9]/state.json")).read_bytes())["dict"]
        return join_state(dict(entries)["config"], [])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def upgraded_manifest(manifest: State) -> State:
    return {"overrides": [], "files": [], "episodes": None} | manifest
