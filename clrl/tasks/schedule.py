"""What an agent is told of a sequence, and how far each of its clocks has run."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.envs.spaces.formats import ActionSpace
from clrl.tasks.sequence import Segment, Sequence, Task

Clock = Literal["restart", "per_task", "continue"]
"""What a schedule runs over: each visit, all of a task's visits, or the whole run."""
Progress = Mapping[Clock, float]
"""The share of each clock's span that has passed."""


class Schedule:
    def __init__(self, sequence: Sequence, tells_identity: bool) -> None:
        self.sequence, self.segments, self.tells_identity = sequence, sequence.segments, tells_identity
        self.tells_boundaries = not (sequence.config.hide_boundaries or sequence.config.joint)
        self.has_boundaries = self.tells_boundaries
        """Whether methods hear of any boundaries, true or inferred."""
        for task in sequence.tasks if tells_identity else ():
            if sequence.tasks[task.identity].config.eval_only and task.config.wants("checks"):
                raise ConfigError(
                    f"{task.name!r} would be evaluated under an identity that is never trained, which says nothing of "
                    "the agent. Name a trained task in its evaluate_as, or set hide_identity: true."
                )
        self._task_steps = Counter[int]()
        # The clocks follow the budgets, so an early end moves them on to where the next visit was to start.
        self._steps_before: list[tuple[int, int]] = []
        self._all_steps = 0
        for segment in self.segments:
            self._steps_before.append((self._task_steps[segment.tasks[0].index], self._all_steps))
            self._task_steps[segment.tasks[0].index] += segment.budget
            self._all_steps += segment.budget

    def task_number(self, task: Task, segment: Segment | None = None) -> int:
        """What the agent and its methods call `task`, while training in `segment` or otherwise."""
        if self.tells_identity:
            return task.identity
        return 0 if segment is None or self.sequence.config.hide_boundaries else segment.index

    def visits(self) -> tuple[int, ...]:
        """The task number of each segment."""
        return tuple(self.task_number(segment.tasks[0], segment) for segment in self.segments)

    def action_spaces(self) -> tuple[ActionSpace, ...]:
        """The action space under each task number."""
        tasks = self.sequence.tasks
        if self.tells_identity:
            return tuple(task.actions for task in tasks)
        return (tasks[0].actions,) * (1 if self.sequence.config.hide_boundaries else len(self.segments))

    def foreseen(self) -> list[Segment]:
        """The segments that the agent may size its buffers for."""
        return self.segments

    def results(self) -> State:
        """What it adds to results.json."""
        return {}

    def progress(self, segment: Segment, step: int) -> Progress:
        into, (of_task, of_all) = step - segment.start, self._steps_before[segment.index]
        return {
            "restart": into / segment.budget,
            "per_task": (of_task + into) / self._task_steps[segment.tasks[0].index],
            "continue": (of_all + into) / self._all_steps,
        }
