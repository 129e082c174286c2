"""Declared state: a part lists the attributes that it keeps, and saving and loading follow from the list."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.state import State, split_state


class Stateful:
    kept: ClassVar[tuple[str, ...]] = ()
    """The attributes that a checkpoint holds, beside those that the base classes list.

    Each is a number, text, an array, a tensor, a NumPy generator or anything with a `state_dict`, or a dict, list,
    tuple or set of such.
    """
    caches: ClassVar[tuple[str, ...]] = ()
    """Attributes that training changes and that need no keeping, since they are made anew."""

    @property
    def device(self) -> torch.device:
        """Where restored tensors go."""
        return torch.device("cpu")

    @classmethod
    def kept_attributes(cls) -> list[str]:
        return list(dict.fromkeys(name for kind in reversed(cls.__mro__) for name in vars(kind).get("kept", ())))

    def state_dict(self) -> State:
        return {name.lstrip("_"): _saved(getattr(self, name)) for name in self.kept_attributes()}

    def load_state_dict(self, state: State) -> None:
        """Restore into a newly built part. Arrays and tensors keep their memory if their shapes agree."""
        for name in self.kept_attributes():
            setattr(self, name, self._restored(getattr(self, name, None), state[name.lstrip("_")]))

    def _stand_in(self, saved: Any) -> Any:
        """Something to load `saved` into, where a new part has nothing yet."""
        return None

    def _restored(self, present: Any, saved: Any) -> Any:
        present = self._stand_in(saved) if present is None else present
        if saved is None:
            return None
        if hasattr(present, "load_state_dict"):
            present.load_state_dict(saved)
            return present
        if isinstance(present, np.random.Generator):
            present.bit_generator.state = saved
            return present
        if isinstance(saved, Tensor | np.ndarray):
            return self._restored_array(present, saved)
        if isinstance(saved, dict):
            known = present if isinstance(present, dict) else {}
            entries = {key: self._restored(known.get(key), value) for key, value in saved.items()}
            return (
                defaultdict(known.default_factory, entries) if isinstance(known, defaultdict) else type(known)(entries)
            )
        if isinstance(present, set | frozenset):
            return type(present)(saved)
        if isinstance(saved, list | tuple):
            olds = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
            return type(saved)(self._restored(olds.get(place), value) for place, value in enumerate(saved))
        return saved

    def _restored_array(self, present: Any, saved: Tensor | np.ndarray) -> Any:
        fits = isinstance(present, type(saved)) and (present.shape, present.dtype) == (saved.shape, saved.dtype)
        if not fits:
            return saved.to(self.device, copy=True) if isinstance(saved, Tensor) else saved.copy()
        with torch.no_grad():
            present[...] = saved
        return present


def _saved(value: Any) -> Any:
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, Mapping):
        return {key: _saved(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_saved, value))
    return value


def state_bytes(state: Any) -> int:
    """The size of the arrays and tensors in some parts, or in their state."""
    arrays: list[np.ndarray] = []
    split_state(_saved(state), arrays)
    return sum(array.nbytes for array in arrays)
