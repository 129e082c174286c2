"""Parts that no module's text describes: those of a script or a notebook, and those that a function has made.

A script changes for many reasons, so only a part's own code counts, with the values that it reads.
"""

import dis
import hashlib
import re
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

# In a function's instructions: a variable that is assigned, a container that is filled, a class's counter.
_CHANGED = re.compile(
    r"STORE_(?:GLOBAL|DEREF):(\w+)"
    r"|(?:GLOBAL|DEREF|ATTR):(\w+) (?:\w+:(?:append|extend|add|update|setdefault) |\S+ (?:STORE_SUBSCR|COPY:2))"
    r"|(?:GLOBAL|DEREF|CALL):\w+ (?:COPY:1 LOAD_ATTR|STORE_ATTR):(\w+)"
)


class Objects:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        """Those that the objects lead into, whose text says the rest."""
        self.words: set[str] = set()
        self.literals: set[str] = set()
        self.lines: list[str] = []
        """A sketch of their code, which tells the files that it reads from those that it writes."""
        self._texts: dict[tuple[str, str], list[str]] = {}
        self._state: set[str] = set()
        self._seen: dict[int, object] = {}

    def add(self, name: str, value: Any, owner: str = "") -> None:
        self._note_texts({name: value})
        self._texts.setdefault((owner, name), []).append(self._describe(value))

    def _note_texts(self, values: Mapping[Any, Any]) -> None:
        self.lines += [f"{name} = {each}" for name, each in values.items() if isinstance(each, str | PurePath)]

    def texts(self) -> dict[str, str]:
        """Without what the code itself changes, such as a counter or a list of results."""
        kept = {key: texts for key, texts in self._texts.items() if key[1] not in self._state}
        return {".".join(filter(None, key)): "\n".join(sorted(set(texts))) for key, texts in kept.items()}

    def _describe(self, value: Any) -> str:
        if isinstance(value, str | PurePath):
            self.literals.add(str(value))
        if value is None or isinstance(value, str | PurePath | bytes | int | float | range | np.generic):
            return repr(value)
        if hasattr(type(value), "__array__"):
            array = np.asarray(value.detach().cpu().double() if isinstance(value, torch.Tensor) else value)
            return repr(array.tolist()) if array.dtype.hasobject else hashlib.sha256(array.tobytes()).hexdigest()
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if id(value) in self._seen:
            return "itself"
        self._seen[id(value)] = value
        self._note_texts(value if isinstance(value, Mapping) else {})
        members = [self._describe(member) for member in _members(value)]
        del self._seen[id(value)]
        return repr(sorted(members) if isinstance(value, set | frozenset) else members)

    def _definition(self, value: Any) -> str:
        name = value.__qualname__
        self.modules.add(value.__module__ or "")
        self.words.add(name.partition(".")[0])
        is_made = "<" in name and not str(value.__module__).startswith(("clrl", "torch", "gymnasium", "pydantic"))
        if (value.__module__ == "__main__" or is_made) and id(value) not in self._seen:
            self._seen[id(value)] = value
            if isinstance(value, type):
                self.add(name, value.__bases__)
                for key, member in vars(value).items():
                    if isinstance(member, FunctionType) or not key.startswith(("__", "_abc_")):
                        self.add(key, member, name)
            else:
                code = value.__code__
                arguments = reversed(code.co_varnames[: code.co_argcount])
                defaults = dict(zip(arguments, reversed(value.__defaults__ or ()), strict=False))
                self.add(name, [code, defaults, value.__kwdefaults__])
                for key, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                    # A variable that has no value yet.
                    with suppress(ValueError):
                        self.add(key, cell.cell_contents)
                for key in sorted(_globals_of(code) & value.__globals__.keys()):
                    self.add(key, value.__globals__[key])
        return name

    def _code(self, code: CodeType) -> str:
        self.words.update(code.co_names, code.co_varnames)
        steps = " ".join(f"{step.opname}:{step.argval}" for step in dis.get_instructions(code))
        self.modules.update(re.findall(r"IMPORT_NAME:(\S+)", steps))
        for _, line in groupby(dis.get_instructions(code), lambda step: step.positions and step.positions.lineno):
            self.lines.append(" ".join(map(_sketched, line)))
        self._state.update(*_CHANGED.findall(steps))
        return self._describe([code.co_code, code.co_names, code.co_consts])


def _sketched(step: dis.Instruction) -> str:
    """Any name that is loaded may be called."""
    if step.opname.startswith("STORE"):
        return f"{step.argval} = "
    return repr(step.argval) if step.opname == "LOAD_CONST" else f"{step.argval}("


def _globals_of(code: CodeType) -> set[str]:
    inner = (_globals_of(each) for each in code.co_consts if isinstance(each, CodeType))
    return {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}.union(*inner)


def _members(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Namespace | SimpleNamespace) or type(value).__module__ == "__main__":
        return [type(value), getattr(value, "__dict__", None)]
    if isinstance(value, torch.nn.Module):
        return [type(value), value.state_dict()]
    return [type(value), *(getattr(value, key, None) for key in ("__func__", "fget", "func"))]
