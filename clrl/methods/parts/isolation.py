"""What the methods that set weights aside for each task have in common."""

from typing import ClassVar, TypeVar, cast

import numpy as np
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.settings import Settings
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Visit
from clrl.nets.standard import StandardNetwork

S = TypeVar("S", bound=Settings)


class Isolation(Method[S]):
    """Only what `free_weights` names can move, whatever momentum, weight decay or other methods would do."""

    needs = frozenset({"boundaries", "identity"})
    kept: ClassVar[tuple[str, ...]] = ("finished", "task", "steps", "played")
    fixes_statistics = False
    """A task that returns leaves its observation statistics as they are."""

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        if learner.blueprint.settings.normalize_observations and not learner.blueprint.per_task_normalizers:
            raise ConfigError("shared statistics would change finished tasks; set agent.boundary.normalizers: per_task")
        self.finished: list[int] = []
        self.task: int | None = None
        """That of the latest visit."""
        self.steps = self.played = 0
        """The visit's budget, and how much of it is spent."""
        self._mobility: Tensor | None = None

    def free_weights(self, task: int) -> Tensor:
        """The mobility of every weight while `task` trains."""
        return self.learner.parameters.mask(self.learner.network.trainable(task))

    def capacity_in_use(self) -> float:
        raise NotImplementedError

    def tasks_so_far(self) -> list[int]:
        return self.finished if self.task is None else [*self.finished, self.task]

    def new_task(self) -> int | None:
        """The task in play, if this is its first visit."""
        return None if self.task in self.finished else self.task

    def refresh(self) -> None:
        """Call whenever `free_weights` would answer differently."""
        self._mobility = None if self.task is None else self.free_weights(self.task)
        if self.fixes_statistics:
            cast(StandardNetwork, self.learner.network).fixed_statistics = set(self.finished)

    def overwrite(self, edits: list[Edit]) -> None:
        """Make edits of its own to weights that it holds still."""
        self._mobility = None
        self.learner.apply(edits)
        self.refresh()

    def task_start(self, visit: Visit) -> None:
        self.task, self.steps, self.played = visit.task, visit.steps, 0
        self.refresh()

    def observe(self, experience: Experience) -> None:
        self.played += len(experience)

    def task_end(self, visit: Visit) -> None:
        self.finished = sorted({*self.finished, visit.task})

    def mobility(self) -> Tensor | None:
        return self._mobility

    def scalars(self) -> dict[str, float]:
        return {"capacity/in_use": self.capacity_in_use()}

    def peak_bytes(self) -> int:
        return 3 * self.learner.nbytes

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.refresh()
