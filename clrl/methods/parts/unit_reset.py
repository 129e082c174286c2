"""Replacing hidden units with new ones. Methods differ only in which units they choose."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Settings, Share
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Step
from clrl.nets.network import Units


class UnitResetSettings(Settings):
    protect: Share = 0.0
    """The share of each layer that is never reset: the units that other methods find most important."""
    count_rehearsed: bool = False
    """Judge a unit on the states that other methods rehearse too, not only on the current task's."""


S = TypeVar("S", bound=UnitResetSettings)


class UnitReset(Method[S]):
    needs = frozenset({"units", "resets"})
    covers_critic = True
    traits = frozenset({"online"})

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.layers = {units.name: units for units in learner.network.units()}
        self.replaced = dict.fromkeys(self.layers, 0)

    def activity(self, step: Step, layer: str) -> Tensor | None:
        """Each unit's mean |activation| in this update, or None if the layer took no part."""
        seen = step.predictions + step.rehearsed if self.settings.count_rehearsed else step.predictions
        batches = [prediction.activations[layer].detach() for _, prediction in seen if layer in prediction.activations]
        if not batches:
            return None
        hidden = batches[0] if len(batches) == 1 else torch.cat(batches)
        return self.mean_magnitude(hidden, layer)

    def mean_magnitude(self, activations: Tensor, layer: str) -> Tensor:
        units = self.layers[layer]
        hidden = activations if units.activation == "relu" else units.signal(activations).abs()
        return hidden.mean((0, *range(2, hidden.dim())))

    def protected(self, units: Units) -> np.ndarray:
        """A mask of the units that are frozen, or whose incoming weights matter most to earlier tasks."""
        mask = np.zeros(units.size, bool)
        if (mobility := self.learner.mobility()) is not None:
            mask = (self.learner.parameters.view(mobility, units.weight).flatten(1).amax(1) < 0.5).cpu().numpy()
        if not self.settings.protect:
            return mask
        for method in self.learner.methods.values():
            if (importance := method.importance()) is not None:
                by_unit = self.learner.parameters.view(importance, units.weight).flatten(1).sum(1).cpu().numpy()
                top = np.argsort(-by_unit, kind="stable")[: round(self.settings.protect * units.size)]
                mask[top[by_unit[top] > 0]] = True
        return mask

    def reset(self, chosen: Mapping[str, np.ndarray]) -> list[Edit]:
        """New incoming weights, and zero outgoing ones, so that a new unit adds nothing until it has learned."""
        locate, incoming, outgoing = self.learner.parameters.indices, [], []
        for name, numbers in chosen.items():
            if not len(numbers):
                continue
            units, rows = self.layers[name], self.learner.tensor(numbers)
            self.replaced[name] += len(numbers)
            fresh = units.draw(self.rng, len(numbers)).to(self.learner.device)
            incoming.append((locate(units.weight)[rows], fresh))
            for value, parameters in ((0.0, units.biases), (1.0, units.gains)):
                incoming += [_filled(locate(parameter)[rows], value) for parameter in parameters]
            outgoing += [_filled(units.by_unit(locate(consumer))[:, rows], 0.0) for consumer in units.consumers]
        # Zeros go last: one layer's outgoing weights are the next one's incoming.
        return [_as_edit(part) for part in (incoming, outgoing) if part]

    def scalars(self) -> dict[str, float]:
        return {f"plasticity/replaced/{name}": count for name, count in self.replaced.items()}

    def state_dict(self) -> State:
        return {"replaced": dict(self.replaced)}

    def load_state_dict(self, state: State) -> None:
        self.replaced = dict(state["replaced"])


def _filled(indices: Tensor, value: float) -> tuple[Tensor, Tensor]:
    return indices, torch.full_like(indices, value, dtype=torch.float32)


def _as_edit(pieces: list[tuple[Tensor, Tensor]]) -> Edit:
    indices, values = (torch.cat([tensor.flatten() for tensor in column]) for column in zip(*pieces, strict=True))
    return Edit(indices, values)
