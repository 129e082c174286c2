"""Writing down everything that a run reports."""

import logging
from collections.abc import Mapping

import numpy as np

from clrl.common.seeding import stream
from clrl.common.state import State
from clrl.envs.sequence import Segment, Sequence, Task
from clrl.evaluation.episodes import Episode
from clrl.evaluation.evaluator import Evaluation
from clrl.evaluation.metrics import RETENTION_METRICS
from clrl.evaluation.scoreboard import Scoreboard, mean_and_error
from clrl.learning.learner import Learner
from clrl.runs import dashboard
from clrl.runs.storage.folder import FORMAT_VERSION, RunFolder, write_json
from clrl.runs.storage.logs import Logs, csv_text, slugs

_log = logging.getLogger("clrl")
_MOST_MATRIX_IMAGES = 10


class Recorder:
    logs: Logs

    def __init__(self, folder: RunFolder, sequence: Sequence, scoreboard: Scoreboard, seed: int) -> None:
        self.folder, self.sequence, self.scoreboard, self.seed = folder, sequence, scoreboard, seed
        self.tags = slugs([task.name for task in sequence.tasks])
        self.warnings: list[str] = []
        self.costs: list[State] = []
        """What each finished segment took and left stored."""
        self._episodes: dict[int, list[float]] = {}

    def open(self, config: State, state: State | None = None) -> None:
        """Start the logs, or continue them from a checkpoint's state."""
        self.logs = Logs(self.folder, state["logs"] if state else {})
        if state is None:
            for summary in dashboard.opening_summaries(config, [metric.__name__ for metric in RETENTION_METRICS]):
                self.logs.summary(0, summary)
        else:
            self.scoreboard.load_state_dict(state["scoreboard"])
            self.warnings, self.costs, self._episodes = state["warnings"], state["costs"], state["episodes"]

    def warn_once(self, *messages: str) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                _log.warning("%s", message)

    def add_costs(self, segment: Segment, costs: State) -> None:
        if costs["updates"] == (self.costs[-1]["updates"] if self.costs else 0):
            self.warn_once(f"No update was made on {segment.tasks[0].name!r}: learning_starts is not below its steps.")
        self.costs.append(costs)

    def add_training_episode(self, task: Task, total: float, length: int) -> None:
        sums = self._episodes.setdefault(task.index, [0, 0.0, 0])
        sums[:] = sums[0] + 1, sums[1] + total, sums[2] + length

    def log_training(self, step: int, segment: Segment, scalars: Mapping[str, float]) -> None:
        values = dict(scalars)
        for index, (count, totals, lengths) in self._episodes.items():
            values[f"train/{self.tags[index]}/return"] = totals / count
            values[f"train/{self.tags[index]}/length"] = lengths / count
        if sums := list(self._episodes.values()):
            values["train/return"] = sum(each[1] for each in sums) / sum(each[0] for each in sums)
        self._episodes = {}
        if len(segment.tasks) == 1:
            (task,) = segment.tasks
            values["sequence/task"] = task.index
            values |= {f"sequence/{name}": value for name, value in task.recipe.physics.items()}
        self.logs.scalars(step, values)

    def log_evaluation(self, step: int, at_boundary: bool, evaluation: Evaluation) -> None:
        """At a boundary, the scoreboard has its row already."""
        values = dict(evaluation.probes)
        # Evaluations at a boundary carry the number of the segment that has just ended.
        segment = len(self.scoreboard.returns) - at_boundary
        for task, episodes in zip(self.sequence.tasks, evaluation.episodes, strict=True):
            values |= self._record_task((step, segment, int(at_boundary)), task, episodes)
        self.logs.scalars(step, values)
        if at_boundary and step:
            self._record_boundary(step, segment)

    def _record_task(self, when: tuple[int, ...], task: Task, episodes: list[Episode]) -> dict[str, float]:
        normalized = self.scoreboard.normalized
        self.logs.episodes(
            (*when, task.index, csv_text(task.name), n, e.total, normalized(task, e.total), e.length, int(e.capped))
            for n, e in enumerate(episodes)
        )
        if any(episode.capped for episode in episodes):
            self.warn_once(
                f"Episodes of {task.name!r} were stopped at evaluation.max_episode_steps, so their returns are partial."
            )
        mean = mean_and_error(episodes)[0]
        figures = {
            "return": mean,
            "score": normalized(task, mean),
            "length": float(np.mean([episode.length for episode in episodes])),
            "capped": float(np.mean([episode.capped for episode in episodes])),
        }
        return {f"eval/{self.tags[task.index]}/{name}": value for name, value in figures.items() if value is not None}

    def _record_boundary(self, step: int, finished: int) -> None:
        for name in self.scoreboard.never_learned():
            self.warn_once(
                f"Task {name!r} was never learned: it is not clearly above a random policy, so has nothing to forget."
            )
        total = len(self.sequence.segments)
        if (total - finished) % -(-total // _MOST_MATRIX_IMAGES) == 0:
            results = self.scoreboard.results()
            self.logs.summary(step, dashboard.matrix_summary(results))
            if known := {f"metrics/{name}": v for name, v in results["metrics"].items() if v is not None}:
                self.logs.scalars(step, known)

    def log_samples(self, step: int, learner: Learner, task: Task, number: int) -> None:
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
            "boundaries": [segment.start + segment.steps for segment in sequence.segments],
            "costs": self.costs,
            "notes": sequence.notes,
            "warnings": self.warnings,
            "weights_sha256": weights_sha256,
        }
        head = {"format_version": FORMAT_VERSION, "seed": self.seed}
        write_json(self.folder.results, head | progress | self.scoreboard.results() | details | more)

    def state_dict(self) -> State:
        return {
            "logs": self.logs.lengths(),
            "scoreboard": self.scoreboard.state_dict(),
            "warnings": self.warnings,
            "costs": self.costs,
            "episodes": self._episodes,
        }
