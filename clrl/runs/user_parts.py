"""Mistakes in a user's method or agent that would raise no error, and silently change a result."""

import ast
import difflib
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from torch import Tensor, nn

from clrl.common.errors import ConfigError, unknown
from clrl.learning.method import Need
from clrl.learning.stateful import Stateful, is_own
from clrl.nets.network import Network

_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}
# What these set is made again on a resume, or before each update.
_REBUILDING = {"__init__", "load_state_dict", "plan", "draw_batches", "revise"}
_REPORTING = {"__init__", "scalars", "stored_bytes", "peak_bytes", "samples"}


def check_part(part: Stateful, base: type) -> None:
    """Only the classes that are not clrl's own are looked at. `base` has the hooks."""
    own = [kind for kind in type(part).__mro__ if issubclass(kind, base) and not is_own(kind)]
    if not own:
        return
    members = {name: member for kind in reversed(own) for name, member in vars(kind).items()}
    functions = [node for kind in own for node in _functions(kind)]
    used = {node.attr for function in functions for node in ast.walk(function) if isinstance(node, ast.Attribute)}
    inherited = next(kind for kind in type(part).__mro__ if kind not in own and issubclass(kind, base))
    for fault in (
        *_misnamed(members, used, inherited),
        *_miscalled(members, base),
        *(unknown("need", need, get_args(Need)) for need in {*members.get("needs", ())} - {*get_args(Need)}),
        *_never_stepped(part, used),
        *_not_kept(part, members, functions),
    ):
        raise ConfigError(f"{type(part).__name__}: {fault}")


def _functions(kind: type) -> list[ast.FunctionDef]:
    """There is no source for a class that was typed at a prompt."""
    found = []
    for member in filter(inspect.isfunction, vars(kind).values()):
        with suppress(OSError, SyntaxError):
            found += ast.parse(textwrap.dedent(inspect.getsource(member))).body
    return [node for node in found if isinstance(node, ast.FunctionDef)]


def _misnamed(members: dict[str, Any], used: set[str], inherited: type) -> Iterator[str]:
    """A public name that nothing uses, and that resembles a hook which the class lacks."""
    lacking = [name for name in dir(inherited) if not name.startswith("_") and name not in members]
    for name, member in members.items():
        if name.startswith("_") or name in used or hasattr(inherited, name):
            continue
        alike = [hook for hook in lacking if inspect.isroutine(getattr(inherited, hook)) == inspect.isroutine(member)]
        nearest = [hook for hook in alike if {*hook.split("_")} <= {*name.split("_")}]
        for hook in nearest or difflib.get_close_matches(name, alike, n=1, cutoff=0.65 if callable(member) else 0.8):
            yield f"clrl never uses {name!r}. Did you mean {hook!r}? If not, start its name with an underscore."


def _miscalled(members: dict[str, Any], base: type) -> Iterator[str]:
    for name, member in members.items():
        if inspect.isfunction(member) and inspect.isfunction(hook := getattr(base, name, None)) and name != "__init__":
            arguments = list(inspect.signature(hook).parameters)
            try:
                inspect.signature(member).bind(*arguments)
            except TypeError:
                yield f"its hook must be {name}({', '.join(arguments)})"


def _never_stepped(part: Any, used: set[str]) -> Iterator[str]:
    trained = set(part.learner.parameters.order)
    for name, value in vars(part).items() if not used & {"step", "grad"} else ():
        weights = value.parameters() if isinstance(value, nn.Module) else [value] if isinstance(value, Tensor) else []
        if not isinstance(value, Network) and any(each.requires_grad and each not in trained for each in weights):
            yield (
                f"nothing steps the weights of self.{name}, since the agent's optimizer holds only its own network. "
                "Step an optimizer of your own in after_step, or freeze them with requires_grad_(False)."
            )


def _not_kept(part: Stateful, members: dict[str, Any], functions: list[ast.FunctionDef]) -> Iterator[str]:
    if "state_dict" in members and "load_state_dict" not in members and part.state_dict():
        yield "it has a state_dict and no load_state_dict, so a resumed run would lose that state"
    changed, read, saved = set(), set(), {"settings", "learner", "learners", "rng", *members.get("caches", ())}
    for function in functions:
        targets = set(_changed_by(function))
        mentions = [node for node in ast.walk(function) if isinstance(node, ast.Attribute) and _is_self(node.value)]
        if function.name.endswith("state_dict"):
            saved |= {node.attr for node in mentions}
        if function.name not in _REBUILDING:
            changed |= {node.attr for node in targets}
        if function.name not in _REPORTING:
            read |= {node.attr for node in mentions if node not in targets}
    keys = {str(key).lstrip("_") for key in part.state_dict()} if changed & read else set()
    if lost := sorted(name for name in changed & read - saved if name.lstrip("_") not in keys):
        yield (
            f"its training changes and reads self.{lost[0]}, which a resumed run would lose. Add it to state_dict, or "
            f"else list it as kept = {tuple(lost)}. If it is only ever made anew, write caches in place of kept."
        )


def _changed_by(function: ast.FunctionDef) -> Iterator[ast.Attribute]:
    """Each `self.name` that is assigned to, or changed in place."""
    for node in ast.walk(function):
        is_store = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        if is_store or (isinstance(node, ast.Attribute) and not _is_self(node.value) and _mutates(node.attr)):
            while isinstance(inner := getattr(node, "value", None), ast.Attribute | ast.Subscript):
                node = inner
            if isinstance(node, ast.Attribute) and _is_self(node.value):
                yield node


def _mutates(name: str) -> bool:
    return name in _MUTATORS or (name.endswith("_") and not name.endswith("__"))


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"
