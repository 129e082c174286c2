"""Seeding what an env draws from beside its `np_random`: the global generators, and the system's entropy."""

import gc
import random
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, Self, TypeVar

import numpy as np

from clrl.common.seeding import derive_seed
from clrl.common.state import State

Built = TypeVar("Built")


def seed_globally(seed: int) -> None:
    # Derived, so that they do not repeat the stream that the env makes from the same seed.
    np.random.seed(derive_seed(seed, "numpy"))
    random.seed(derive_seed(seed, "python"))


class Generators:
    """Those of one env. Inside a `with` block, its own state of the global ones stands in for the process's."""

    def __init__(self, seed: int) -> None:
        self._first_seed = seed
        self._numpy: Any = np.random.MT19937(0)
        self._python = random.getstate()
        self.entropies: list[int] = []
        """What stood in for the system's entropy, for each generator that the constructor made without a seed."""
        self._unseeded: list[Any] = []
        self.seed(seed)

    def build(self, make: Callable[[], Built]) -> Built:
        """Makes the env, so that what its constructor draws, such as a layout, follows from the seed."""

        def entropy(_bits: int) -> int:
            self.entropies.append(derive_seed(self._first_seed, "entropy", len(self.entropies)))
            return self.entropies[-1]

        # NumPy has no public way to seed the generators that other code makes. All of them draw from this function.
        module: Any = np.random.bit_generator
        system, module.randbits = module.randbits, entropy
        try:
            with self:
                env = make()
        finally:
            module.randbits = system
        for each in _generators_in(env) if self.entropies else ():
            if isinstance(used := getattr(each.seed_seq, "entropy", None), int) and used in self.entropies:
                self._unseeded.append(each)
        return env

    def seed(self, seed: int) -> None:
        with self:
            seed_globally(seed)
        # Every copy was built from one seed, and would otherwise go on to draw the same numbers.
        for each in self._unseeded:
            each.state = type(each)(derive_seed(seed, each.seed_seq.entropy, *each.seed_seq.spawn_key)).state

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
        """Changes with any draw from the global generators."""
        state = self._numpy.state["state"]
        return hash((state["key"].tobytes(), state["pos"], self._python))

    def state_dict(self) -> State:
        version, words, gaussian = self._python
        return {"numpy": self._numpy.state, "python": (version, np.array(words), gaussian)}

    def load_state_dict(self, state: State) -> None:
        version, words, gaussian = state["python"]
        self._numpy.state, self._python = state["numpy"], (version, tuple(words.tolist()), gaussian)


def _generators_in(env: object) -> Iterator[Any]:
    """The bit generators that it holds, at any depth."""
    held, seen = [env], {id(env)}
    for each in held:
        if isinstance(each, np.random.BitGenerator):
            yield each
        elif not isinstance(each, type | ModuleType):
            # A function's globals lead to everything in the process.
            for inner in each.__closure__ or () if isinstance(each, FunctionType) else gc.get_referents(each):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    held.append(inner)
