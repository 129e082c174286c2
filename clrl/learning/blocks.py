"""The parameters, grouped by the tasks that train them."""

from collections import defaultdict
from collections.abc import Iterable

from torch import Tensor

from clrl.nets.network import Network

Blocks = dict[frozenset[int], list[Tensor]]


def blocks_of(network: Network, n_tasks: int) -> Blocks:
    tasks_of: dict[Tensor, set[int]] = {parameter: set() for parameter in network.parameters()}
    for task in range(n_tasks):
        for parameter in network.trainable(task):
            tasks_of[parameter].add(task)
    blocks = defaultdict[frozenset[int], list[Tensor]](list)
    for parameter, tasks in tasks_of.items():
        blocks[frozenset(tasks)].append(parameter)
    return dict(blocks)


class BlockIndex:
    """Which spans of the flat vector an update may move. Looking them up does not grow with the number of tasks."""

    def __init__(self, blocks: Blocks, spans: list[slice], n_tasks: int) -> None:
        self._spans = spans
        self._of_task: list[list[int]] = [[] for _ in range(n_tasks)]
        for number, owners in enumerate(blocks):
            for task in owners:
                self._of_task[task].append(number)

    def used(self, tasks: Iterable[int]) -> list[int]:
        return sorted({number for task in tasks for number in self._of_task[task]})

    def idle_spans(self, used: list[int]) -> list[slice]:
        starts = [0, *(self._spans[number].stop for number in used)]
        stops = [*(self._spans[number].start for number in used), self._spans[-1].stop]
        return [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]
