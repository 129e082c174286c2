"""A uniform sample of a stream of unknown length."""

import numpy as np


def reservoir_slots(seen: int, count: int, capacity: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Which of `count` new items enter the sample, and the slot of each (Vitter 1985, algorithm R)."""
    positions = np.arange(seen, seen + count)
    slots = np.where(positions < capacity, positions, rng.integers(positions + 1))
    (entering,) = (slots < capacity).nonzero()
    return entering, slots[entering]
