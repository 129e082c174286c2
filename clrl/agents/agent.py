"""What PPO and DQN share: playing, schedules and boundaries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor

from clrl.agents.rewards import RewardNormalizer
from clrl.agents.settings import AgentSettings, Clock
from clrl.common.state import State
from clrl.envs.batch import EnvBatch
from clrl.envs.sequence import Sequence as TaskSequence
from clrl.learning.experience import Experience, Replay
from clrl.learning.learner import Learner
from clrl.nets.outputs import Outputs, Randomness

S = TypeVar("S", bound=AgentSettings)
Policy = Callable[[np.ndarray, Randomness], np.ndarray]
Progress = Mapping[Clock, float]
"""The share of each clock's span that has passed."""


@dataclass(frozen=True)
class Feed:
    """Envs to train on, and the task number that the agent is given for them. A joint run has several."""

    task: int
    envs: EnvBatch


class Agent(Generic[S]):
    outputs: ClassVar[tuple[str, ...]]

    def __init__(self, settings: S, learner: Learner, sequence: TaskSequence, rng: np.random.Generator) -> None:
        self.settings, self.learner, self.rng = settings, learner, rng
        per_task = settings.boundary.normalizers == "per_task" and learner.blueprint.identity != "none"
        self._rewards = RewardNormalizer(settings.gamma, per_task) if settings.normalize_rewards else None
        learner.replay_loss = self.replay_loss

    @property
    def steps_per_round(self) -> int:
        """Of each env."""
        raise NotImplementedError

    def collect(self, feeds: Sequence[Feed], budget: int, progress: Progress) -> list[Experience]:
        """Play one round, of at most `budget` steps."""
        raise NotImplementedError

    def learn(self, experiences: Sequence[Experience]) -> None:
        """Learn from the round that was just played."""
        raise NotImplementedError

    def policy(self, task: int, greedy: bool, epsilon: float) -> Policy:
        """How the agent acts when it is evaluated."""
        raise NotImplementedError

    def replay_loss(self, replay: Replay, outputs: Outputs) -> Tensor:
        """A loss for each transition that is sound on data from an older policy."""
        raise NotImplementedError

    def buffer_bytes(self) -> int:
        """The most memory that the agent's experience will take."""
        raise NotImplementedError

    def kept_bytes(self) -> int:
        """After a boundary, the experience that the agent carries into the next task."""
        return 0

    def scalars(self) -> dict[str, float]:
        return {"train/learning_rate": self.learner.optimizer.learning_rate}

    def start_segment(self, feeds: Sequence[Feed]) -> None:
        if self.settings.boundary.optimizer == "reset":
            self.learner.optimizer.reset()

    def end_segment(self) -> None:
        self.cut_episodes()

    def cut_episodes(self) -> None:
        """The episodes in play will not continue."""
        if self._rewards is not None:
            self._rewards.cut_episodes()

    def follow_schedule(self, progress: Progress) -> None:
        settings = self.settings
        fall = progress[settings.boundary.learning_rate] * (1 - settings.learning_rate_end_factor)
        self.learner.optimizer.learning_rate = settings.learning_rate * (1 - fall)

    def _play(
        self, feed: Feed, steps: int, choose: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> Experience:
        """Take exactly `steps` steps. `choose` gives the actions to learn from, and those to play."""
        envs, board = feed.envs, feed.envs.board
        observations = np.empty((steps, *board.observations.shape[1:]), board.observations.dtype)
        following = np.empty_like(observations)
        actions = np.empty((steps, *board.actions.shape[1:]), board.actions.dtype)
        rewards, terminated, ended = np.empty(steps), np.empty(steps, bool), np.zeros(steps, bool)
        for start in range(0, steps, envs.size):
            count = min(envs.size, steps - start)
            now = slice(start, start + count)
            observations[now] = board.observations[:count]
            actions[now], played = choose(observations[now])
            over = envs.step(played, None if count == envs.size else list(range(count)))
            following[now], rewards[now] = board.observations[:count], board.rewards[:count]
            terminated[now] = board.terminated[:count] | board.life_lost[:count]
            if len(over):
                following[start + over], ended[start + over] = board.reached[over], True
        rewards = envs.task.learning_rewards(rewards).astype(np.float32)
        terminated = terminated if self.settings.bootstrap_time_limits else terminated | ended
        experience = Experience(feed.task, envs.size, observations, actions, rewards, following, terminated, ended)
        return experience if self._rewards is None else self._rewards.normalize(experience, envs.task.index)

    def state_dict(self) -> State:
        return {
            "rng": self.rng.bit_generator.state,
            "rewards": None if self._rewards is None else self._rewards.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.rng.bit_generator.state = state["rng"]
        if self._rewards is not None:
            self._rewards.load_state_dict(state["rewards"])


def share_budget(feeds: Sequence[Feed], steps_each: int, budget: int) -> list[tuple[Feed, int]]:
    """Each feed's steps in a round where every env takes `steps_each`, as far as the budget reaches."""
    shares = []
    for feed in feeds:
        if steps := min(budget, steps_each * feed.envs.size):
            shares.append((feed, steps))
            budget -= steps
    return shares
