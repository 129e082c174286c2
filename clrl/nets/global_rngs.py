"""The global generators of torch, NumPy and Python. clrl draws from none, but users' layers and plugins do."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from clrl.common.state import State


def save_generators() -> State:
    version, words, gaussian = random.getstate()
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        "numpy": np.random.get_state(legacy=False),
        "python": (version, np.array(words), gaussian),
    }


def restore_generators(state: State) -> None:
    torch.set_rng_state(state["torch"])
    if torch.cuda.is_initialized():
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    np.random.set_state(state["numpy"])
    version, words, gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), gaussian))


@contextmanager
def seeded_generators(seed: int) -> Iterator[None]:
    """Inside, all three follow from `seed`. Afterwards they go on as if nothing had been drawn."""
    before = save_generators()
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        restore_generators(before)
