"""Format 1: a run's own settings and its position."""

from collections.abc import Mapping
from typing import Any

from clrl.common.state import State

_CORRECTED_IN_0_2 = {
    "clear": "CLEAR's replayed advantages were not standardised",
    "hat": "HAT's magnified gradient entered the clip",
}


def upgrade_config(config: State) -> None:
    pass


def upgrade_checkpoint(state: State) -> None:
    pass


def corrections(config: Mapping[str, Any]) -> list[str]:
    is_of_first_release = "shared_visits" not in config
    methods = config.get("methods") or ()
    return [fault for name, fault in _CORRECTED_IN_0_2.items() if is_of_first_release and name in methods]
