"""Writing down everything that a run reports."""

import logging
from collections.abc import Mapping

import numpy as np

from clrl.common.seeding import stream
from clrl.common.state import State
from clrl.envs.vector.vector_env import RolloutMetrics
from clrl.evaluation.blocks import blocks_of
from clrl.evaluation.episodes import Episode
from clrl.evaluation.evaluator import Evaluation
from clrl.evaluation.scoreboard import Scoreboard, mean_and_error, success_rate
from clrl.learning.learner import Learner
from clrl.runs.records import dashboard
from clrl.runs.records.training_sums import TrainingSums
from clrl.runs.storage.folder import RunFolder, write_json
from clrl.runs.storage.logs import Logs, csv_text, slugs
from clrl.runs.storage.results import Results
from clrl.tasks.sequence import Segment, Sequence, Task

_log = logging.getLogger("clrl")
_MOST_IMAGES = 10
_LEARNED = (
    "A task counts as learned once it beats a random policy by two standard errors, and by a twentieth of the range "
    "from low to high if that is known."
)


class Recorder:
    logs: Logs

    def __init__(
        self, folder: RunFolder, sequence: Sequence, scoreboard: Scoreboard, seed: int, is_sparse: bool
    ) -> None:
        self.folder, self.sequence, self.scoreboard, self.seed = folder, sequence, scoreboard, seed
        names = [task.name for task in sequence.tasks]
        self.tags = slugs(names)
        self._blocks = blocks_of(names, [[task.index for task in segment.tasks] for segment in sequence.segments])
        self._is_long = len(self._blocks) < len(names)
        # Thousands of curves with a few points each would bury the others.
        self._has_task_curves = not (self._is_long and is_sparse)
        self.warnings: list[str] = []
        self.costs: list[State] = []
        """What each finished segment took and left stored."""
        self._training = TrainingSums()

    def open(self, config: State, state: State | None = None) -> None:
        """Start the logs, or continue them from a checkpoint's state."""
        self.logs = Logs(self.folder, state["logs"] if state else {})
        if state is None:
            for summary in dashboard.opening_summaries(config, self._is_long):
                self.logs.summary(0, summary)
        else:
            self.scoreboard.load_state_dict(state["scoreboard"])
            self.warnings, self.costs = state["warnings"], state["costs"]
            self._training = TrainingSums(state["episodes"])

    def warn_once(self, *messages: str) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                _log.warning("%s", message)

    def _named(self, task: Task) -> str:
        """A long sequence gives each warning once, rather than once for each task."""
        return "some tasks" if self._is_long else repr(task.name)

    def _is_pictured(self, boundary: int) -> bool:
        total = len(self.sequence.segments)
        return (total - boundary) % -(-total // _MOST_IMAGES) == 0

    def add_costs(self, segment: Segment, costs: State) -> None:
        if costs["updates"] == (self.costs[-1]["updates"] if self.costs else 0):
            name = self._named(segment.tasks[0])
            self.warn_once(f"No update was made on {name}: learning_starts is not below its steps.")
        self.costs.append(costs)

    def add_metrics(self, play: RolloutMetrics) -> None:
        self._training.add(play)

    def log_training(self, step: int, segment: Segment, scalars: Mapping[str, float]) -> None:
        values = {**scalars, **self._training.take_means(self.tags if self._has_task_curves else None)}
        if len(segment.tasks) == 1:
            (task,) = segment.tasks
            present = task.at((step - segment.start) / segment.steps).recipe.values()
            values["sequence/task"] = task.index
            values |= {f"sequence/{name}": value for name, value in present.items() if name != "task"}
        self.logs.scalars(step, values)

    def log_evaluation(self, step: int, at_boundary: bool, evaluation: Evaluation) -> None:
        """At a boundary, the scoreboard has its row already."""
        # Evaluations at a boundary carry the number of the segment that has just ended.
        segment = len(self.scoreboard.returns) - at_boundary
        self.log_episodes(step, segment, at_boundary, evaluation)
        if at_boundary and step:
            self._record_boundary(step, segment)

    def log_episodes(
        self, step: int, segment: int, at_boundary: bool, evaluation: Evaluation, is_whole: bool = True
    ) -> None:
        """Only a whole evaluation gives averages over tasks."""
        values = dict(evaluation.probes)
        by_task = {
            index: self._record_task((step, segment, int(at_boundary)), self.sequence.tasks[index], episodes)
            for index, episodes in evaluation.episodes.items()
        }
        for index, figures in by_task.items() if self._has_task_curves else ():
            values |= {f"eval/{self.tags[index]}/{name}": value for name, value in figures.items()}
        if self._is_long and is_whole:
            values |= dashboard.averages(by_task, self._blocks, self.sequence.segments, segment)
        self.logs.scalars(step, values)

    def _record_task(self, when: tuple[int, ...], task: Task, episodes: list[Episode]) -> dict[str, float]:
        normalized, names = self.scoreboard.normalized, (task.index, csv_text(task.name))
        self.logs.episodes(
            (*when, *names, n, e.total, normalized(task, e.measured), e.length, int(e.capped), e.success)
            for n, e in enumerate(episodes)
        )
        if any(episode.capped for episode in episodes):
            self.warn_once(
                f"Episodes of {self._named(task)} were stopped at evaluation.max_episode_steps, so their returns are "
                "partial."
            )
        success = success_rate(episodes)
        if task.config.measure == "success" and success is None:
            self.warn_once(f"Episodes of {self._named(task)} reported no success or is_success, and count as 0.")
        figures = {
            "return": float(np.mean([episode.total for episode in episodes])),
            "success": success,
            "score": normalized(task, mean_and_error(episodes)[0]),
            "length": float(np.mean([episode.length for episode in episodes])),
            "capped": float(np.mean([episode.capped for episode in episodes])),
        }
        return {name: value for name, value in figures.items() if value is not None}

    def _record_boundary(self, step: int, finished: int) -> None:
        self._warn_of_unlearned(finished)
        if self._is_pictured(finished):
            results = Results(status="running", **self.scoreboard.results())
            self.logs.summary(step, dashboard.matrix_summary(results))
            if known := {f"metrics/{name}": v for name, v in results.all_metrics().items() if v is not None}:
                self.logs.scalars(step, known)

    def _warn_of_unlearned(self, finished: int) -> None:
        segments = self.sequence.segments
        if not self._is_long:
            for name in self.scoreboard.never_learned(segments[finished - 1].tasks):
                self.warn_once(f"Task {name!r} was never learned, so it has no retention. {_LEARNED}")
        elif finished == len(segments) and (names := self.scoreboard.never_learned(self.sequence.tasks)):
            self.warn_once(f"{len(names):,} of the tasks, first {names[0]!r}, were never learned. {_LEARNED}")

    def log_samples(self, step: int, learner: Learner, task: Task, number: int) -> None:
        if not (self._has_task_curves or self._is_pictured(len(self.costs) + 1)):
            return
        for name, method in learner.methods.items():
            states = method.samples(number, dashboard.SAMPLES, stream(self.seed, "samples"))
            if states is not None:
                tag = f"samples/{name}/{self.tags[task.index]}"
                self.logs.summary(step, dashboard.samples_summary(tag, states, task.observations))

    def write_results(self, status: str, steps: int, train_seconds: float, weights_sha256: str, **more: object) -> None:
        sequence = self.sequence
        progress = {
            "status": status,
            "steps": steps,
            "total_steps": sequence.total_steps,
            "train_seconds": train_seconds,
        }
        details = {
            "physics": [task.recipe.physics for task in sequence.tasks],
            "parameters": [task.recipe.parameters for task in sequence.tasks],
            "ramps": [{name: r.model_dump() for name, r in task.recipe.ramps.items()} for task in sequence.tasks],
            "measures": [task.config.measure for task in sequence.tasks],
            "boundaries": [segment.start + segment.steps for segment in sequence.segments],
            "costs": self.costs,
            "notes": sequence.notes,
            "warnings": self.warnings,
            "weights_sha256": weights_sha256,
        }
        fields = {"seed": self.seed} | progress | self.scoreboard.results() | details | more
        write_json(self.folder.results, Results.model_validate(fields).to_json())

    def state_dict(self) -> State:
        return {
            "logs": self.logs.lengths(),
            "scoreboard": self.scoreboard.state_dict(),
            "warnings": self.warnings,
            "costs": self.costs,
            "episodes": self._training.sums,
        }
