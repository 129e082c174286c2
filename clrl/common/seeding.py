"""Named random streams. Nothing in clrl draws from a global generator."""

import hashlib

import numpy as np


def derive_seed(seed: int, *names: object) -> int:
    """A seed that depends only on `seed` and `names`. It has 32 bits, which every env accepts."""
    text = "\0".join(map(str, (seed, *names)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "little")


def stream(seed: int, *names: object) -> np.random.Generator:
    return np.random.default_rng([seed, derive_seed(seed, *names)])


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))
