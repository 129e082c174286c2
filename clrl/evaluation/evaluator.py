"""Playing a run's tasks and probing its network. Nothing is written here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from clrl.common.seeding import derive_seed, stream
from clrl.common.state import State
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.episodes import Episode, Policy, StateSample, play_episodes
from clrl.evaluation.plan import EvaluationPlan
from clrl.evaluation.probes import probe
from clrl.evaluation.scoreboard import Scoreboard, mean_and_error
from clrl.evaluation.settings import EvaluationSettings
from clrl.evaluation.training_scores import TrainingScores
from clrl.evaluation.user_probes import find_probes, run_probes
from clrl.learning.model import Model
from clrl.nets.global_rngs import seeded_generators
from clrl.tasks.schedule import Schedule
from clrl.tasks.sequence import Task

_MOST_SCORED = 0.25


@dataclass(frozen=True)
class Evaluation:
    episodes: dict[int, list[Episode]]
    """Of each task that was played, by its index."""
    probes: dict[str, float]
    """By TensorBoard tag."""


class Evaluator:
    def __init__(self, schedule: Schedule, settings: EvaluationSettings, seed: int, pool: EnvPool) -> None:
        self._schedule, self._settings, self._seed, self._pool = schedule, settings, seed, pool
        self._probes = find_probes(settings)
        self.scoreboard = Scoreboard(schedule.sequence)
        self.training = TrainingScores(settings.probe_states)
        self.plan = EvaluationPlan(schedule.sequence, settings)

    @property
    def interval(self) -> int:
        """Steps between periodic evaluations, or 0."""
        sequence = self._schedule.sequence
        # Within a visit, the training env is open.
        if any(task.trial.single_copy and not task.is_scored_in_training for task in sequence.tasks):
            return 0
        if self._settings.every == "auto":
            return -(-sequence.total_steps // (2 * len(sequence.segments)))
        return self._settings.every

    def evaluate(
        self, policy_for: Callable[[Task], Policy], tasks: list[Task], model: Model, current: Task, boundary: int | None
    ) -> Evaluation:
        """Play the tasks, and probe `model` on the states of `current`. Within a visit, `boundary` is None."""
        settings, seed = self._settings, self._seed
        with seeded_generators(derive_seed(seed, "evaluation")):
            self.scoreboard.measure_random_policy(settings, seed, self._pool)
            sample = StateSample(settings.probe_states, current, stream(seed, "probes"))
            samples = {current.index: sample} if settings.probe_states else {}
            episodes = {}
            for task in tasks:
                if not task.is_scored_in_training:
                    episodes[task.index] = self.play(task, policy_for(task), samples.get(task.index))
                elif parts := self.training.episodes(task):
                    episodes[task.index] = parts
            states = self.training.states if current.is_scored_in_training else sample.states
            if not settings.probe_states or states is None:
                return Evaluation(episodes, {})
            probed = (model, states, self._schedule.task_number(current))
            return Evaluation(episodes, probe(*probed) | run_probes(self._probes, *probed))

    def score_warnings(self, trained: Iterable[Task]) -> Iterator[str]:
        """After a boundary's row: where the training of the visit that has ended tells another story than its score."""
        for task in trained:
            parts = self.training.episodes(task)
            if task.is_scored_in_training and not parts:
                yield (
                    f"Task {task.name!r} has no score, since no episode ended in the last fifth of its visit. Give it "
                    "more steps, or a shorter max_episode_steps."
                )
            elif task.is_scored_in_training and (share := self.training.share_scored(task)) > _MOST_SCORED:
                yield (
                    f"Task {task.name!r} is scored on the last {share:.0%} of its visit, not the last fifth, since the "
                    "agent's rounds are long. Give it more steps, or the agent a smaller n_steps."
                )
            elif len(parts) > 1 and self.scoreboard.is_far_below(task.index, *mean_and_error(parts)):
                yield (
                    f"Task {task.name!r} scores far less in evaluation than at the end of its training. Evaluation "
                    "starts fresh envs, so if this env drifts by itself, give it measure: training_reward."
                )

    def play(self, task: Task, policy: Policy, sample: StateSample | None = None) -> list[Episode]:
        settings, seed = self._settings, self._seed
        with seeded_generators(derive_seed(seed, "evaluation", task.name)):
            return play_episodes(task, policy, settings.episodes, seed, settings.max_episode_steps, self._pool, sample)

    def state_dict(self) -> State:
        return {"training": self.training.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.training.load_state_dict(state["training"])
