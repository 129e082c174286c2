"""Continual reinforcement learning. The public names are those below; docs/api.md describes them."""

import importlib
import os
from typing import Any

# Torch's idle threads spin for milliseconds, so runs that share cores would slow each other several times over.
# OpenMP reads the limit once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Imported on first use, so that the command line and the env workers start without torch.
_PUBLIC = {
    "train": "clrl.runs.api",
    "resume": "clrl.runs.api",
    "evaluate": "clrl.runs.player",
    "load_run": "clrl.runs.stored_run",
    "Run": "clrl.runs.stored_run",
    "study": "clrl.api",
    "report": "clrl.api",
    "load_study": "clrl.analysis.study",
    "Study": "clrl.analysis.study",
    "ConfigError": "clrl.common.errors",
    "RunError": "clrl.common.errors",
    "register_sequence": "clrl.common.presets",
    "SequenceEnv": "clrl.tasks.sequence_env",
    "register_method": "clrl.methods.registry",
    "register_agent": "clrl.agents.registry",
    "register_optimizer": "clrl.learning.optimizers.registry",
    "register_encoder": "clrl.nets.registry",
    "register_probe": "clrl.evaluation.user_probes",
    "Agent": "clrl.agents.agent",
    "PPO": "clrl.agents.ppo",
    "DQN": "clrl.agents.dqn",
    "EWC": "clrl.methods.regularization.ewc",
    "PseudoRehearsal": "clrl.methods.rehearsal.pseudo_rehearsal",
    "ContinualBackprop": "clrl.methods.plasticity.continual_backprop",
    "AgentSettings": "clrl.agents.settings",
    "Settings": "clrl.common.settings",
    "Method": "clrl.learning.method",
    "Edit": "clrl.learning.method",
    "Network": "clrl.nets.network",
    "Prediction": "clrl.nets.network",
    "Units": "clrl.nets.network",
    "Categorical": "clrl.nets.outputs",
    "MultiCategorical": "clrl.nets.outputs",
    "Gaussian": "clrl.nets.outputs",
    "QValues": "clrl.nets.outputs",
    "Value": "clrl.nets.outputs",
}

__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("clrl")
    if name not in _PUBLIC:
        raise AttributeError(f"module 'clrl' has no attribute {name!r}")
    return getattr(importlib.import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return __all__
