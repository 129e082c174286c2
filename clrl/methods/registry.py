"""Methods by name: clrl's own, registered ones, and those of installed packages."""

import importlib
from importlib.metadata import entry_points
from typing import Any

from clrl.common.errors import ConfigError, unknown

# Paths rather than classes, so that listing the methods does not import torch.
_BUILT_IN = {
    "ewc": ("regularization.ewc:EWC", "Anchors weights by their Fisher information"),
    "si": ("regularization.si:SynapticIntelligence", "Anchors weights by how much they lowered the loss"),
    "mas": ("regularization.mas:MemoryAwareSynapses", "Anchors weights by their effect on the outputs"),
    "l2": ("regularization.l2:L2", "Anchors all weights equally"),
    "lwf": ("rehearsal.lwf:LearningWithoutForgetting", "Distils earlier tasks on the current task's states"),
    "pseudo_rehearsal": ("rehearsal.pseudo_rehearsal:PseudoRehearsal", "Distils earlier tasks on generated states"),
    "repr": ("rehearsal.repr:RePR", "Learns each task afresh, then merges it into a long-term network"),
    "rehearsal": ("rehearsal.stored:Rehearsal", "Distils earlier tasks on a fixed memory of real states"),
    "clear": ("rehearsal.clear:Clear", "Replays stored transitions off-policy, with behaviour cloning"),
    "agem": ("rehearsal.agem:AGEM", "Removes the part of the gradient that would harm a memory"),
    "gdumb": ("rehearsal.gdumb:GDumb", "Deploys a fresh network, distilled from a memory alone"),
    "continual_backprop": ("plasticity.continual_backprop:ContinualBackprop", "Keeps replacing the least useful units"),
    "redo": ("plasticity.redo:ReDo", "Resets dormant units now and then"),
    "shrink_perturb": ("plasticity.shrink_perturb:ShrinkAndPerturb", "Shrinks the weights and adds fresh noise"),
    "l2_init": ("plasticity.l2_init:L2Init", "Pulls the weights towards their initial values"),
    "separate": ("structure.separate:Separate", "A network for each task"),
    "progressive": ("structure.progressive:Progressive", "A column for each task, fed by the frozen earlier ones"),
    "packnet": ("structure.packnet:PackNet", "Prunes, retrains and freezes a share of the weights for each task"),
    "hat": ("structure.hat:HAT", "Learns which units each task uses, and holds their weights still"),
    "xdg": ("structure.xdg:XdG", "Silences a fixed random share of the units for each task"),
    "vcl": ("structure.vcl:VCL", "Gaussian weights, with each posterior as the next task's prior"),
}
_registered: dict[str, Any] = {}


def register_method(name: str, method: type) -> None:
    """Make a subclass of `clrl.Method` available under `name` in a config's `methods`."""
    if name in _BUILT_IN:
        raise ConfigError(f"{name!r} is the name of a built-in method; choose another")
    if not name.isidentifier():
        raise ConfigError(f"a method's name may only hold letters, digits and underscores, not {name!r}")
    _registered[name] = _checked(name, method)


def method_summaries() -> dict[str, str]:
    return (
        {point.name: f"From {point.value}" for point in entry_points(group="clrl.methods")}
        | {name: (method.__doc__ or "").strip().split("\n")[0] for name, method in _registered.items()}
        | {name: summary for name, (_, summary) in _BUILT_IN.items()}
    )


def find_method(name: str) -> Any:
    if name in _BUILT_IN:
        module, _, attribute = _BUILT_IN[name][0].partition(":")
        return getattr(importlib.import_module(f"clrl.methods.{module}"), attribute)
    if name in _registered:
        return _registered[name]
    for point in entry_points(group="clrl.methods", name=name):
        try:
            return _checked(name, point.load())
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"the method {name!r} could not be loaded: {error}") from error
    raise ConfigError(unknown("method", name, method_summaries()))


def _checked(name: str, method: Any) -> Any:
    from clrl.learning.method import Method

    if not (isinstance(method, type) and issubclass(method, Method)):
        raise ConfigError(f"the method {name!r} must be a subclass of clrl.Method, not {method!r}")
    return method
