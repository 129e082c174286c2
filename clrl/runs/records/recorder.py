"""Writing down everything that a run reports."""

import logging
import re
from collections.abc import Mapping

import numpy as np

from clrl.common.seeding import stream
from clrl.common.state import State
from clrl.envs.vector.vector_env import RolloutMetrics
from clrl.evaluation.blocks import blocks_of
from clrl.evaluation.episodes import Episode
from clrl.evaluation.evaluator import Evaluation
from clrl.evaluation.metrics import last_rows
from clrl.evaluation.scoreboard import Scoreboard, mean_and_error, success_rate
from clrl.learning.learner import Learner
from clrl.runs.records import dashboard
from clrl.runs.records.health import wear_warning
from clrl.runs.records.tags import describe
from clrl.runs.records.training_sums import TrainingSums
from clrl.runs.storage.folder import RunFolder, write_json
from clrl.runs.storage.logs import Logs, csv_text, slugs
from clrl.runs.storage.results import Results
from clrl.tasks.sequence import Segment, Sequence, Task

_log = logging.getLogger("clrl")
_MOST_IMAGES = 10
_LEARNED = (
    "A task counts as learned once the agent beats both a random policy and its own untrained self, beyond chance and "
    "by a twentieth of the range from low to high if that is known."
)
_OF_ONE_TASK = re.compile(r"(eval|train|retention)/([^/]+)")


class Recorder:
    logs: Logs

    def __init__(
        self, folder: RunFolder, sequence: Sequence, scoreboard: Scoreboard, seed: int, is_sparse: bool
    ) -> None:
        self.folder, self.sequence, self.scoreboard, self.seed = folder, sequence, scoreboard, seed
        names, order = [task.name for task in sequence.tasks], scoreboard.order
        self.tags = slugs(["matrix", *names])[1:]
        blocks = blocks_of(names, order)
        self._is_long = len(blocks) < len(names)
        self._groups = dashboard.block_groups(blocks, last_rows(order))
        # Thousands of curves with a few points each would bury the others.
        self._has_task_curves = not (self._is_long and is_sparse)
        self.warnings: list[str] = []
        self.costs: list[State] = []
        """What each finished segment took and left stored."""
        self._training = TrainingSums({})
        self._episode_rows: int | None = 0
        self._worn_layer: str | None = None

    def open(self, config: State, state: State | None = None) -> None:
        """Start the logs, or continue them from a checkpoint's state."""
        self._config, self.logs = config, Logs(self.folder, state["logs"] if state else {}, self._describe)
        if self.logs.has_new_events:
            for summary in dashboard.opening_summaries(config, self._charts()):
                self.logs.summary(0, summary)
        if state is not None:
            self.scoreboard.load_state_dict(state["scoreboard"])
            self._training = TrainingSums(state["episodes"])
            self._carry_on(state)

    def take_over(self, parent: RunFolder, state: State) -> None:
        """Begin with the records of the run that this one continues."""
        self.logs.copy_from(parent)
        self.scoreboard.take_over(state["scoreboard"])
        self._carry_on(state)

    def _carry_on(self, state: State) -> None:
        self.warnings = list(dict.fromkeys([*state["warnings"], *self.warnings]))
        self.costs, self._episode_rows, self._worn_layer = state["costs"], state["episode_rows"], state["worn_layer"]

    def _describe(self, tag: str) -> str | None:
        """A long sequence keeps the curves of single tasks in scalars.csv alone."""
        match = _OF_ONE_TASK.match(tag)
        is_of_one_task = (match and match[2] in self.tags) or re.search(r"/task\d+\.", tag)
        return None if self._is_long and is_of_one_task else describe(tag)

    def _charts(self) -> dict[str, dict[str, str]]:
        tasks, is_probed = self.sequence.tasks, bool(self._config["evaluation"]["probe_states"])
        figures = ["return" if task.score_range()[1] is None else "score" for task in tasks]
        if self._is_long:
            figure = "return" if "return" in figures else "score"
            scores = {group: f"average/{group}/{figure}" for group in ("current_task", *self._groups)}
            return dashboard.charts(scores, [group for group in self._groups if "untrained" not in group], is_probed)
        scores = {tag: f"eval/{tag}/{figure}" for tag, figure in zip(self.tags, figures, strict=True)}
        return dashboard.charts(scores, [self.tags[task] for task in self._groups["all_tasks"]], is_probed)

    def warn_once(self, *messages: str) -> None:
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                _log.warning("%s", message)

    def _standing_warnings(self) -> list[str]:
        """These follow from the run as it now stands, so a later visit or a later method leaves none stale."""
        warnings = [] if self._worn_layer is None else [wear_warning(self._worn_layer, self._config, self.warnings)]
        if not self._is_long:
            names = self.scoreboard.never_learned()
            warnings += [f"Task {name!r} was never learned, so it has no retention. {_LEARNED}" for name in names]
        elif len(self.scoreboard.returns) > len(self.sequence.segments) and (names := self.scoreboard.never_learned()):
            warnings.append(f"{len(names):,} of the tasks, first {names[0]!r}, were never learned. {_LEARNED}")
        return warnings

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
        self._training = TrainingSums({})

    def add_metrics(self, rollout: RolloutMetrics) -> None:
        self._training.add(rollout)

    def log_training(self, step: int, segment: Segment, scalars: Mapping[str, float]) -> None:
        is_inside = self._training.is_logged and step < segment.start + segment.steps
        mark = {} if is_inside else dashboard.boundary_mark(segment.index)
        values = {**scalars, **mark, **self._training.take_means(self.tags if self._has_task_curves else None)}
        if len(segment.tasks) == 1:
            (task,) = segment.tasks
            present = task.at((step - segment.start) / segment.budget).recipe.values()
            values["sequence/task"] = task.index
            values |= {f"sequence/{name}": value for name, value in present.items() if name != "task"}
        self.logs.scalars(step, values)

    def log_evaluation(self, step: int, at_boundary: bool, evaluation: Evaluation) -> None:
        """At a boundary, the scoreboard has its row already."""
        # Evaluations at a boundary carry the number of the segment that has just ended.
        segment = len(self.scoreboard.returns) - at_boundary
        said = self._standing_warnings()
        self.scoreboard.verdicts |= {(segment, task): verdict for task, verdict in evaluation.verdicts.items()}
        self._worn_layer = self._worn_layer or evaluation.worn_layer
        self.log_episodes(step, segment, at_boundary, evaluation)
        for warning in (each for each in self._standing_warnings() if each not in said):
            _log.warning("%s", warning)
        if at_boundary and step and self._is_pictured(segment):
            results = Results(status="running", **self.scoreboard.results())
            self.logs.summary(step, dashboard.matrix_summary(results))
            if known := {f"metrics/{name}": v for name, v in results.all_metrics().items() if v is not None}:
                self.logs.scalars(step, known)

    def log_episodes(
        self, step: int, segment: int, at_boundary: bool, evaluation: Evaluation, is_whole: bool = True
    ) -> None:
        """Only a whole evaluation gives averages over tasks."""
        values = dict(evaluation.probes)
        by_task = {
            index: self._record_task((step, segment, int(at_boundary)), self.sequence.tasks[index], episodes)
            for index, episodes in evaluation.episodes.items()
        }
        current = self.scoreboard.order[segment - 1] if segment else []
        for index, figures in by_task.items():
            if self._has_task_curves:
                values |= {f"eval/{self.tags[index]}/{name}": value for name, value in figures.items()}
            share = self.scoreboard.retention(index, mean_and_error(evaluation.episodes[index])[0])
            # Within a return visit, a ramp is not where the task was learned.
            is_midway = not at_boundary and index in current and self.sequence.tasks[index].recipe.ramps
            if share is not None and not is_midway:
                values[f"retention/{self.tags[index]}"] = figures["retention"] = share
        if self._is_long and is_whole:
            learned = {task for (_, task), verdict in self.scoreboard.verdicts.items() if verdict.learned}
            values |= dashboard.averages(by_task, self._groups | {"current_task": current}, learned)
        self.logs.scalars(step, values)

    def _record_task(self, when: tuple[int, ...], task: Task, episodes: list[Episode]) -> dict[str, float]:
        normalized, names = self.scoreboard.normalized, (task.index, csv_text(task.name))
        self.logs.episodes(
            (*when, *names, n, e.total, normalized(task, e.measured), e.length, int(e.capped), e.success)
            for n, e in enumerate(episodes)
        )
        if self._episode_rows is not None:
            self._episode_rows += len(episodes)
        if any(episode.capped for episode in episodes):
            self.warn_once(
                f"Episodes of {self._named(task)} were stopped at evaluation.max_episode_steps, so their returns are "
                "partial."
            )
        figures = {
            "return": float(np.mean([episode.total for episode in episodes])),
            "success": success_rate(episodes),
            "score": normalized(task, mean_and_error(episodes)[0]),
            "length": float(np.mean([episode.length for episode in episodes])),
            "capped": float(np.mean([episode.capped for episode in episodes])),
        }
        return {name: value for name, value in figures.items() if value is not None}

    def log_samples(self, step: int, learner: Learner, task: Task, number: int) -> None:
        if self._is_long and not self._is_pictured(len(self.costs) + 1):
            return
        for name, method in learner.methods.items():
            states = method.samples(number, dashboard.SAMPLES, stream(self.seed, "samples"))
            if states is not None:
                tag = f"samples/{name}/{self.tags[task.index]}"
                self.logs.summary(step, dashboard.samples_summary(tag, states, task.observations))

    def write_results(self, status: str, steps: int, train_seconds: float, weights_sha256: str, **more: object) -> None:
        sequence = self.sequence
        progress = {"status": status, "steps": steps, "total_steps": sequence.total_steps}
        details = {
            "train_seconds": train_seconds,
            "physics": [task.recipe.physics for task in sequence.tasks],
            "parameters": [task.recipe.parameters for task in sequence.tasks],
            "ramps": [{name: r.model_dump() for name, r in task.recipe.ramps.items()} for task in sequence.tasks],
            "measures": [task.config.measure for task in sequence.tasks],
            "boundaries": [segment.start + segment.steps for segment in sequence.segments],
            "costs": self.costs,
            "notes": sequence.notes,
            "warnings": [*self._standing_warnings(), *self.warnings],
            "episode_rows": self._episode_rows,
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
            "episode_rows": self._episode_rows,
            "worn_layer": self._worn_layer,
        }
