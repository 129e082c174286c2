"""Deep Q-learning (Mnih et al. 2015), with double Q (van Hasselt et al. 2016) and n-step returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.spaces import Discrete
from torch import Tensor

from clrl.agents.agent import Agent, Feed, Policy, Progress, share_budget
from clrl.agents.replay import ReplayBuffer, Transitions
from clrl.agents.settings import DQNSettings
from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.envs.sequence import Sequence as TaskSequence
from clrl.learning.experience import Experience, Replay
from clrl.learning.learner import Learner, Objective
from clrl.learning.method import Edit
from clrl.learning.model import Model
from clrl.nets.outputs import Outputs, QValues, Randomness

_ONE_FOR_ALL = -1


def _q_values(model: Model, observations: Tensor, task: int) -> QValues:
    output = model.infer(observations, task).outputs["q"]
    assert isinstance(output, QValues)
    return output


class DQN(Agent[DQNSettings]):
    outputs = ("q",)

    def __init__(
        self, settings: DQNSettings, learner: Learner, sequence: TaskSequence, rng: np.random.Generator
    ) -> None:
        super().__init__(settings, learner, sequence, rng)
        for task in sequence.tasks:
            if not isinstance(task.actions, Discrete):
                raise ConfigError(
                    f"agent: DQN needs discrete actions, but {task.name!r} has {task.actions}. "
                    "Use PPO, or the SelectActions wrapper."
                )
        self.target = learner.copy()
        self.epsilon = settings.exploration_initial_eps
        self._since_target_update = 0
        self._joint = len(sequence.segments[0].tasks)
        self._steps_by_buffer = self._plan_buffers(sequence)
        self._buffers: dict[int, ReplayBuffer] = {}
        self._filling: list[ReplayBuffer] = []
        learner.edit_listeners.append(self._edit_target)

    def _buffer_key(self, task_index: int) -> int:
        own = self._joint > 1 or self.settings.boundary.replay_buffer == "per_task"
        return task_index if own else _ONE_FOR_ALL

    def _plan_buffers(self, sequence: TaskSequence) -> Counter[int]:
        """The most transitions that each buffer will ever be given."""
        steps, cleared = Counter[int](), self.settings.boundary.replay_buffer == "clear"
        for segment in sequence.segments:
            for key in (self._buffer_key(task.index) for task in segment.tasks):
                share = -(-segment.steps // self._joint)
                steps[key] = max(steps[key], share) if cleared else steps[key] + share
        return steps

    def _buffer(self, key: int) -> ReplayBuffer:
        if key not in self._buffers:
            settings, n_envs = self.settings, max(1, self.settings.n_envs // self._joint)
            # A transition takes at most two slots, so a short run never needs the whole of a large buffer.
            most = 2 * self._steps_by_buffer[key] + 16 * n_envs * settings.train_freq
            size, layout = min(settings.buffer_size // self._joint, most), self.learner.blueprint.observations
            self._buffers[key] = ReplayBuffer(size, n_envs, layout, settings.n_steps, settings.gamma)
        return self._buffers[key]

    def buffer_bytes(self) -> int:
        slots = sum(min(self.settings.buffer_size // self._joint, n) for n in self._steps_by_buffer.values())
        return slots * ReplayBuffer.slot_bytes(self.learner.blueprint.observations) + self.target.nbytes

    def kept_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def start_segment(self, feeds: Sequence[Feed]) -> None:
        super().start_segment(feeds)
        # Methods may have changed the network at the boundary.
        self.target.follow(self.learner)

    def end_segment(self) -> None:
        super().end_segment()
        self._filling = []
        if self.settings.boundary.replay_buffer == "clear":
            self._buffers = {}

    def cut_episodes(self) -> None:
        super().cut_episodes()
        for buffer in self._buffers.values():
            buffer.cut_episodes()

    @property
    def steps_per_round(self) -> int:
        return self.settings.train_freq

    def collect(self, feeds: Sequence[Feed], budget: int, progress: Progress) -> list[Experience]:
        settings = self.settings
        passed, span = progress[settings.boundary.epsilon], settings.exploration_fraction
        first, last = settings.exploration_initial_eps, settings.exploration_final_eps
        self.epsilon = last if passed >= span else first + passed / span * (last - first)
        shares = share_budget(feeds, self.steps_per_round, budget)
        self._filling = [self._buffer(self._buffer_key(feed.envs.task.index)) for feed, _ in shares]
        return [self._play(feed, steps, partial(self._choose, feed.task)) for feed, steps in shares]

    def _choose(self, task: int, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q_values = _q_values(self.learner, self.learner.tensor(observations), task)
        actions = q_values.epsilon_greedy(self.epsilon, self.rng)
        return actions, actions

    def learn(self, experiences: Sequence[Experience]) -> None:
        settings, buffers = self.settings, self._filling
        for buffer, experience in zip(buffers, experiences, strict=True):
            buffer.add(experience)
            self._since_target_update += len(experience)
        if self._since_target_update >= settings.target_update_interval:
            self._since_target_update %= settings.target_update_interval
            self.target.follow(self.learner, settings.tau)
        if sum(buffer.added for buffer in buffers) >= settings.learning_starts:
            size = max(1, settings.batch_size // len(buffers))
            for _ in range(settings.gradient_steps):
                self.optimize([part for buffer in buffers for part in _by_task(buffer.sample(size, self.rng))])

    def optimize(self, batches: Sequence[Transitions]) -> None:
        """One update, from batches that each hold a single task."""
        rows = sum(len(batch.actions) for batch in batches)
        self.learner.update([self._objective(batch, rows) for batch in batches])

    def _next_values(self, following: Tensor, task: int) -> Tensor:
        learner = self.learner
        values = _q_values(self.target, following, task).raw
        chooser = _q_values(learner, following, task).raw if self.settings.double_q else values
        learner.operations += (1 + self.settings.double_q) * len(following) * learner.forward_operations
        return values.gather(1, chooser.argmax(1, keepdim=True))

    def replay_loss(self, replay: Replay, outputs: Outputs) -> Tensor:
        """The one-step TD loss, which holds whatever policy made the data."""
        best = self._next_values(replay.next_observations, replay.task)[:, 0]
        targets = replay.rewards + self.settings.gamma * best * ~replay.terminated
        return F.smooth_l1_loss(outputs["q"].raw.gather(1, replay.actions[:, None])[:, 0], targets, reduction="none")

    def _objective(self, batch: Transitions, rows: int) -> Objective:
        learner, task = self.learner, int(batch.tasks[0])
        best = self._next_values(learner.tensor(batch.next_observations), task)
        targets = learner.tensor(batch.rewards[:, None]).addcmul(learner.tensor(batch.discounts[:, None]), best)
        actions = learner.tensor(batch.actions[:, None])

        def gradients(outputs: Outputs) -> dict[str, Tensor]:
            """Of the Huber loss between each taken action's value and its target."""
            q_values = outputs["q"].raw
            taken = q_values.gather(1, actions)
            learner.ledger.record("loss/td", F.smooth_l1_loss(taken, targets))
            return {"q": torch.zeros_like(q_values).scatter_(1, actions, (taken - targets).clamp_(-1, 1).div_(rows))}

        return Objective(task, learner.tensor(batch.observations), gradients)

    def _edit_target(self, edit: Edit) -> None:
        if edit.is_reset:
            self.target.parameters.values[edit.indices] = edit.values

    def policy(self, task: int, greedy: bool, epsilon: float) -> Policy:
        model = self.learner.deployed_model()

        def act(observations: np.ndarray, rng: Randomness) -> np.ndarray:
            return _q_values(model, model.tensor(observations), task).epsilon_greedy(0 if greedy else epsilon, rng)

        return act

    def scalars(self) -> dict[str, float]:
        return super().scalars() | {"train/epsilon": self.epsilon}

    def state_dict(self) -> State:
        return super().state_dict() | {
            "target": self.target.state_dict(),
            "since_target_update": self._since_target_update,
            "buffers": {key: buffer.state_dict() for key, buffer in self._buffers.items()},
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.target.load_state_dict(state["target"])
        self._since_target_update = state["since_target_update"]
        for key, saved in state["buffers"].items():
            self._buffer(key).load_state_dict(saved)


def _by_task(batch: Transitions) -> list[Transitions]:
    """A buffer that is kept across boundaries mixes tasks, and each needs its own head."""
    if (batch.tasks == batch.tasks[0]).all():
        return [batch]
    return [
        Transitions(*(getattr(batch, field.name)[batch.tasks == task] for field in fields(batch)))
        for task in np.unique(batch.tasks)
    ]
