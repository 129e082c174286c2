"""Users' own measurements of the network, which are taken at every evaluation."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from clrl.common.errors import ConfigError, RunError, located
from clrl.common.registry import Registry
from clrl.evaluation.catalog import USERS_PROBES
from clrl.evaluation.settings import EvaluationSettings

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from clrl.learning.model import Model
    from clrl.nets.network import Network

Probe = Callable[["Network", "Tensor", int], Any]
"""Given a copy of the network, states of the current task and that task's number, it returns a number or a dict."""
PROBES = Registry[Probe]("probe", None, {})


def register_probe(name: str, probe: Probe) -> None:
    """Make a function of (network, observations, task) available under `name` in a config's `evaluation.probes`."""
    PROBES.register(name, probe)


def find_probes(settings: EvaluationSettings) -> dict[str, Probe]:
    """By the name that each is logged under."""
    with located("evaluation.probes"):
        if settings.probes and not settings.probe_states:
            raise ConfigError("they are given the probes' states, so evaluation.probe_states must not be 0")
        probes = {name.rpartition(":")[2]: PROBES.find(name) for name in settings.probes}
        if len(probes) < len(settings.probes):
            raise ConfigError("two of them have the same name, so their curves could not be told apart")
    return probes


def run_probes(probes: Mapping[str, Probe], model: "Model", states: "np.ndarray", task: int) -> dict[str, float]:
    """Each has a network and states of its own, so that none can change the run or another's figures."""
    values = {}
    for name, probe in probes.items():
        try:
            found = probe(model.copy().network.requires_grad_(), model.tensor(states.copy()), task)
            for key, value in found.items() if isinstance(found, Mapping) else [(None, found)]:
                suffix = "" if key is None else "/" + re.sub(r"[^\w.-]+", "_", str(key))
                values[f"{USERS_PROBES}{name}{suffix}"] = float(value.item() if hasattr(value, "item") else value)
        except Exception as error:
            raise RunError(
                f"the probe {name!r} must take a network, observations and a task, and return a number or a dict of "
                f"numbers. It raised {type(error).__name__}: {error}"
            ) from error
    return values
