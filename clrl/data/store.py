"""A fixed number of slots, shared by all tasks."""

from collections.abc import Mapping

import numpy as np

from clrl.common.sampling import reservoir_slots
from clrl.common.state import State

_EMPTY = -1


class Memory:
    """A slot holds one entry of each named column. Columns are padded where tasks differ in their last axis."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._tasks = np.full(capacity, _EMPTY)
        self._columns: dict[str, np.ndarray] = {}
        self._widths: dict[int, dict[str, int]] = {}
        self._offered = 0

    def admit(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Which of `count` new entries to keep, and where, for a uniform sample of all that were offered."""
        entering, slots = reservoir_slots(self._offered, count, self.capacity, rng)
        self._offered += count
        return entering, slots

    def write(self, slots: np.ndarray, task: int, entries: Mapping[str, np.ndarray]) -> None:
        self._tasks[slots] = task
        for name, values in entries.items():
            column = self._columns.get(name)
            if column is None or column.shape[-1] < values.shape[-1]:
                self._columns[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
                if column is not None:
                    self._columns[name][..., : column.shape[-1]] = column
            self._columns[name][slots, ..., : values.shape[-1]] = values
            self._widths.setdefault(task, {})[name] = values.shape[-1]

    def read(self, slots: np.ndarray, task: int) -> dict[str, np.ndarray]:
        return {name: self._columns[name][slots, ..., :width] for name, width in self._widths[task].items()}

    def column(self, name: str) -> np.ndarray:
        return self._columns[name]

    def slots_of(self, task: int) -> np.ndarray:
        return (self._tasks == task).nonzero()[0]

    def free_slots(self) -> np.ndarray:
        return self.slots_of(_EMPTY)

    def used_slots(self) -> np.ndarray:
        return (self._tasks != _EMPTY).nonzero()[0]

    def task_of(self, slots: np.ndarray) -> np.ndarray:
        return self._tasks[slots]

    def tasks(self) -> list[int]:
        return np.bincount(self._tasks[self._tasks != _EMPTY]).nonzero()[0].tolist()

    def drop(self, slots: np.ndarray) -> None:
        self._tasks[slots] = _EMPTY
        for column in self._columns.values():
            column[slots] = 0

    @property
    def nbytes(self) -> int:
        return len(self.used_slots()) * sum(column[0].nbytes for column in self._columns.values())

    def state_dict(self) -> State:
        return {"tasks": self._tasks, "columns": self._columns, "widths": self._widths, "offered": self._offered}

    def load_state_dict(self, state: State) -> None:
        self._tasks[:] = state["tasks"]
        self._columns = {name: column.copy() for name, column in state["columns"].items()}
        self._widths, self._offered = state["widths"], state["offered"]
