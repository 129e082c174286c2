"""Where the agent's visits begin and end: at the sequence's own boundaries, or at inferred ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from clrl.agents.agent import Agent
from clrl.agents.collector import Collector, Stop
from clrl.data.experience import Experience
from clrl.learning.method import Visit
from clrl.runs.inferred_schedule import InferredSchedule
from clrl.runs.session import Session

Collect = Callable[[Stop | None], list[Experience]]


@dataclass
class Boundaries:
    """Each segment is a visit. The session tells the methods of it, since stable-baselines3 needs that too."""

    session: Session
    agent: Agent
    report: Callable[[str], None]

    def start_segment(self) -> None:
        self.agent.start_segment(self.session.segment)

    def play_round(self, collect: Collect) -> tuple[list[Experience], list[Experience]]:
        """What was played, and what is to be learned from."""
        played = collect(None)
        return played, played

    def end_play(self) -> None:
        """The segment's envs have closed."""
        self.agent.end_segment()

    def end_segment(self) -> None:
        if self.session.schedule.tells_boundaries:
            self.report("consolidating")


@dataclass
class InferredBoundaries(Boundaries):
    """A segment's end only changes the envs. A visit ends when the inferrer notices another task."""

    schedule: InferredSchedule
    collector: Collector

    def start_segment(self) -> None:
        if not self.session.position.step:
            self._start_visit()

    def play_round(self, collect: Collect) -> tuple[list[Experience], list[Experience]]:
        inferrer = self.schedule.inferrer
        start, task = inferrer.changes[-1]
        # Methods cannot consolidate a visit in which they saw nothing.
        steps = self.session.position.step - start
        played = collect(lambda observations: inferrer.watch(observations, may_change=steps > 0))
        if inferrer.ran_out:
            self.session.recorder.warn_once(
                "A new task was seen when task_inference.max_tasks were in use, and was taken for the nearest old one."
            )
        if inferrer.task == task:
            return played, [replace(each, source=task) for each in played]
        self._end_visit(Visit(task, steps, is_last=False))
        self.collector.task_envs = [replace(each, task=inferrer.task) for each in self.collector.task_envs]
        self._start_visit()
        # The round's transitions may belong to either task.
        return played, []

    def end_play(self) -> None:
        self.agent.cut_episodes()

    def end_segment(self) -> None:
        start, task = self.schedule.inferrer.changes[-1]
        if self.session.segment is self.schedule.segments[-1] and (steps := self.session.position.step - start) > 0:
            self._end_visit(Visit(task, steps, is_last=True))

    def _start_visit(self) -> None:
        start, task = self.schedule.inferrer.changes[-1]
        steps = self.schedule.settings.expected_steps or max(1, self.schedule.sequence.total_steps - start)
        self.agent.learners.start_visit(Visit(task, steps, is_last=False, is_guess=True))
        self.agent.start_segment(self.schedule.foreseen()[task])

    def _end_visit(self, visit: Visit) -> None:
        self.report("consolidating")
        self.agent.end_segment()
        self.agent.learners.end_visit(visit)
