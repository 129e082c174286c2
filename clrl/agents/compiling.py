"""Whether a run compiles its updates. The choice follows from the config and the machine, never from a cache."""

import os
import shutil
import sysconfig
from pathlib import Path
from typing import Literal

from clrl.agents.agent import Agent
from clrl.agents.on_policy import OnPolicyAgent
from clrl.common.errors import ConfigError
from clrl.learning.compiled import BatchForm, CompiledActing, CompiledUpdate, Compiling, obstacle
from clrl.learning.method import opts_in
from clrl.nets.direct import DirectPass
from clrl.tasks.sequence import Sequence

# Each visit has its own graph. Compiling one takes about as long as this many compiled updates save.
_UPDATES_WORTH_COMPILING = 50_000


def should_compile(agent: Agent, wanted: bool | Literal["auto"], sequence: Sequence) -> tuple[bool, str | None]:
    """The choice, and a note if the machine stood in its way."""
    obstacles = filter(None, map(obstacle, agent.learners))
    reason = next(obstacles, None) if opts_in(agent) else f"{type(agent).__name__} runs only eagerly"
    if len(sequence.segments[0].tasks) > 1:
        reason = "a joint sequence's batches change in shape"
    if wanted is True and reason:
        raise ConfigError(f"compile: is true, but {reason}. Set it to auto or false.")
    if wanted == "auto":
        steps_per_visit = sequence.total_steps / len(sequence.segments)
        is_long = steps_per_visit * agent.updates_per_step >= _UPDATES_WORTH_COMPILING
        # The gain has been measured only for dense layers on a CPU.
        is_small = len(agent.learner.blueprint.inputs.encoder_shape) == 1 and agent.learner.device.type == "cpu"
        wanted = is_long and is_small and not reason
    if wanted and not _has_compiler():
        return False, "Updates run eagerly, since compiling needs a C++ compiler and Python's headers."
    return wanted is True, None


def compile_visit(agent: Agent, task: int, compiling: Compiling) -> None:
    """Give the agent graphs for a visit to one task. Each is compiled when it is first needed."""
    settings, acting = agent.settings, agent.learner
    length = agent.run_length(agent.steps_per_round) if isinstance(agent, OnPolicyAgent) else 1
    form = BatchForm(task, settings.batch_size // length * length, length)
    for learner in agent.learners:
        learner.compiled = CompiledUpdate(learner, agent.learners, form, compiling)
    # On a CPU, NumPy runs a plain MLP as fast as a graph does.
    if acting.device.type != "cpu" or not DirectPass.fits(acting.network):
        acting.compiled_acting = CompiledActing(acting, task, settings.n_envs, compiling)


def _has_compiler() -> bool:
    return bool(shutil.which(os.environ.get("CXX", "g++"))) and Path(sysconfig.get_path("include"), "Python.h").exists()
