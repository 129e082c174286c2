"""Whether a config's methods can work on its sequence, and with each other. It goes by what they declare."""

from collections.abc import Mapping
from itertools import permutations

from clrl.common.errors import ConfigError
from clrl.config.experiment import ExperimentConfig
from clrl.learning.method import Method
from clrl.nets.blueprint import Identity

Methods = Mapping[str, type[Method]]


def _overrides(method: type[Method], hook: str) -> bool:
    return any(hook in vars(kind) for kind in method.__mro__[: method.__mro__.index(Method)])


def identity_under(config: ExperimentConfig, methods: Methods) -> Identity:
    """A method that needs the identity brings a head for each task."""
    if config.sequence.hide_identity:
        return "none"
    needed = any("identity" in method.needs_under(config.methods[name]) for name, method in methods.items())
    return "head" if needed else config.agent.task_identity


def check_combination(config: ExperimentConfig, methods: Methods) -> None:
    for name in methods:
        if reason := _unmet_need(config, name, methods):
            raise ConfigError(f"methods.{name}: {reason}")
    for (name, method), (other_name, other) in permutations(methods.items(), 2):
        if reason := _clash(method, other):
            raise ConfigError(f"methods: {name} cannot be combined with {other_name}: {reason}")
    if config.agent.task_gains and identity_under(config, methods) == "none":
        raise ConfigError("agent.task_gains: needs the task's identity, which this agent is not told")


def _unmet_need(config: ExperimentConfig, name: str, methods: Methods) -> str | None:
    sequence, needs = config.sequence, methods[name].needs_under(config.methods[name])
    if "identity" in needs and sequence.hide_identity:
        return "needs the task's identity, which sequence.hide_identity hides"
    if "boundaries" in needs and sequence.hide_boundaries:
        return "needs task boundaries, which sequence.hide_boundaries hides"
    if "boundaries" in needs and sequence.joint:
        return "needs task boundaries, and sequence.joint leaves none"
    if config.agent.network and ("standard_network" in needs or _overrides(methods[name], "build_network")):
        return "works on the standard network only, which agent.network replaces"
    for other_name, other in methods.items():
        if "standard_network" in needs and _overrides(other, "build_network"):
            return f"with these settings it works on the standard network only, which {other_name} replaces"
    return None


def _clash(method: type[Method], other: type[Method]) -> str | None:
    if _overrides(method, "build_network") and _overrides(other, "build_network"):
        return "both change the forward pass, and a run allows only one that does"
    if _overrides(method, "deployed") and (_overrides(other, "deployed") or _overrides(other, "build_network")):
        return "each decides which network is evaluated"
    return method.conflict_with(other)
