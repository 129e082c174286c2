"""Context-dependent gating (Masse et al. 2018): a fixed random share of the hidden units is silent in each task."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from clrl.common.errors import ConfigError
from clrl.common.settings import Real, Settings
from clrl.data.experience import Experience
from clrl.learning.learner import Learner
from clrl.learning.method import Method
from clrl.methods.parts.layered import GatingNetwork
from clrl.nets.blueprint import Blueprint
from clrl.nets.layers import Hidden
from clrl.nets.network import Network


class XdGSettings(Settings):
    gated: Annotated[Real, Field(ge=0, lt=1)] = 0.8
    """The share of each layer that a task silences."""


class GatedLayer(Hidden):
    gates: Tensor
    """A row for each task, which is 1 on the units that it uses."""

    def draw_gates(self, n_tasks: int, gated: float, rng: np.random.Generator) -> None:
        size = len(self.weight)
        if round(gated * size) == size:
            raise ConfigError(f"gated: {gated} leaves none of the {size} units of {self.name}")
        gates = [rng.permutation(size) >= round(gated * size) for _ in range(n_tasks)]
        self.gates = nn.Buffer(torch.from_numpy(np.stack(gates)).float())


class GatedNetwork(GatingNetwork[GatedLayer]):
    layer_type = GatedLayer

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator, gated: float) -> None:
        super().__init__(blueprint, rng)
        for layer in self.layers():
            layer.draw_gates(blueprint.n_tasks, gated, rng)

    def gates(self, layer: GatedLayer, task: int) -> Tensor:
        return layer.gates[task]

    def own_parts(self, task: int) -> list[tuple[Tensor, int | None]]:
        return [(layer.gates, task) for layer in self.layers()]


class XdG(Method[XdGSettings]):
    """Nothing is frozen, so tasks still interfere where their units overlap. It combines with EWC or SI."""

    settings_type = XdGSettings
    needs = frozenset({"identity", "plain_layers"})
    neutral = {"gated": 0}
    kept = ("_seen",)

    def __init__(self, settings: XdGSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self._gates = [each.gates for each in learner.network.modules() if isinstance(each, GatedLayer)]
        self._seen: set[int] = set()

    @classmethod
    def build_network(cls, settings: XdGSettings, blueprint: Blueprint, rng: np.random.Generator) -> Network | None:
        return GatedNetwork(blueprint, rng, settings.gated) if settings.gated else None

    @classmethod
    def conflict_with(cls, other: type[Method]) -> str | None:
        return "other tasks' units look unused to a method that works unit by unit" if "units" in other.needs else None

    def observe(self, experience: Experience) -> None:
        self._seen.add(experience.task)

    def scalars(self) -> dict[str, float]:
        used = [gates[sorted(self._seen)].any(0) for gates in self._gates]
        return {"capacity/in_use": float(torch.cat(used).float().mean()) if used else 1.0}

    def stored_bytes(self) -> int:
        return len(self._seen) * sum(gates[0].nbytes for gates in self._gates)
