"""Whether a run compiles its updates. The choice follows from the config and the machine, never from a cache."""

import os
import shutil
import sysconfig
from pathlib import Path
from typing import Literal

from clrl.agents.agent import Agent
from clrl.common.errors import ConfigError
from clrl.learning.compiled import obstacle
from clrl.learning.method import opts_in

# Each visit has its own graph. Compiling one takes about as long as this many compiled updates save.
_UPDATES_WORTH_COMPILING = 50_000


def should_compile(agent: Agent, wanted: bool | Literal["auto"], steps_per_visit: int) -> tuple[bool, str | None]:
    """The choice, and a note if the machine stood in its way."""
    reason = obstacle(agent.learner) if opts_in(agent) else f"{type(agent).__name__} runs only eagerly"
    if wanted is True and reason:
        raise ConfigError(f"compile: is true, but {reason}. Set it to auto or false.")
    if wanted == "auto":
        is_long = steps_per_visit * agent.updates_per_step >= _UPDATES_WORTH_COMPILING
        # The gain has been measured only for dense layers on a CPU.
        is_small = len(agent.learner.blueprint.inputs.encoder_shape) == 1 and agent.learner.device.type == "cpu"
        wanted = is_long and is_small and not reason
    if wanted and not _has_compiler():
        return False, "Updates run eagerly, since torch.compile needs a C++ compiler and Python's headers."
    return wanted is True, None


def _has_compiler() -> bool:
    return bool(shutil.which(os.environ.get("CXX", "g++"))) and Path(sysconfig.get_path("include"), "Python.h").exists()
