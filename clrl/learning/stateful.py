"""Declared state: a part lists the attributes that it keeps, and saving and loading follow from the list."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.errors import ConfigError, RunError
from clrl.common.state import State, split_state

_KIND = "clrl.kind"
_BLANKS: dict[str, Callable[[], Any]] = {
    **{kind.__name__: kind for kind in (set, frozenset, Counter, OrderedDict)},
    "Generator": np.random.default_rng,
    "Model": lambda: None,
}


class Stateful:
    kept: ClassVar[tuple[str, ...]] = ()
    """The attributes that a checkpoint holds, beside those that the base classes list.

    Each is a number, text, an array, a tensor, a NumPy generator or anything with a `state_dict`, or a dict, list,
    tuple or set of such.
    """
    caches: ClassVar[tuple[str, ...]] = ()
    """Attributes that training changes and that need no keeping, since they are made anew."""

    @classmethod
    def _kept_keys(cls) -> dict[str, tuple[str, type]]:
        """Each kept attribute and the class that lists it, by its key in the state."""
        keys: dict[str, tuple[str, type]] = {}
        for kind in reversed(cls.__mro__):
            for name in vars(kind).get("kept", ()):
                if (first := keys.setdefault(name.lstrip("_"), (name, kind)))[0] != name:
                    raise ConfigError(f"{cls.__name__}: rename {name!r}, since {first[1].__name__} keeps {first[0]!r}")
        return keys

    def state_dict(self) -> State:
        return {key: _saved(getattr(self, name), not is_own(kind)) for key, (name, kind) in self._kept_keys().items()}

    def load_state_dict(self, state: State) -> None:
        """Restore into a newly built part."""
        for key, (name, kind) in self._kept_keys().items():
            setattr(self, name, self._restored(getattr(self, name, None), state[key], in_place=is_own(kind)))

    def _restored(self, present: Any, saved: Any, in_place: bool) -> Any:
        """clrl's own arrays keep their memory, which views share. A user's may share theirs by mere accident."""
        learner: Any = getattr(self, "learner", None)
        if saved is None:
            return None
        if isinstance(saved, dict) and _KIND in saved:
            present, saved = _blank(saved[_KIND], present), saved["state"]
        if present is None and isinstance(saved, dict) and saved.keys() == {"network"}:
            present = learner.copy()
        if hasattr(present, "load_state_dict"):
            present.load_state_dict(saved)
            return present
        if isinstance(present, np.random.Generator):
            present.bit_generator.state = saved
            return present
        if isinstance(saved, Tensor | np.ndarray):
            if (in_place or getattr(present, "requires_grad", False)) and _is_like(present, saved):
                with torch.no_grad():
                    present[...] = saved
                return present
            return (
                saved.to(learner.device if learner else "cpu", copy=True) if isinstance(saved, Tensor) else saved.copy()
            )
        if isinstance(saved, dict):
            known = present if isinstance(present, dict) else {}
            entries = {key: self._restored(known.get(key), value, in_place) for key, value in saved.items()}
            return (
                defaultdict(known.default_factory, entries) if isinstance(known, defaultdict) else type(known)(entries)
            )
        if isinstance(present, set | frozenset):
            return type(present)(saved)
        if isinstance(saved, list | tuple):
            olds = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
            return type(saved)(self._restored(olds.get(place), value, in_place) for place, value in enumerate(saved))
        return saved


def is_own(kind: type) -> bool:
    return kind.__module__.startswith("clrl.")


def _is_like(present: Any, saved: Tensor | np.ndarray) -> bool:
    return isinstance(present, type(saved)) and (present.shape, present.dtype) == (saved.shape, saved.dtype)


def _saved(value: Any, tagged: bool = False) -> Any:
    """A user's part may have nothing in an attribute when it is new, so that state is `tagged` with its types."""
    if hasattr(value, "state_dict"):
        state = value.state_dict()
    elif isinstance(value, np.random.Generator):
        state = value.bit_generator.state
    elif isinstance(value, Mapping):
        state = {key: _saved(each, tagged) for key, each in value.items()}
    elif isinstance(value, set | frozenset):
        state = sorted(value)
    elif isinstance(value, list | tuple):
        state = (list if isinstance(value, list) else tuple)(_saved(each, tagged) for each in value)
    else:
        return value
    return {_KIND: type(value).__name__, "state": state} if tagged and type(value) not in (dict, list, tuple) else state


def _blank(kind: str, present: Any) -> Any:
    if present is None and kind not in _BLANKS:
        raise RunError(
            f"a kept {kind} cannot be restored, since a new part has none to load it into. Make it in __init__."
        )
    return _BLANKS[kind]() if present is None else present


def state_bytes(state: Any) -> int:
    """The size of the arrays and tensors in some parts, or in their state."""
    arrays: list[np.ndarray] = []
    split_state(_saved(state), arrays)
    return sum(array.nbytes for array in arrays)
