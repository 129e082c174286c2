"""A task's examples in whole batches, as the agent sees them. No env is stepped."""

from collections.abc import Iterator

import numpy as np

from clrl.common.errors import RunError
from clrl.common.seeding import stream
from clrl.common.state import State
from clrl.envs.protocol import RolloutMetrics
from clrl.tasks.sequence import Segment
from clrl.tasks.task import Task

_TEST_BATCH = 512


def held_out_batches(task: Task) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    examples, encoder = task.recipe.dataset().test, task.encoder()
    for start in range(0, len(examples), _TEST_BATCH):
        inputs, labels = examples[start : start + _TEST_BATCH]
        yield encoder.encode_all(inputs), labels


class ExampleStream:
    """Passes through a task's training examples, each in a new order. It stands where `Envs` would."""

    def __init__(self, task: Task, size: int, segment: Segment, seed: int) -> None:
        self.task, self.size = task, size
        self.steps = 0
        self._examples, self._encoder = task.recipe.dataset().train, task.encoder()
        self._names = (seed, "examples", task.index, segment.start)
        # The first pass is the partial one, so that a visit ends on a whole pass for methods to choose from.
        self._position = -segment.steps % len(self._examples)
        self._pass, self._order = -1, np.empty(0, np.int64)

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The next observations and their labels."""
        parts, end = [], self._position + count
        while self._position < end:
            number, start = divmod(self._position, len(self._examples))
            if number != self._pass:
                self._pass, self._order = number, stream(*self._names, number).permutation(len(self._examples))
            parts.append(self._order[start : start + end - self._position])
            self._position += len(parts[-1])
        self.steps += count
        inputs, labels = self._examples[np.concatenate(parts)]
        return self._encoder.encode_all(inputs), labels

    def take_metrics(self) -> RolloutMetrics:
        """Nothing is played. The agent logs how many examples it got right."""
        return RolloutMetrics(self.task, 0, 0.0, [], self.size)

    def state_dict(self) -> State:
        return {"position": self._position, "examples": len(self._examples)}

    def load_state_dict(self, state: State) -> None:
        if state["examples"] != len(self._examples):
            raise RunError(
                f"task {self.task.name!r} had {state['examples']:,} training examples, and now has "
                f"{len(self._examples):,}. Put back the data that the run started with."
            )
        self._position = state["position"]

    def close(self) -> None:
        """It holds nothing open."""


def example_streams(segment: Segment, batch_size: int, seed: int) -> list[ExampleStream]:
    """The tasks of a joint run share each batch."""
    size = max(1, batch_size // len(segment.tasks))
    return [ExampleStream(task, size, segment, seed) for task in segment.tasks]
