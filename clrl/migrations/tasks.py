"""Format 1: sequences, tasks and envs."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ale_py import roms

from clrl.common.state import State
from clrl.migrations.sections import fill, sections

# On these, as they come, clrl does nothing that format 1 did not.
_STOCK = re.compile(
    r"(CartPole|Acrobot|Pendulum|MountainCar(Continuous)?|Inverted(Double)?Pendulum|Reacher|Pusher|Swimmer)-v\d"
    r"|(?P<walker>Ant|HalfCheetah|Hopper|Humanoid|Walker2d)-v\d|(ALE|MinAtar|Meta-World)/.*|mnist"
)
_STEPS_OF_A_GAME = 27_000
_STOCK_WRAPPERS = ("SelectActions", "ArrangeObservation", "minigrid.wrappers:ImgObsWrapper")


def upgrade_config(config: State) -> None:
    fill(config, "sequence", {"order": []})
    for task in sections(config, "sequence", "tasks"):
        task.setdefault("without", _without(task, continues=bool(config.get("earlier_runs"))))
    fill(config, "sequence.tasks", {"vector": False, "reset_options": {}})
    fill(config, "sequence.tasks.physics", {"scale": {}})


def _without(task: State, continues: bool) -> list[str]:
    """Format 1 took an env as it came, and only warned of what is now mended or refused.

    Only what could matter is turned off, so that most old runs still count as the runs that a study would make today.
    """

    def given(key: str) -> list[str]:
        return [name for each in sections(task, key) for name, value in each.items() if value is not None]

    env, wrappers = str(task.get("env")), [each.get("name") for each in sections(task, "wrappers")]
    stock = _STOCK.fullmatch(env)
    is_scaled_grid = env.startswith("MiniGrid-") and wrappers and "divide_by" in given("observations")
    is_stock = bool(stock or is_scaled_grid or env in roms.get_all_rom_ids()) and "xml_file" not in given("kwargs")
    is_own = not is_stock or any(name not in _STOCK_WRAPPERS for name in wrappers)
    may_be_idle = given("parameters") or (given("physics") and not (stock and stock["walker"]))
    limit = task.get("max_episode_steps")
    matters = {
        **dict.fromkeys(("action_mask", "action_scaling", "image_detection", "successive_episodes"), is_own),
        "longer_limits": is_own or (isinstance(limit, int) and limit > (0 if is_scaled_grid else _STEPS_OF_A_GAME)),
        "derived_values": given("parameters"),
        "new_classes": continues and "classes" in given("kwargs"),
        "checks": is_own or may_be_idle or task.get("eval_only"),
    }
    return [name for name, does in matters.items() if does]


def upgrade_checkpoint(state: State) -> None:
    for envs in state["envs"]:
        if envs is not None and "returns" in envs:
            envs.setdefault("success", np.full(len(envs["returns"]), np.nan))


def corrections(config: Mapping[str, Any]) -> list[str]:
    return []
