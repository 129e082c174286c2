"""Playing a run's tasks and probing its network. Nothing is written here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from clrl.common.seeding import derive_seed, stream
from clrl.common.state import State
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation import baselines, plasticity
from clrl.evaluation.episodes import Episode, Policy, StateSample, estimate, play_episodes, random_policy
from clrl.evaluation.plan import EvaluationPlan
from clrl.evaluation.scoreboard import Scoreboard
from clrl.evaluation.settings import EvaluationSettings
from clrl.evaluation.training_scores import TrainingScores
from clrl.evaluation.user_probes import find_probes, run_probes
from clrl.learning.learner import Learner
from clrl.nets.global_rngs import seeded_generators
from clrl.tasks.schedule import Schedule
from clrl.tasks.sequence import Task

_MOST_SCORED = 0.25
PolicyFor = Callable[[Task], Policy]


@dataclass(frozen=True)
class Evaluation:
    episodes: dict[int, list[Episode]]
    """Of each task that was played, by its index."""
    probes: dict[str, float]
    """By TensorBoard tag."""
    verdicts: dict[int, baselines.Verdict] = field(default_factory=dict)
    """On each task whose visit has just ended."""
    worn_layer: str | None = None


class Evaluator:
    def __init__(self, schedule: Schedule, settings: EvaluationSettings, seed: int, pool: EnvPool) -> None:
        self._schedule, self._settings, self._seed, self._pool = schedule, settings, seed, pool
        self._probes, sequence = find_probes(settings), schedule.sequence
        self.scoreboard = Scoreboard(sequence)
        self.training = TrainingScores(settings.probe_states)
        self.untrained = baselines.UntrainedWeights(seed)
        self.plan = EvaluationPlan(sequence, settings)
        half_a_visit = -(-sum(each.budget for each in sequence.segments) // (2 * len(sequence.segments)))
        self.interval = half_a_visit if settings.every == "auto" else settings.every
        """Steps between periodic evaluations, or 0."""
        # Within a visit, the training env is open.
        if any(task.trial.single_copy and not task.is_scored_in_training for task in sequence.tasks):
            self.interval = 0

    def evaluate(
        self, policy_for: PolicyFor, tasks: list[Task], learner: Learner, current: Task, boundary: int | None
    ) -> Evaluation:
        """Play the tasks, and probe the network on the states of `current`. Within a visit, `boundary` is None."""
        settings, seed = self._settings, self._seed
        if self.untrained.values is None and boundary == 0:
            self.untrained.take(learner.network)
        elif self.untrained.values is None:
            self.untrained.draw(learner)
        with seeded_generators(derive_seed(seed, "evaluation")):
            self.scoreboard.measure_random_policy(settings, seed, self._pool)
            sample = StateSample(settings.probe_states, current, stream(seed, "probes"))
            samples = {current.index: sample} if settings.probe_states else {}
            ended = {task.index for task in self._schedule.segments[boundary - 1].tasks} if boundary else ()
            episodes, verdicts = {}, {}
            for task in tasks:
                if not task.is_scored_in_training:
                    played = episodes[task.index] = self.play(task, policy_for(task), samples.get(task.index))
                    if task.index in ended and not np.isnan(played[0].measured):
                        verdicts[task.index] = self._judge(task, played, policy_for, learner)
                elif parts := self.training.episodes(task):
                    episodes[task.index] = parts
            states = self.training.states if current.is_scored_in_training else sample.states
            probes = self._probe(learner, states, self._schedule.task_number(current), bool(boundary))
        if boundary:
            self.training.drop_states()
        return Evaluation(episodes, probes, verdicts, plasticity.worn_layer(probes, learner.network))

    def _probe(self, learner: Learner, states: np.ndarray | None, task: int, with_fit: bool) -> dict[str, float]:
        if states is None or not len(states):
            return {}
        rng = stream(self._seed, "probes", "fit") if with_fit else None
        own = plasticity.measure(learner, self.untrained, states, task, rng)
        return own | run_probes(self._probes, learner, states, task)

    def _judge(self, task: Task, played: list[Episode], policy_for: PolicyFor, learner: Learner) -> baselines.Verdict:
        def play(policy: Policy, count: int) -> np.ndarray:
            return _outcomes(self.play(task, policy, count=count))

        def play_baselines(count: int) -> tuple[np.ndarray, np.ndarray]:
            random = play(random_policy(task), max(count, baselines.FEWEST_RANDOM_EPISODES))
            # On the agent's own episodes, so that an agent which has not changed earns exactly the same.
            with self.untrained.loaded_into(learner.deployed_model()):
                return random, play(policy_for(task), count)

        span = self.scoreboard.span(task.index)
        return baselines.judge(_outcomes(played), span, lambda count: play(policy_for(task), count), play_baselines)

    def training_score(self, task: Task) -> float | None:
        """The score of the latest training episodes. None until there are ten, and every env has ended one."""
        return (
            self.scoreboard.normalized(task, float(np.mean(latest))) if (latest := self.training.latest(task)) else None
        )

    def score_warnings(self, trained: Iterable[Task]) -> Iterator[str]:
        """After a boundary's row: where the training of the visit that has ended tells another story than its score."""
        for task in trained:
            if not task.is_scored_in_training:
                if (latest := self.training.latest(task)) and self.scoreboard.is_far_below(
                    task.index, estimate(latest)
                ):
                    yield (
                        f"Task {task.name!r} scores far less in evaluation than at the end of its training. Either its "
                        "last updates undid the policy, or the env drifts by itself: then give it measure: "
                        "training_reward."
                    )
            elif not self.training.episodes(task):
                yield (
                    f"Task {task.name!r} has no score, since too few episodes ended in its visit. Give it more steps, "
                    "or a shorter max_episode_steps."
                )
            elif (share := self.training.share_scored(task)) > _MOST_SCORED:
                yield (
                    f"Task {task.name!r} is scored on the last {share:.0%} of its visit, not the last fifth, since the "
                    "agent's rounds are long. Give it more steps, or the agent a smaller n_steps."
                )

    def play(self, task: Task, policy: Policy, sample: StateSample | None = None, count: int = 0) -> list[Episode]:
        count, cap = count or self._settings.episodes, self._settings.max_episode_steps
        with seeded_generators(derive_seed(self._seed, "evaluation", task.name)):
            return play_episodes(task, policy, count, self._seed, cap, self._pool, sample)

    def state_dict(self) -> State:
        return {"training": self.training.state_dict(), "untrained": self.untrained.values}

    def load_state_dict(self, state: State) -> None:
        self.training.load_state_dict(state["training"])
        self.untrained.values = state["untrained"]


def _outcomes(episodes: list[Episode]) -> np.ndarray:
    """A classifier's one episode is its whole test set, in which each example is a trial."""
    measured = [episode.measured for episode in episodes]
    return np.nan_to_num(np.array(episodes[0].hits or measured, float))
