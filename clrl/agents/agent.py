"""An agent acts and learns. A collector steps the envs for it, and its learner runs the methods."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor

from clrl.agents.settings import AgentSettings
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.learners import Learners
from clrl.learning.objective import Objective
from clrl.learning.stateful import Stateful, is_own
from clrl.nets.blueprint import HeadKind
from clrl.nets.outputs import MEMORY, Outputs, QValues, Randomness
from clrl.tasks.schedule import Progress, Schedule
from clrl.tasks.sequence import Segment

S = TypeVar("S", bound=AgentSettings)
Policy = Callable[[np.ndarray, Randomness], np.ndarray]
Notes = dict[str, Any]
"""Arrays, tensors or outputs with a row for each observation. They reach `learn` in `Experience.notes`."""


def with_memories(observations: np.ndarray, memories: np.ndarray | None) -> np.ndarray:
    """The states that a network reads."""
    if memories is None:
        return observations
    return np.concatenate((observations.reshape(len(observations), -1), memories), 1, dtype=np.float32)


class Agent(Stateful, Generic[S]):
    """Subclass this to bring your own algorithm. Only `outputs` and `learn` are required."""

    settings_type: ClassVar[type[AgentSettings]] = AgentSettings
    outputs: ClassVar[tuple[HeadKind, ...] | Mapping[str, HeadKind]]
    """The network's heads, the one that acts first: their kinds, or a kind for each name."""
    takes_labels: ClassVar[bool] = False
    """It trains on data sets alone, and never acts: an experience's `actions` are the examples' labels."""

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        self.settings, self.learner = settings, learner
        self.learners = Learners([learner])
        """Append any other network that the agent trains."""
        self.rng = rng
        """The agent's own stream. It is saved and restored for you."""

    @property
    def steps_per_round(self) -> int:
        """How many steps each env takes between calls of `learn`."""
        return getattr(self.settings, "n_steps", 1)

    @property
    def updates_per_step(self) -> float:
        return 1 / (self.steps_per_round * self.settings.n_envs)

    def act(self, observations: Tensor, task: int) -> tuple[np.ndarray, Notes]:
        """The actions to train with, and whatever `learn` must know of how they were chosen."""
        acting = self.learner.blueprint.outputs[0]
        outputs = self.learner.acting_outputs(observations, task)
        return outputs[acting].sample(self.rng), outputs

    def learn(self, experiences: Sequence[Experience]) -> None:
        """Learn from the round that was just played. A joint run gives an experience for each task."""
        raise NotImplementedError

    def recurrent_state(self, source: int, n_envs: int) -> np.ndarray | None:
        """A recurrent network's memory in each of a task's envs, which the collector keeps up to date."""
        return None

    def playable(self, actions: np.ndarray, task: int) -> np.ndarray:
        """The actions as the env takes them."""
        space = self.learner.blueprint.actions[task]
        return np.clip(actions, space.low, space.high) if isinstance(space, Box) else actions

    def policy(self, task: int, greedy: bool, epsilon: float) -> Policy:
        """How the agent acts when it is evaluated."""
        model, acting = self.learner.deployed_model(), self.learner.blueprint.outputs[0]
        width = self.learner.blueprint.memory
        # An episode is known by its random generator.
        memories = defaultdict[object, np.ndarray](lambda: np.zeros(width, np.float32))

        def act(observations: np.ndarray, rng: Any) -> np.ndarray:
            states = with_memories(observations, np.stack([memories[each] for each in rng]) if width else None)
            outputs = model.infer(model.tensor(states), task, only=acting).outputs
            if width:
                memories.update(zip(rng, outputs[MEMORY].numpy(), strict=True))
            output = outputs[acting]
            if isinstance(output, QValues):
                return output.epsilon_greedy(0 if greedy else epsilon, rng)
            return self.playable(output.mode() if greedy else output.sample(rng), task)

        return act

    def replay_loss(self, replay: Batch, outputs: Outputs) -> Tensor:
        """A loss for each transition that is sound on data from an older policy. CLEAR needs one."""
        raise NotImplementedError

    def scalars(self) -> dict[str, float]:
        """Figures to log, by TensorBoard tag."""
        return {}

    def plan(self, schedule: Schedule) -> None:
        """Size any buffers for the run ahead."""

    def buffer_bytes(self) -> int:
        """The most memory that the agent's experience will take."""
        return 2 * self.settings.n_envs * self.steps_per_round * self.learner.blueprint.observations.nbytes

    def kept_bytes(self) -> int:
        """After a boundary, the experience that the agent carries into the next task."""
        return 0

    def start_segment(self, segment: Segment) -> None:
        if self.settings.resets_optimizer:
            for learner in self.learners:
                learner.optimizer.reset()

    def end_segment(self) -> None:
        self.cut_episodes()

    def cut_episodes(self) -> None:
        """The episodes in play will not continue."""

    def follow_schedule(self, progress: Progress) -> None:
        settings = self.settings
        fall = progress[settings.boundary.learning_rate] * (1 - settings.learning_rate_end_factor)
        for learner in self.learners:
            learner.optimizer.learning_rate = settings.learning_rate * (1 - fall)


class BatchAgent(Agent[S]):
    """An agent whose whole objective is one loss on a `Batch`."""

    compiles: ClassVar[bool] = False
    """Its `loss` is tensor code of fixed shapes, which reads nothing back. A subclass does not inherit this."""

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The mean over a batch, given the network's outputs on its observations. `update` minimises it."""
        raise NotImplementedError

    def update(self, batches: Sequence[Batch]) -> None:
        """One step down `loss`, with the methods. Each batch holds one task, and counts by its size."""
        rows = sum(map(len, batches))
        objectives = [self._objective(each, len(each) / rows) for each in batches]
        # Only clrl's own losses are known to use nothing but the outputs.
        self.learner.update(objectives, reads_weights=not is_own(type(self)))

    def _objective(self, batch: Batch, share: float) -> Objective:
        def loss(outputs: Outputs) -> Tensor:
            whole = self.loss(batch, outputs)
            return whole if share == 1 else share * whole

        return Objective(batch.task, batch.observations, loss, None, batch.length, [*batch.columns.values()])
