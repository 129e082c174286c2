"""Format 1: the penalties, distillation and unit resets."""

from collections.abc import Mapping
from typing import Any

from clrl.common.state import State
from clrl.migrations.sections import fill

_RESETS = {"only": None, "moments": "typical", "reset_targets": True}
_RAN_WITH: dict[str, State] = {
    "ewc": {"q_values": "values"},
    "si": {"normalize": False},
    "mas": {"normalize": False},
    "pseudo_rehearsal": {"relabel": True, "weighting": "fixed"},
    "continual_backprop": _RESETS | {"max_utility": None, "fold_mean": False},
    "redo": _RESETS | {"unresponsive": False, "earliest": None, "states": 1},
}


def upgrade_config(config: State) -> None:
    for name, values in _RAN_WITH.items():
        fill(config, f"methods.{name}", values)


def upgrade_checkpoint(state: State) -> None:
    for learner in state["learners"]:
        for alias, method in learner["methods"].items():
            # In a study's shared beginning, a method's settings follow its name.
            name, own = alias.split()[0], method["state"]
            if name == "pseudo_rehearsal":
                pools = own["pool_uses"]
                own["pool_seeds"], own["pool_uses"] = ({task: pools[task][part] for task in pools} for part in (0, 1))
                own["labels"] = own.pop("kept_labels", {})
            elif name == "continual_backprop":
                own["means"] = {}
            elif name == "redo":
                # Without `unresponsive`, only the magnitudes are read.
                own["sums"] = {layer: [sums] * 4 for layer, sums in own.pop("activity", {}).items()}
                own["visit_start"] = 0


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
