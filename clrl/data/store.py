"""The one store of rows, for every method that holds states."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clrl.common.sampling import reservoir_slots
from clrl.common.state import State
from clrl.data.experience import Experience

_EMPTY = -1


def _corner(slots: np.ndarray, shape: tuple[int, ...]) -> Any:
    """The index of these rows, without their padding."""
    return (slots, *map(slice, shape))


class Store:
    """A fixed number of slots. A row belongs to one task, and has an entry in each named column.

    `add` keeps a uniform sample of a stream. For any other rule, choose the slots and `write` to them.
    """

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.capacity, self._rng = capacity, rng
        self.clear()

    def clear(self, skip: int = 0) -> None:
        """Drop everything, and let the next `skip` transitions pass."""
        self._tasks = np.full(self.capacity, _EMPTY)
        self._columns: dict[str, np.ndarray] = {}
        self._shapes: dict[int, dict[str, tuple[int, ...]]] = {}
        """Of each task's entries. A column is padded to the largest."""
        self._end = 0
        """No slot from here on has been written."""
        self._offered, self._skip = 0, skip

    def add(self, experience: Experience) -> None:
        """Offer each observation and its action to the sample."""
        first = min(self._skip, len(experience))
        self._skip -= first
        if first < len(experience):
            entering, slots = self.admit(len(experience) - first)
            columns = {"observations": experience.observations, "actions": experience.actions}
            self.write(slots, experience.task, {name: values[first + entering] for name, values in columns.items()})

    @property
    def observations(self) -> np.ndarray:
        return self.column("observations")

    @property
    def actions(self) -> np.ndarray:
        return self.column("actions")

    def admit(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Which of `count` new rows to keep, and where, for a uniform sample of all that were offered."""
        entering, slots = reservoir_slots(self._offered, count, self.capacity, self._rng)
        self._offered += count
        return entering, slots

    def oldest_slots(self, count: int) -> np.ndarray:
        """Where `count` new rows go, if the store is to hold the latest."""
        self._offered += count
        return np.arange(self._offered - count, self._offered) % self.capacity

    def write(self, slots: np.ndarray, task: int, entries: Mapping[str, np.ndarray]) -> None:
        self._tasks[slots] = task
        self._end = max(self._end, int(slots.max(initial=-1)) + 1)
        for name, values in entries.items():
            self._shapes.setdefault(task, {})[name] = values.shape[1:]
            self._widened(name, values)[_corner(slots, values.shape[1:])] = values

    def _widened(self, name: str, like: np.ndarray) -> np.ndarray:
        column = self._columns.get(name)
        if column is None or column.shape[1:] < like.shape[1:]:
            self._columns[name] = np.zeros((self.capacity, *like.shape[1:]), like.dtype)
            if column is not None:
                self._columns[name][*map(slice, column.shape)] = column
        return self._columns[name]

    def read(self, slots: np.ndarray, task: int) -> dict[str, np.ndarray]:
        return {name: self._columns[name][_corner(slots, shape)] for name, shape in self._shapes[task].items()}

    def column(self, name: str) -> np.ndarray:
        """A view, by slot."""
        return self._columns[name][: self._end]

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
        rows = {"tasks": self._tasks[: self._end], "columns": {name: self.column(name) for name in self._columns}}
        return rows | {"shapes": self._shapes, "offered": self._offered, "skip": self._skip}

    def load_state_dict(self, state: State) -> None:
        self.clear(state["skip"])
        self._end, self._offered = len(state["tasks"]), state["offered"]
        self._tasks[: self._end] = state["tasks"]
        self._shapes = {task: dict(shapes) for task, shapes in state["shapes"].items()}
        for name, saved in state["columns"].items():
            self._widened(name, saved)[: self._end] = saved
