"""What agents that learn from replay share: which buffer takes a task's transitions, and when updates happen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, Literal, TypeVar

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from clrl.agents.agent import BatchAgent
from clrl.agents.settings import AgentSettings, Boundary
from clrl.common.settings import Count, Whole
from clrl.common.state import State
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.data.replay import ReplayBuffer
from clrl.learning.learner import Learner
from clrl.tasks.schedule import Schedule

_ONE_FOR_ALL = -1


class ReplayBoundary(Boundary):
    replay_buffer: Literal["clear", "keep", "per_task"] = "clear"
    """For DQN and SAC. `keep` rehearses old tasks from one buffer, and `per_task` gives each task its own."""


class ReplaySettings(AgentSettings):
    n_envs: Annotated[Count, Field(le=4096)] = 1
    buffer_size: Count = 100_000
    """Slots. A transition takes one, and so does the last frame of a truncated episode."""
    learning_starts: Whole = 1000
    """Transitions that a new or cleared buffer takes before updates start. SAC acts at random until then."""
    train_freq: Count = 1
    """Steps of each env between rounds, so more envs make fewer updates."""
    gradient_steps: Count = 1
    """Updates in a round."""
    n_steps: Annotated[Count, Field(le=1000)] = 1
    """The length of the n-step return."""
    boundary: ReplayBoundary = ReplayBoundary()


S = TypeVar("S", bound=ReplaySettings)


class OffPolicyAgent(BatchAgent[S]):
    kept: ClassVar[tuple[str, ...]] = ("_buffers",)

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.action_width = max((a.shape[0] for a in learner.blueprint.actions if isinstance(a, Box)), default=0)
        self._buffers: dict[int, ReplayBuffer] = {}
        self._joint = 1
        self._most_steps = Counter[int]()
        """The most transitions that each buffer will ever be given."""

    def optimize(self, batches: Sequence[Batch]) -> None:
        """One update, from batches that each hold a single task."""
        raise NotImplementedError

    @property
    def steps_per_round(self) -> int:
        return self.settings.train_freq

    @property
    def updates_per_step(self) -> float:
        return self.settings.gradient_steps * super().updates_per_step

    def learn(self, experiences: Sequence[Experience]) -> None:
        settings, sources = self.settings, [experience.source for experience in experiences]
        buffers = [self._buffer(self._key(source)) for source in sources]
        for buffer, experience in zip(buffers, experiences, strict=True):
            buffer.add(experience)
        if self.has_started(sources):
            size = max(1, settings.batch_size // len(buffers))
            for _ in range(settings.gradient_steps):
                self.optimize([batch for buffer in buffers for batch in self._sample(buffer, size)])

    def _sample(self, buffer: ReplayBuffer, size: int) -> Iterator[Batch]:
        for task, columns in buffer.sample(size, self.rng).items():
            yield Batch(task, 1, **{name: self.learner.tensor(column) for name, column in columns.items()})

    def has_started(self, sources: Sequence[int]) -> bool:
        """Whether the buffers of these tasks have taken enough to learn from."""
        keys = self._buffers.keys() & map(self._key, sources)
        return sum(self._buffers[key].added for key in keys) >= self.settings.learning_starts

    def plan(self, schedule: Schedule) -> None:
        self._joint = len(schedule.segments[0].tasks)
        steps, cleared = self._most_steps, self.settings.boundary.replay_buffer == "clear"
        for segment in schedule.foreseen():
            for key in (self._key(task.index) for task in segment.tasks):
                share = -(-segment.steps // self._joint)
                steps[key] = max(steps[key], share) if cleared else steps[key] + share

    def _key(self, source: int) -> int:
        return source if self._joint > 1 or self.settings.boundary.replay_buffer == "per_task" else _ONE_FOR_ALL

    def _buffer(self, key: int) -> ReplayBuffer:
        if key not in self._buffers:
            settings, n_envs = self.settings, max(1, self.settings.n_envs // self._joint)
            # A transition takes at most two slots, so a short run never needs the whole of a large buffer.
            most = 2 * self._most_steps[key] + 16 * n_envs * settings.train_freq
            size, layout = min(settings.buffer_size // self._joint, most), self.learner.blueprint.observations
            self._buffers[key] = ReplayBuffer(size, n_envs, layout, settings.n_steps, settings.gamma, self.action_width)
        return self._buffers[key]

    def buffer_bytes(self) -> int:
        slots = sum(min(self.settings.buffer_size // self._joint, steps) for steps in self._most_steps.values())
        return slots * ReplayBuffer.slot_bytes(self.learner.blueprint.observations, self.action_width)

    def kept_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def end_segment(self) -> None:
        super().end_segment()
        if self.settings.boundary.replay_buffer == "clear":
            self._buffers = {}

    def cut_episodes(self) -> None:
        for buffer in self._buffers.values():
            buffer.cut_episodes()

    def load_state_dict(self, state: State) -> None:
        for key in state["buffers"]:
            self._buffer(key)
        super().load_state_dict(state)
