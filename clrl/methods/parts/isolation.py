"""What the methods that set weights aside for each task have in common."""

from typing import TypeVar

import numpy as np
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.settings import Settings
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Visit

S = TypeVar("S", bound=Settings)


class Isolation(Method[S]):
    """Only what `free_weights` names can move, whatever momentum, weight decay or other methods would do."""

    needs = frozenset({"boundaries", "identity"})

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        if learner.blueprint.settings.normalize_observations and not learner.blueprint.per_task_normalizers:
            raise ConfigError("shared statistics would change finished tasks; set agent.boundary.normalizers: per_task")
        self.finished: list[int] = []
        self.visit: Visit | None = None
        self.played = 0
        """Steps so far in this visit."""
        self._mobility: Tensor | None = None

    def free_weights(self, task: int) -> Tensor:
        """The mobility of every weight while `task` trains."""
        return self.learner.parameters.mask(self.learner.network.trainable(task))

    def capacity_in_use(self) -> float:
        raise NotImplementedError

    def refresh(self) -> None:
        """Call whenever `free_weights` would answer differently."""
        self._mobility = None if self.visit is None else self.free_weights(self.visit.task)

    def overwrite(self, edits: list[Edit]) -> None:
        """Make edits of its own to weights that it holds still."""
        self._mobility = None
        self.learner.apply(edits)
        self.refresh()

    def task_start(self, visit: Visit) -> None:
        self.visit, self.played = visit, 0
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

    def state_dict(self) -> State:
        visit = None if self.visit is None else (self.visit.task, self.visit.steps, self.visit.is_last)
        return {"finished": self.finished, "visit": visit, "played": self.played}

    def load_state_dict(self, state: State) -> None:
        self.finished, self.played = state["finished"], state["played"]
        self.visit = None if state["visit"] is None else Visit(*state["visit"])
        self.refresh()
