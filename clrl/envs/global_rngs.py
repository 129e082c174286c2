"""Seeding what an env draws from beside its `np_random`: the global generators, and the system's entropy."""

import itertools
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from clrl.common.seeding import derive_seed
from clrl.common.state import State

_MARK = 0xC1A1 << 32
"""The upper bits of the entropy that `seeded_entropy` hands out, by which its generators are known again."""


@contextmanager
def seeded_entropy(seed: int) -> Iterator[None]:
    """Inside, a NumPy generator that is made without a seed follows from this one."""
    module: Any = np.random.bit_generator
    system, calls = module.randbits, itertools.count()
    module.randbits = lambda _: _MARK | derive_seed(seed, "entropy", next(calls))
    try:
        yield
    finally:
        module.randbits = system


def unseeded_generators(owners: Iterable[object]) -> list[Any]:
    """The bit generators, made under `seeded_entropy`, that these objects or their attributes hold."""
    held = [value for owner in owners for value in vars(owner).values()]
    held += [inner for value in held for inner in getattr(value, "__dict__", {}).values()]
    generators: list[Any] = [value.bit_generator for value in held if isinstance(value, np.random.Generator)]
    entropies = [getattr(each.seed_seq, "entropy", None) for each in generators]
    return [g for g, e in zip(generators, entropies, strict=True) if isinstance(e, int) and e >> 32 == _MARK >> 32]


def reseed(generators: list[Any], seed: int) -> None:
    for place, generator in enumerate(generators):
        generator.state = type(generator)(derive_seed(seed, "own", place)).state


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
