"""`shared_visits`: methods that watch a run's first visits, and act only after them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from clrl.common.errors import RunError
from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Step, Visit
from clrl.runs.compatibility import DECIDING, needs_of

_OWED = "operations_while_waiting"


class DeferredMethod(Method[Any]):
    """Stands in for a method. One that keeps memories of tasks gathers them meanwhile, and changes no update."""

    def __init__(self, name: str, method: Method[Any]) -> None:
        super().__init__(method.settings, method.learner, method.rng)
        self.name, self.method = name, method
        listens = "earlier_tasks" in needs_of(type(method), method.settings)
        self._listener = method if listens else Method(method.settings, method.learner, method.rng)
        self._is_listening = False
        self.owed = 0
        """Its work so far, which is kept out of the costs that the variants of a study share."""

    @contextmanager
    def _listening(self) -> Iterator[Method[Any]]:
        costs, self._is_listening = self.learner.costs, True
        before = costs.operations
        yield self._listener
        self.owed += costs.operations - before
        costs.operations, self._is_listening = before, False

    def task_start(self, visit: Visit) -> None:
        with self._listening() as method:
            method.task_start(visit)

    def task_end(self, visit: Visit) -> None:
        with self._listening() as method:
            method.task_end(visit)

    def observe(self, experience: Experience) -> None:
        with self._listening() as method:
            method.observe(experience)

    def after_step(self, step: Step) -> list[Edit]:
        with self._listening() as method:
            method.after_step(step)
        return []

    def on_edit(self, edit: Edit) -> None:
        if self._is_listening:
            raise RunError(f"{self.name} changes weights as it observes, so it cannot wait for shared_visits")
        self._listener.on_edit(edit)

    def stored_bytes(self) -> int:
        return 0

    def state_dict(self) -> State:
        return self.method.state_dict() | {_OWED: self.owed}

    def load_state_dict(self, state: State) -> None:
        self.owed = state[_OWED]
        self.method.load_state_dict({key: value for key, value in state.items() if key != _OWED})


def hold_methods(learners: list[Learner]) -> None:
    """A method that decides which network plays cannot join later, so it acts from the start."""
    for each in learners:
        for name, method in each.methods.items():
            if not needs_of(type(method), method.settings) & DECIDING:
                each.methods[name] = DeferredMethod(name, method)


def release_methods(learners: list[Learner]) -> None:
    for each in learners:
        for name, method in each.methods.items():
            if isinstance(method, DeferredMethod):
                each.methods[name] = method.method
                each.costs.add(method.owed)
