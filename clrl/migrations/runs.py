"""Format 1: a run's own settings and its position."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from clrl.common.state import State
from clrl.migrations.sections import sections

_CORRECTED_IN_0_2 = {
    "clear": "CLEAR's replayed advantages were not standardised",
    "hat": "HAT's magnified gradient entered the clip",
}
_DEPLOYED = {"imm": "merged", "repr": "long_term", "dmc": "long_term", "gdumb": "student", "icarl": "nearest_mean"}
_ENDED_WRONGLY = ("imm", "repr", "dmc", "progress_compress", "fromp", "icarl")


def upgrade_config(config: State) -> None:
    config.setdefault("compile", False)
    # A continued run was evaluated on the episodes of its own seed.
    own, *earlier = sections(config)
    for run, following in pairwise([*earlier, own]):
        run.setdefault("keeps_episodes", run.get("seed") == following.get("seed"))


def upgrade_checkpoint(state: State) -> None:
    state |= {"agent_rng": state["agent"].pop("rng"), "rewards": state["agent"].pop("rewards"), "lives": {}}
    state["compiles"], state["precision"] = False, "float32"
    state.setdefault("generators", None)
    methods = state["learners"][0]["methods"]
    if inferrer := methods.get("task_inference", {}).get("state"):
        inferrer["rival"], inferrer["wins"], inferrer["ran_out"] = inferrer.pop("doubt")
        inferrer["snapshot"], inferrer["snapshot_for"] = inferrer.get("snapshot", (None, None))
    models = (methods[name]["state"].get(key) for name, key in _DEPLOYED.items() if name in methods)
    state["deployed"] = next((model["network"] for model in models if model), None)


def recorded_places(starts: list[State]) -> list[tuple[str, str]]:
    """The working directory and the run's folder at each start. Release 0.1 recorded neither."""
    return [(start["directory"], start["folder"]) for start in starts if "folder" in start]


def corrections(config: Mapping[str, Any]) -> list[str]:
    methods, is_continued = config.get("methods") or (), bool(config.get("earlier_runs"))
    found = [fault for name, fault in _CORRECTED_IN_0_2.items() if "shared_visits" not in config and name in methods]
    if is_continued and any(name in methods for name in _ENDED_WRONGLY):
        found.append("continue_from ended the earlier run's last visit twice, or not at all")
    if any(each.get("expected_steps") for each in sections(config, "task_inference")) and any(
        agent.get("learning_rate_end_factor") == 0 for agent in sections(config, "agent")
    ):
        found.append("the learning rate stayed at 0 after expected_steps")
    if any(task.get("measure") == "training_reward" for task in sections(config, "sequence", "tasks")) and (
        is_continued or any(sequence.get("cycles") != 1 for sequence in sections(config, "sequence"))
    ):
        found.append("an env that never resets started again at each visit")
    return found
