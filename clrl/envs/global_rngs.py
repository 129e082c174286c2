"""The global generators of NumPy and Python, for envs that draw from them rather than from their own."""

import random
from typing import Any, Self

import numpy as np

from clrl.common.seeding import derive_seed
from clrl.common.state import State


def seed_globally(seed: int) -> None:
    # Derived, so that they do not repeat the stream that the env makes from the same seed.
    np.random.seed(derive_seed(seed, "numpy"))
    random.seed(derive_seed(seed, "python"))


class Generators:
    """One env's own state of both. Inside a `with` block, it stands in for the process's."""

    def __init__(self, seed: int) -> None:
        self._numpy: Any = np.random.MT19937(0)
        self._python = random.getstate()
        self.seed(seed)

    def seed(self, seed: int) -> None:
        with self:
            seed_globally(seed)

    def __enter__(self) -> Self:
        self._swap()
        return self

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        outer = np.random.get_bit_generator(), random.getstate()  # type: ignore[attr-defined]
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        random.setstate(self._python)
        self._numpy, self._python = outer

    def fingerprint(self) -> int:
        """Changes with any draw."""
        state = self._numpy.state["state"]
        return hash((state["key"].tobytes(), state["pos"], self._python))

    def state_dict(self) -> State:
        version, words, gaussian = self._python
        return {"numpy": self._numpy.state, "python": (version, np.array(words), gaussian)}

    def load_state_dict(self, state: State) -> None:
        version, words, gaussian = state["python"]
        self._numpy.state, self._python = state["numpy"], (version, tuple(words.tolist()), gaussian)
