"""Replacing hidden units with new ones. Methods differ only in which units they choose."""

from collections.abc import Mapping
from typing import ClassVar, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.settings import Settings, Share
from clrl.learning.learner import Learner
from clrl.learning.method import Edit, Method, Step
from clrl.learning.optimizers.base import Moments
from clrl.nets.network import Prediction, Units

Pieces = list[tuple[Tensor, Tensor]]
"""Places in the flat vector, each with its new values."""


class UnitResetSettings(Settings):
    only: Literal["actor", "critic"] | None = None
    """`actor` or `critic`, under SAC or a PPO that shares no layer."""
    protect: Share = 0.5
    """Beside a penalty, spare the share of each layer that it finds most important. The penalty lets go of any unit
    that is reset."""
    count_rehearsed: bool = True
    """Judge a unit on rehearsed states too, since an old task may need one that the new task does not."""
    moments: Moments = "typical"
    """`typical` zeroes Adam's first moment and gives its second the tensor's mean, so a new unit's first steps are of
    normal size. Dopamine's ReDo uses `zero`, and the PPO of Dohare et al. uses `keep`."""
    reset_targets: bool = True
    """Make the same reset in a target network. Teachers and frozen weights are never reset."""


S = TypeVar("S", bound=UnitResetSettings)


def unit_means(values: Tensor) -> Tensor:
    """Over the states, and over a convolution's positions."""
    return values.mean((0, *range(2, values.dim())), dtype=torch.float32)


def magnitudes(units: Units, activations: Tensor) -> Tensor:
    """Each unit's mean |activation|."""
    return unit_means(activations if units.activation == "relu" else units.signal(activations).abs())


class UnitReset(Method[S]):
    needs = frozenset({"units", "resets"})
    covers_critic = True
    traits = frozenset({"online"})
    kept: ClassVar[tuple[str, ...]] = ("replaced",)

    def __init__(self, settings: S, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        covered = (
            units for units in learner.network.units() if not settings.only or self._role(units) == settings.only
        )
        self.layers = {units.name: units for units in covered}
        self.replaced = dict.fromkeys(self.layers, 0)

    def _role(self, units: Units) -> str:
        if self.learner.name or set(self.learner.blueprint.kinds().values()) == {"squashed_policy"}:
            return self.learner.name or "actor"
        if roles := {"actor", "critic"}.intersection(units.name.split(".")):
            return roles.pop()
        raise ConfigError(
            f"only: the layer {units.name} is neither an actor's nor a critic's alone. Leave the setting out, "
            "or use SAC, or PPO with agent.share_features_extractor: false."
        )

    def judged_on(self, step: Step) -> list[tuple[int, Prediction]]:
        return step.predictions + step.rehearsed if self.settings.count_rehearsed else step.predictions

    def activations(self, step: Step, layer: str) -> Tensor | None:
        """The layer's outputs in this update, or None if it took no part."""
        batches = [each.activations[layer].detach() for _, each in self.judged_on(step) if layer in each.activations]
        return torch.cat(batches) if len(batches) > 1 else next(iter(batches), None)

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

    def reset(self, chosen: Mapping[str, np.ndarray], means: Mapping[str, Tensor] | None = None) -> list[Edit]:
        """New incoming weights, and zero outgoing ones, so that a new unit adds nothing until it has learned.

        Given the mean outputs of a layer, the next biases take over what its chosen units contributed on average.
        """
        locate, folded, incoming, outgoing = self.learner.parameters.indices, [], [], []
        for name, numbers in chosen.items():
            if not len(numbers):
                continue
            units, rows = self.layers[name], self.learner.tensor(numbers)
            self.replaced[name] += len(numbers)
            folded += self._folded(units, rows, means[name]) if means else []
            fresh = units.draw(self.rng, len(numbers)).to(self.learner.device)
            incoming.append((locate(units.weight)[rows], fresh))
            for value, parameters in ((0.0, units.biases), (1.0, units.gains)):
                incoming += [_filled(locate(parameter)[rows], value) for parameter in parameters]
            outgoing += [_filled(units.by_unit(locate(consumer))[:, rows], 0.0) for consumer in units.consumers]
        # Zeros go last: one layer's outgoing weights are the next one's incoming.
        parts = ((folded, False), (incoming, True), (outgoing, True))
        return [self._edit(pieces, is_reset) for pieces, is_reset in parts if pieces]

    @torch.no_grad()
    def _folded(self, units: Units, rows: Tensor, means: Tensor) -> Pieces:
        pieces, means = [], means.view(units.size, -1, 1)[rows]
        for consumer, bias in zip(units.consumers, units.consumer_biases, strict=False):
            if bias is not None:
                weights = units.by_unit(consumer)[:, rows].unflatten(2, (means.shape[1], -1))
                pieces.append((self.learner.parameters.indices(bias), bias + (weights * means).sum((1, 2, 3))))
        return pieces

    def _edit(self, pieces: Pieces, is_reset: bool) -> Edit:
        indices, values = (torch.cat([tensor.flatten() for tensor in column]) for column in zip(*pieces, strict=True))
        return Edit(indices, values, is_reset, self.settings.moments, self.settings.reset_targets)

    def scalars(self) -> dict[str, float]:
        return {f"plasticity/replaced/{name}": count for name, count in self.replaced.items()}


def _filled(indices: Tensor, value: float) -> tuple[Tensor, Tensor]:
    return indices, torch.full_like(indices, value, dtype=torch.float32)
