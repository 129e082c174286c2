"""A long sequence's tasks in a few blocks, so that its tables and figures stay readable."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clrl.evaluation.metrics import Order, last_rows

MOST_SINGLE_TASKS = 24
_MOST_BLOCKS = 10
_MOST_UNTRAINED_BLOCKS = 2


@dataclass(frozen=True)
class Block:
    name: str
    tasks: list[int]


def blocks_of(names: Sequence[str], order: Order) -> list[Block]:
    """In a short sequence, each task is a block. No block mixes trained tasks with those that are only evaluated."""
    if len(names) <= MOST_SINGLE_TASKS:
        return [Block(name, [task]) for task, name in enumerate(names)]
    trained = last_rows(order)
    untrained = [task for task in range(len(names)) if task not in trained]
    return [
        Block(names[tasks[0]] if len(tasks) == 1 else f"{kind} {tasks[0] + 1}–{tasks[-1] + 1}", tasks)
        for kind, parts in (
            ("tasks", _split(sorted(trained), _MOST_BLOCKS)),
            ("untrained", _split(untrained, _MOST_UNTRAINED_BLOCKS)),
        )
        for tasks in parts
    ]


def _split(items: list[int], most: int) -> list[list[int]]:
    size = max(1, -(-len(items) // most))
    return [items[start : start + size] for start in range(0, len(items), size)]


def block_means(values: np.ndarray, blocks: Sequence[Block]) -> np.ndarray:
    """Tasks lie along the last axis. A block with a NaN is NaN, since a mean of the rest would pass for the whole."""
    return np.stack([values[..., block.tasks].mean(-1) for block in blocks], -1)


def condensed(matrix: np.ndarray, blocks: Sequence[Block]) -> tuple[list[int], np.ndarray]:
    """The rows of a long sequence's matrix that are worth showing, and their means over each block.

    They are those nearest to the end of each tenth of the visits, of the rows that have a whole block of tasks.
    """
    means = block_means(matrix, blocks)
    sizes = np.array([len(block.tasks) for block in blocks])
    played = np.flatnonzero((np.isfinite(means) & (sizes > 1)).any(1))
    wanted = [0, *(rows[-1] for rows in _split(list(range(1, len(matrix))), _MOST_BLOCKS))]
    rows = sorted({int(played[np.abs(played - row).argmin()]) for row in wanted}) if len(played) else [0]
    return rows, means[rows]
