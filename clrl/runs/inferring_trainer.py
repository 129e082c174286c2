"""Training under task inference. A true boundary only changes the envs, and an inferred one reaches the agent."""

from dataclasses import replace

from clrl.learning.method import Visit
from clrl.runs.inferred_schedule import InferredSchedule
from clrl.runs.trainer import Trainer


class InferringTrainer(Trainer):
    @property
    def _schedule(self) -> InferredSchedule:
        assert isinstance(self.session.schedule, InferredSchedule)
        return self.session.schedule

    def _start_segment(self) -> None:
        self.collector.open(self.session.segment, self.session.position.step)
        self.session.start_segment()
        if not self.session.position.step:
            self._start_visit()

    def _train_round(self) -> None:
        session, inferrer = self.session, self._schedule.inferrer
        start, task = inferrer.changes[-1]
        # Methods cannot consolidate a visit in which they saw nothing.
        may_change = session.position.step > start
        (experience,) = self._collect(until=lambda observations: inferrer.watch(observations, may_change))
        if inferrer.task == task:
            self._learn([replace(experience, source=task)])
        else:
            # The round's transitions may belong to either task, so nothing learns from them.
            self._end_visit(Visit(task, session.position.step - start, is_last=False))
            self.collector.task_envs = [replace(feed, task=inferrer.task) for feed in self.collector.task_envs]
            self._start_visit()
        if inferrer.ran_out:
            session.recorder.warn_once(
                "A new task was seen when task_inference.max_tasks were in use, and was taken for the nearest old one."
            )
        self._end_round([experience])

    def _start_visit(self) -> None:
        schedule = self._schedule
        start, task = schedule.inferrer.changes[-1]
        steps = schedule.settings.expected_steps or max(1, schedule.sequence.total_steps - start)
        self.agent.learners.start_visit(Visit(task, steps, is_last=False, is_guess=True))
        self.agent.start_segment(schedule.foreseen()[task])

    def _end_visit(self, visit: Visit) -> None:
        self._report("consolidating")
        self.agent.end_segment()
        self.agent.learners.end_visit(visit)

    def _end_segment(self) -> None:
        session, (start, task) = self.session, self._schedule.inferrer.changes[-1]
        self.agent.cut_episodes()
        if session.segment is self._schedule.segments[-1] and session.position.step > start:
            self._end_visit(Visit(task, session.position.step - start, is_last=True))
        session.end_segment(self.agent.kept_bytes())
