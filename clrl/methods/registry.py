"""Methods by name: clrl's own, registered ones, and those of installed packages."""

import importlib
from importlib.metadata import entry_points
from typing import Any

from clrl.common.errors import ConfigError, unknown

# Paths rather than classes, so that listing the methods does not import torch.
_BUILT_IN = {
    "ewc": ("regularization.ewc:EWC", "Anchors the weights that earlier tasks depend on"),
    "pseudo_rehearsal": (
        "rehearsal.pseudo_rehearsal:PseudoRehearsal",
        "Distils earlier tasks on generated states; keeps no real observation",
    ),
    "continual_backprop": (
        "plasticity.continual_backprop:ContinualBackprop",
        "Keeps replacing the least useful hidden units",
    ),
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
