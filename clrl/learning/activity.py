"""Noticing which methods have changed an update, so that a run can say when one never did."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


class Activity:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._known: set[str] = set()
        self._has_changed: dict[str, Tensor] = {}
        """For each method whose changes to the gradient are still looked for. No update waits to read these."""

    def watch(self, name: str) -> None:
        self._has_changed[name] = torch.zeros((), dtype=torch.bool, device=self._device)

    def note(self, name: str) -> None:
        self._known.add(name)

    def run(self, name: str, hook: Callable[[Tensor], None], gradient: Tensor) -> None:
        before = gradient.clone() if name in self._has_changed else None
        hook(gradient)
        if before is not None:
            change = before.sub_(gradient)
            self._has_changed[name].logical_or_(change.dot(change) > 0)

    def seen(self) -> set[str]:
        return self._known | {name for name, has_changed in self._has_changed.items() if has_changed}

    def settle(self, acted: Iterable[str]) -> None:
        """These have acted, so they need no more watching."""
        self._known.update(acted)
        self._has_changed = {name: flag for name, flag in self._has_changed.items() if name not in self._known}
