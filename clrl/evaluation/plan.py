"""Which tasks each evaluation plays, and at which boundaries the run is saved.

Boundary 0 is before training, and boundary n is after n segments.
"""

from itertools import chain

from clrl.evaluation.settings import EvaluationSettings
from clrl.tasks.sequence import Sequence, Task

_MOST_SAVES = 100


class EvaluationPlan:
    def __init__(self, sequence: Sequence, settings: EvaluationSettings) -> None:
        self._sequence, self._settings = sequence, settings
        self.is_sparse = settings.tasks != "all"
        self._saves_every = -(-len(sequence.segments) // _MOST_SAVES) if self.is_sparse else 1

    def _is_full(self, boundary: int) -> bool:
        every = self._settings.full_every
        return boundary in (0, len(self._sequence.segments)) or (every > 0 and boundary % every == 0)

    def tasks(self, boundary: int, at_boundary: bool) -> list[Task]:
        """At that boundary, or else during the segment after it."""
        if not self.is_sparse or (at_boundary and self._is_full(boundary)):
            return self._sequence.tasks
        current = boundary - at_boundary
        segments = self._sequence.segments[0 if self._settings.tasks == "seen" else current : current + 1]
        indices = {task.index for task in chain.from_iterable(segment.tasks for segment in segments)}
        return [self._sequence.tasks[index] for index in sorted(indices)]

    def saves(self, boundary: int, at_boundary: bool) -> bool:
        """What is saved grows with the sequence, so saving it at every evaluation would cost its length squared."""
        if self._saves_every == 1:
            return True
        return at_boundary and (boundary % self._saves_every == 0 or self._is_full(boundary))

    def warnings(self) -> list[str]:
        is_idle = self._settings.full_every and not self.is_sparse
        return ["evaluation.full_every changes nothing while evaluation.tasks is all."] if is_idle else []
