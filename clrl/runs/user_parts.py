"""Mistakes in a user's method or agent that would raise no error, and silently change a result."""

import ast
import difflib
import inspect
import random
import textwrap
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from clrl.agents.agent import Agent
from clrl.common.errors import ConfigError, located, unknown
from clrl.learning.learner import Learner
from clrl.learning.method import Method, Need
from clrl.learning.stateful import Stateful, is_own
from clrl.nets.network import Network

Functions = list[ast.FunctionDef]
_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}
_CHANGED_BY_USE = (torch.optim.Optimizer, torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
# What these set is made again on a resume.
_REBUILDING = {"__init__", "load_state_dict", "plan"}
_BEFORE_UPDATES = {"revise", "draw_batches", "draw"}
_REPORTING = {"scalars", "stored_bytes", "peak_bytes", "samples", "state_dict"}


def check_users_methods(learner: Learner, starts_trained: bool = False) -> None:
    for name, method in learner.methods.items():
        with located(f"methods.{name}"):
            check_part(method, Method, starts_trained)


def check_part(part: Any, base: type, starts_trained: bool = False) -> None:
    """Only the classes that are not clrl's own are looked at. `base` has the hooks.

    If a run `starts_trained`, from another's weights, a resume builds its parts on other weights than the start did.
    """
    own = [kind for kind in _classes(part) if not is_own(kind)]
    if not own:
        return
    members = {name: member for kind in reversed(own) for name, member in vars(kind).items()}
    functions = [node for kind in own for node in _functions(*vars(kind).values())]
    inherited = next(filter(is_own, type(part).__mro__))
    for fault in (
        *_misnamed(members, _attributes(*functions), inherited),
        *_miscalled(members, base),
        *(unknown("need", need, get_args(Need)) for need in {*members.get("needs", ())} - {*get_args(Need)}),
        *_never_stepped(part, functions),
        *_not_kept(part, members, functions, starts_trained),
    ):
        raise ConfigError(f"{type(part).__name__}: {fault}")


def _classes(value: object) -> list[type]:
    libraries = ("builtins", "typing", "abc", "torch", "pydantic")
    return [kind for kind in type(value).__mro__ if kind.__module__.partition(".")[0] not in libraries]


def _functions(*members: Any) -> Functions:
    """There is no source for a class that was typed at a prompt."""
    found = []
    for member in members:
        if inspect.isfunction(function := getattr(member, "fget", getattr(member, "__func__", member))):
            with suppress(OSError, SyntaxError):
                found += ast.parse(textwrap.dedent(inspect.getsource(function))).body
    return [node for node in found if isinstance(node, ast.FunctionDef)]


def _misnamed(members: dict[str, Any], used: set[str], inherited: type) -> Iterator[str]:
    """A public name that nothing uses, and that resembles a hook which the class lacks, or stands in place of any."""
    lacking = [name for name in dir(inherited) if not name.startswith("_") and name not in members]
    public = {name: member for name, member in members.items() if not name.startswith("_")}
    unused = {name: member for name, member in public.items() if name not in used and not hasattr(inherited, name)}
    for name, member in unused.items():
        alike = [hook for hook in lacking if inspect.isroutine(getattr(inherited, hook)) == inspect.isroutine(member)]
        nearest = [hook for hook in alike if {*hook.split("_")} <= {*name.split("_")}]
        for hook in nearest or difflib.get_close_matches(name, alike, n=1, cutoff=0.65 if callable(member) else 0.8):
            yield f"clrl never uses {name!r}. Did you mean {hook!r}? If not, start its name with an underscore."
    if inherited is Method and not any(inspect.isroutine(getattr(Method, name, None)) for name in public):
        for name in (name for name, member in unused.items() if inspect.isfunction(member)):
            yield f"clrl never uses {name!r}, and the class has no hook, such as loss, penalize or task_end"


def _miscalled(members: dict[str, Any], base: type) -> Iterator[str]:
    for name, member in members.items():
        if inspect.isfunction(member) and inspect.isfunction(hook := getattr(base, name, None)) and name != "__init__":
            arguments = list(inspect.signature(hook).parameters)
            try:
                inspect.signature(member).bind(*arguments)
            except TypeError:
                yield f"its hook must be {name}({', '.join(arguments)})"


def _never_stepped(part: Any, functions: Functions) -> Iterator[str]:
    called = {getattr(node.func, "attr", "") for node in _nodes(*functions) if isinstance(node, ast.Call)}
    for name in _own_weights(part, functions) if "step" not in called and "grad" not in _attributes(*functions) else ():
        yield (
            f"nothing steps the weights of self.{name}, since the agent's optimizer holds only its own network. "
            "Step an optimizer of your own in after_step, or freeze them with requires_grad_(False)."
        )


def _own_weights(part: Any, functions: Functions) -> list[str]:
    """The attributes that `functions` make, with weights that take gradients and that the agent does not train."""
    made, trained = _assigned(functions), set(part.learner.parameters.order)

    def has_some(value: Any) -> bool:
        if isinstance(value, dict | list | tuple):
            return any(map(has_some, value.values() if isinstance(value, dict) else value))
        if isinstance(value, nn.Module) and not isinstance(value, Network):
            return any(map(has_some, value.parameters()))
        return isinstance(value, Tensor) and value.requires_grad and value not in trained

    return [name for name, value in vars(part).items() if name in made and has_some(value)]


def _not_kept(part: Stateful, members: dict[str, Any], functions: Functions, starts_trained: bool) -> Iterator[str]:
    if "state_dict" in members and "load_state_dict" not in members and part.state_dict():
        yield "it has a state_dict and no load_state_dict, so a resumed run would lose that state"
    saving = [each for each in functions if each.name.endswith("state_dict")]
    training = _without(functions, _REBUILDING | _REPORTING)
    saved = {"settings", "learners", *members.get("caches", ()), *(node.attr for node in _mentions(*saving))}
    saved |= _aliases(part) - _assigned(training)
    targets = {node for function in _without(functions, _REBUILDING) for node in _changed_by(function, vars(part))}
    changed = {node.attr for node in targets} | {*_own_weights(part, functions)}
    changed |= {name for name, value in vars(part).items() if isinstance(value, _CHANGED_BY_USE)}
    changed |= _first_weights(functions) if starts_trained else set()
    # A list that is only filled is a log, but `self.buffer.sample()` both changes and reads.
    discarded = [node.value for node in _nodes(*training) if isinstance(node, ast.Expr)]
    written = {*_mentions(*discarded), *(node for function in training for node in _changed_by(function, {}))}
    read = {node.attr for node in _mentions(*training) if node not in targets & written}
    state = changed & read - saved - _made_anew(training)
    keys = {str(key).lstrip("_") for key in part.state_dict()} if state else set()
    if lost := sorted(name for name in state if name.lstrip("_") not in keys):
        yield (
            f"its training depends on self.{lost[0]}, which a resumed run would lose. Add it to state_dict, or "
            f"else list it as kept = {tuple(lost)}. If it is only ever made anew, write caches in place of kept."
        )


def _aliases(part: Any) -> set[str]:
    """The part's names for what every checkpoint holds."""
    shared = [part.rng]
    for learner in getattr(part, "learners", [part.learner]):
        shared += [learner, learner.network, learner.optimizer, learner.parameters, learner.parameters.values]
    return {name for name, value in vars(part).items() if any(value is each for each in shared)}


def _without(functions: Functions, names: Collection[str]) -> Functions:
    """Nor the helpers that only those call."""
    dropped = [each for each in functions if each.name in names]
    others = [each for each in functions if each not in dropped]
    theirs = {node.attr for node in _mentions(*dropped)} - {node.attr for node in _mentions(*others)}
    helpers = {name for name in theirs if name not in names} - {*dir(Method), *dir(Agent)}
    return _without(functions, {*names, *helpers}) if helpers else others


def _made_anew(functions: Functions) -> set[str]:
    """What is assigned before it is read, either before each update or in the one function that uses it."""
    fresh = set()
    for function in functions:
        others = [each for each in functions if each is not function and function.name not in _BEFORE_UPDATES]
        seen = {node.attr for node in _mentions(*others)}
        for statement in function.body:
            mentions = _mentions(statement)
            seen |= {node.attr for node in mentions if isinstance(node.ctx, ast.Load)}
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                fresh |= {node.attr for node in mentions} - seen
            seen |= {node.attr for node in mentions}
    return fresh


def _first_weights(functions: Functions) -> set[str]:
    """What is copied from the network while the part is built."""
    training = _without(functions, {"__init__"})
    return {
        target.attr
        for node in _nodes(*(each for each in functions if each not in training))
        if isinstance(node, ast.Assign | ast.AnnAssign) and {"clone", "copy", "deepcopy"} & _attributes(node)
        for target in _changed_by(node, {})
    }


def _changed_by(code: ast.AST, values: dict[str, Any]) -> Iterator[ast.Attribute]:
    """Each `self.name` that is assigned to, or changed in place. `values` are the attributes as they are now."""
    for node in ast.walk(code):
        is_store = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        if is_store or (isinstance(node, ast.Attribute) and not _is_self(node.value) and _mutates(node, values)):
            while isinstance(inner := getattr(node, "value", None), ast.Attribute | ast.Subscript):
                node = inner
            if isinstance(node, ast.Attribute) and _is_self(node.value):
                yield node


def _mutates(call: ast.Attribute, values: dict[str, Any]) -> bool:
    """By its name, or by its own code, as the `push` of a user's buffer."""
    if call.attr in _MUTATORS or (call.attr.endswith("_") and not call.attr.endswith("__")):
        return True
    kinds = _classes(values.get(getattr(call.value, "attr", "")))
    return any(any(_changed_by(each, {})) for each in _functions(*(vars(kind).get(call.attr) for kind in kinds)))


def _nodes(*code: ast.AST) -> Iterator[ast.AST]:
    return (node for each in code for node in ast.walk(each))


def _attributes(*code: ast.AST) -> set[str]:
    return {node.attr for node in _nodes(*code) if isinstance(node, ast.Attribute)}


def _mentions(*code: ast.AST) -> list[ast.Attribute]:
    return [node for node in _nodes(*code) if isinstance(node, ast.Attribute) and _is_self(node.value)]


def _assigned(functions: Functions) -> set[str]:
    return {node.attr for node in _mentions(*functions) if isinstance(node.ctx, ast.Store)}


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"
