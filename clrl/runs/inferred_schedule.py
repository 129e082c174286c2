"""A schedule that tells the agent only what an inferrer has made of its observations."""

from collections.abc import Sequence as Rows
from dataclasses import asdict, replace

import numpy as np

from clrl.agents.agent import Agent
from clrl.common.seeding import stream
from clrl.common.state import State
from clrl.envs.spaces.formats import ActionSpace
from clrl.evaluation.episodes import Policy
from clrl.evaluation.inference import InferenceScore, score_inference
from clrl.evaluation.settings import EvaluationSettings
from clrl.learning.learner import Learner
from clrl.methods.inference.curl import CURL
from clrl.methods.inference.forget_me_not import ForgetMeNot
from clrl.methods.inference.inferrer import INFERRER, Inferrer
from clrl.methods.inference.settings import CURLSettings, InferenceSettings
from clrl.tasks.schedule import Progress, Schedule
from clrl.tasks.sequence import Segment, Sequence, Task

# Where the clock waits in a visit that outlasts the guess, if at its end the agent would learn nothing.
_OVERDUE = 0.9


class InferredSchedule(Schedule):
    inferrer: Inferrer

    def __init__(self, sequence: Sequence, settings: InferenceSettings, rate_falls_to_zero: bool) -> None:
        super().__init__(sequence, tells_identity=False)
        self.settings, self.tells_boundaries, self.has_boundaries = settings, False, True
        self._overdue = _OVERDUE if rate_falls_to_zero else 1.0

    def attach_inferrer(self, learner: Learner, seed: int) -> None:
        kind: type[Inferrer] = CURL if isinstance(self.settings, CURLSettings) else ForgetMeNot
        self.inferrer = kind(self.settings, learner, stream(seed, "method", INFERRER))
        learner.attach(INFERRER, self.inferrer)

    def task_number(self, task: Task, segment: Segment | None = None) -> int:
        """In training, the inferred task. Otherwise it serves probes and exports, and is the best match so far."""
        names = self._score().true_task_of if segment is None and any(self.inferrer.steps) else []
        return names.index(task.index) if task.index in names else self.inferrer.task

    def visits(self) -> tuple[int, ...]:
        return tuple(range(self.settings.max_tasks))

    def action_spaces(self) -> tuple[ActionSpace, ...]:
        return (self.sequence.tasks[0].actions,) * self.settings.max_tasks

    def foreseen(self) -> list[Segment]:
        """Any task may last for the whole run."""
        first, steps = self.sequence.tasks[0], self.sequence.total_steps
        return [Segment(task, (replace(first, index=task),), 0, steps) for task in self.visits()]

    def progress(self, segment: Segment, step: int) -> Progress:
        whole, expected = step / self.sequence.total_steps, self.settings.expected_steps
        visit = whole if expected is None else (step - self.inferrer.changes[-1][0]) / expected
        return {"restart": visit if visit < 1 else self._overdue, "per_task": whole, "continue": whole}

    def policy(self, agent: Agent, settings: EvaluationSettings, has_episodes: bool) -> Policy:
        """Plays under the task that best explains the episode so far, since one frame can look like another task's."""
        policies = [agent.policy(task, settings.greedy, settings.epsilon) for task in range(self.inferrer.found)]
        # An episode is known by its random generator.
        so_far: dict[np.random.Generator, np.ndarray] = {}

        def act(observations: np.ndarray, rngs: Rows[np.random.Generator]) -> np.ndarray:
            nonlocal so_far
            evidence = self.inferrer.evidence(observations)
            if has_episodes:
                so_far = {rng: so_far.get(rng, 0) + latest for rng, latest in zip(rngs, evidence, strict=True)}
                evidence = np.array([so_far[rng] for rng in rngs])
            tasks, actions = evidence.argmax(1), dict[int, np.ndarray]()
            for task in np.unique(tasks):
                (rows,) = (tasks == task).nonzero()
                actions.update(zip(rows, policies[task](observations[rows], [rngs[row] for row in rows]), strict=True))
            return np.array([actions[row] for row in range(len(tasks))])

        return act

    def _score(self) -> InferenceScore:
        true = [(segment.start, segment.tasks[0].index) for segment in self.segments]
        return score_inference(true, self.inferrer.changes, sum(self.inferrer.steps))

    def results(self) -> State:
        if not any(self.inferrer.steps):
            return {}
        figures = asdict(self._score())
        return {
            "metrics": {"inference_accuracy": figures.pop("accuracy")},
            "inference": {"tasks_found": self.inferrer.found, "changes": self.inferrer.changes, **figures},
        }
