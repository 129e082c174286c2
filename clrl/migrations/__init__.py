"""Reading what earlier releases stored. No other module knows of an older format.

A stored config lists every setting that its release had. One that it lacks is therefore newer than the run, and gets
the value that the run really had, whatever today's default is.
"""

import copy
from collections.abc import Mapping
from typing import Any

from clrl.common.state import State
from clrl.migrations import agents, core_methods, methods, records, runs, tasks

FORMAT_VERSION = 2
_SUBJECTS = (agents, tasks, core_methods, methods, records, runs)


def upgraded_config(stored: Mapping[str, Any]) -> State:
    """A config of today's format comes back equal."""
    config = copy.deepcopy(dict(stored))
    for subject in _SUBJECTS:
        subject.upgrade_config(config)
    return config


def upgraded_checkpoint(state: State, version: int) -> State:
    if version < FORMAT_VERSION:
        state["config"] = upgraded_config(state["config"])
        for subject in _SUBJECTS:
            subject.upgrade_checkpoint(state)
    return state


def upgraded_results(results: State) -> State:
    return results if results["format_version"] == FORMAT_VERSION else records.upgraded_results(results)


def corrections(config: Mapping[str, Any], version: int) -> list[str]:
    """What has been corrected since a run of this config was started under that format, where no setting says so.

    Such a run is never pooled with one that was started after the correction.
    """
    if version == FORMAT_VERSION:
        return []
    return sorted(name for subject in _SUBJECTS for name in subject.corrections(config))
