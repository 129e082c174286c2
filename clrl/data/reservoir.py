"""A fixed-size uniform sample of the states of the visit in progress."""

import numpy as np

from clrl.common.sampling import reservoir_slots
from clrl.common.state import State
from clrl.data.experience import Experience


class Reservoir:
    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self._capacity, self._rng = capacity, rng
        self.clear()

    def clear(self, skip: int = 0) -> None:
        """Drop everything, and let the next `skip` transitions pass."""
        self._columns: dict[str, np.ndarray] = {}
        self._seen, self._skip = 0, skip

    def add(self, experience: Experience) -> None:
        first = min(self._skip, len(experience))
        self._skip -= first
        if first == len(experience):
            return
        entering, slots = reservoir_slots(self._seen, len(experience) - first, self._capacity, self._rng)
        self._seen += len(experience) - first
        for name, values in (("observations", experience.observations), ("actions", experience.actions)):
            self._column(name, values)[slots] = values[first + entering]

    def _column(self, name: str, like: np.ndarray) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.zeros((self._capacity, *like.shape[1:]), like.dtype)
        return self._columns[name]

    @property
    def observations(self) -> np.ndarray:
        return self._columns["observations"][: self._seen]

    @property
    def actions(self) -> np.ndarray:
        return self._columns["actions"][: self._seen]

    def state_dict(self) -> State:
        columns = {name: column[: self._seen] for name, column in self._columns.items()}
        return {"columns": columns, "seen": self._seen, "skip": self._skip}

    def load_state_dict(self, state: State) -> None:
        self.clear(state["skip"])
        self._seen = state["seen"]
        for name, saved in state["columns"].items():
            self._column(name, saved)[: len(saved)] = saved
