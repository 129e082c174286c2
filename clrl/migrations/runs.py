"""Format 1: a run's own settings and its position."""

from collections.abc import Mapping
from typing import Any

from clrl.common.state import State


def upgrade_config(config: State) -> None:
    pass


def upgrade_checkpoint(state: State) -> None:
    pass


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
