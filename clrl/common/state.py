"""Explicit state: nested plain data, split into JSON and arrays so that it is stored without pickle."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

State = dict[str, Any]


def split_state(state: Any, arrays: list[np.ndarray]) -> Any:
    """The JSON form of `state`. Its arrays are appended to `arrays`, without being copied."""

    def stored(kind: str, array: np.ndarray) -> State:
        if array.dtype.kind not in "biuf":
            raise TypeError(f"an array of {array.dtype} cannot be saved")
        arrays.append(array)
        return {kind: len(arrays) - 1}

    if isinstance(state, np.ndarray):
        return stored("array", state)
    if isinstance(state, np.generic):
        return stored("scalar", np.asarray(state))
    if isinstance(state, bytes):
        return stored("bytes", np.frombuffer(state, np.uint8))
    if hasattr(state, "detach"):
        return stored("tensor", state.detach().cpu().numpy())
    if isinstance(state, float) and not math.isfinite(state):
        return {"float": repr(state)}
    if state is None or isinstance(state, str | int | float):
        return state
    if isinstance(state, list):
        return [split_state(item, arrays) for item in state]
    if isinstance(state, tuple):
        return {"tuple": split_state(list(state), arrays)}
    if isinstance(state, Mapping):
        return {"dict": [split_state([key, value], arrays) for key, value in state.items()]}
    raise TypeError(f"a {type(state).__name__} cannot be saved; use numbers, text, arrays, lists and dicts")


def join_state(tree: Any, arrays: list[np.ndarray], as_tensor: Any = np.asarray) -> Any:
    """The inverse of `split_state`. `as_tensor` turns an array back into a tensor."""

    def join(node: Any) -> Any:
        if isinstance(node, list):
            return [join(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        return readers[kind](content)

    readers: dict[str, Any] = {
        "array": lambda index: arrays[index],
        "scalar": lambda index: arrays[index][()],
        "bytes": lambda index: arrays[index].tobytes(),
        "tensor": lambda index: as_tensor(arrays[index]),
        "float": float,
        "tuple": lambda items: tuple(join(items)),
        "dict": lambda pairs: dict(join(pairs)),
    }
    return join(tree)
