"""Format 1: sequences, tasks and envs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clrl.common.state import State
from clrl.migrations.sections import fill, sections

# Format 1 took an env as it came, and only warned of what is now mended or refused.
_WITHOUT = ["action_mask", "action_scaling", "image_detection", "derived_values", "longer_limits"]
_WITHOUT += ["successive_episodes", "new_classes", "checks"]


def upgrade_config(config: State) -> None:
    fill(config, "sequence", {"order": []})
    for task in sections(config, "sequence", "tasks"):
        task.setdefault("without", list(_WITHOUT))
    fill(config, "sequence.tasks", {"vector": False, "reset_options": {}})
    fill(config, "sequence.tasks.physics", {"scale": {}})


def upgrade_checkpoint(state: State) -> None:
    for envs in state["envs"]:
        if envs is not None and "returns" in envs:
            envs.setdefault("success", np.full(len(envs["returns"]), np.nan))


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
