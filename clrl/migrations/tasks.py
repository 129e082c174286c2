"""Format 1: sequences, tasks and envs."""

from collections.abc import Mapping
from typing import Any

from clrl.common.state import State
from clrl.migrations.sections import fill


def upgrade_config(config: State) -> None:
    fill(config, "sequence", {"order": []})


def upgrade_checkpoint(state: State) -> None:
    pass


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
