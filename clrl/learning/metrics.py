"""Losses and other figures of each update: checked, and averaged for the logs."""

import math

import torch
from torch import Tensor

from clrl.common.errors import RunError
from clrl.common.state import State


class UpdateMetrics:
    """Figures stay on their device until `settle`, so that an update never waits for a GPU."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._values: list[Tensor] = []
        self._totals: dict[str, list[float]] = {}
        self.latest: dict[str, Tensor] = {}
        self.nonzero: set[str] = set()
        """The figures that have ever been other than zero."""

    def record(self, name: str, value: Tensor) -> None:
        value = value.detach()
        self._names.append(name)
        self._values.append(value)
        self.latest[name] = value

    def withdraw(self) -> list[tuple[str, Tensor]]:
        """Take back the figures that have not been settled."""
        figures = list(zip(self._names, self._values, strict=True))
        self._names, self._values = [], []
        return figures

    def add(self, name: str, value: float) -> None:
        total = self._totals.setdefault(name, [0.0, 0])
        total[0] += value
        total[1] += 1

    def settle(self) -> None:
        """Raise for the first figure that was not finite: it is the cause, and the later ones its effects."""
        if not self._values:
            return
        names, values = self._names, torch.stack(self._values).tolist()
        self._names, self._values = [], []
        for name, value in zip(names, values, strict=True):
            if not math.isfinite(value):
                raise RunError(f"{name} is {'NaN' if math.isnan(value) else 'infinite'}")
            self.add(name, value)
            if value:
                self.nonzero.add(name)

    def take_means(self) -> dict[str, float]:
        self.settle()
        totals, self._totals = self._totals, {}
        return {name: total / count for name, (total, count) in totals.items()}

    def state_dict(self) -> State:
        self.settle()
        return {name: list(total) for name, total in self._totals.items()}

    def load_state_dict(self, state: State) -> None:
        self._totals = {name: list(total) for name, total in state.items()}
