"""A network on its device, ready to predict."""

import copy
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from clrl.common.state import State
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.learning.blocks import blocks_of
from clrl.learning.flat import FlatParameters
from clrl.nets.blueprint import Blueprint
from clrl.nets.direct import DirectPass
from clrl.nets.masks import obey_masks
from clrl.nets.network import Network, Prediction, Units, has_modes
from clrl.nets.outputs import Outputs


class Model:
    """By itself, a frozen network: a teacher or a target. `Learner` adds training."""

    def __init__(self, network: Network, blueprint: Blueprint, device: torch.device, trained: bool = False) -> None:
        self.network, self.blueprint, self.device = network.to(device).eval(), blueprint, device
        obey_masks(network, blueprint)
        self.blocks = blocks_of(network, blueprint.n_tasks)
        """The parameters, grouped by the set of tasks that train them. Each group is contiguous."""
        self.parameters = FlatParameters((p for block in self.blocks.values() for p in block), trained)
        self._direct = DirectPass(network) if DirectPass.fits(network) else None
        self.has_modes = has_modes(network)
        self._on_cpu = device.type == "cpu"

    @cached_property
    def units(self) -> list[Units]:
        """The network's hidden layers. Listing them walks through every task's heads."""
        return self.network.units()

    @cached_property
    def names(self) -> dict[Tensor, list[str]]:
        """Of each parameter: one for each place that holds it. A module under two names is still one place."""
        names: dict[Tensor, list[str]] = {}
        for prefix, module in self.network.named_modules():
            for name, parameter in module.named_parameters(prefix, recurse=False, remove_duplicate=False):
                names.setdefault(parameter, []).append(name)
        return names

    def predict_with(self, weights: Mapping[Tensor, Tensor], observations: Tensor, task: int) -> Prediction:
        """With other tensors in the place of these parameters, so that no gradient reaches the network's own."""
        named = {name: value for parameter, value in weights.items() for name in self.names[parameter]}
        return torch.func.functional_call(self.network, named, (observations, task), tie_weights=False)

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on this model's device, in its own type, so that frames travel as bytes."""
        tensor = torch.from_numpy(array)
        return tensor if self._on_cpu else tensor.pin_memory().to(self.device, non_blocking=True)

    def batch(self, experience: Experience) -> Batch:
        """Its observations and actions on this device. Frames that the agent acted on are there already."""
        observations = self.tensor(experience.observations) if experience.uploaded is None else experience.uploaded
        return Batch(experience.task, observations=observations, actions=self.tensor(experience.actions))

    def blank(self) -> Tensor:
        """A batch of one all-zero observation."""
        return self.tensor(np.zeros((1, *self.blueprint.observations.shape), self.blueprint.observations.dtype))

    def infer(self, observations: Tensor, task: int, only: str | None = None) -> Prediction:
        """Predict without gradients. With `only`, outputs other than that one may be left out."""
        if direct := self._direct_pass(task):
            return direct.forward(observations, task, only)
        with torch.no_grad():
            return self.network(observations, task)

    def _direct_pass(self, task: int) -> DirectPass | None:
        return self._direct if self._direct is not None and self._direct.applies(task) else None

    def outputs(self, observations: Tensor, task: int, chunk: int = 256) -> Outputs:
        """The outputs for any number of states, computed a chunk at a time to bound memory."""
        parts = [self.infer(part, task).outputs for part in observations.split(chunk)]
        if len(parts) == 1:
            return parts[0]
        return {name: first.like(torch.cat([part[name].raw for part in parts])) for name, first in parts[0].items()}

    def copy(self) -> "Model":
        """A frozen copy, with the same flat layout."""
        return Model(copy.deepcopy(self.network), self.blueprint, self.device)

    def follow(self, leader: "Model", rate: float = 1.0) -> None:
        """Move this copy's weights that share of the way to the leader's, and take over its statistics."""
        self.parameters.values.lerp_(leader.parameters.values, rate)
        for ours, theirs in zip(self.network.buffers(), leader.network.buffers(), strict=True):
            ours.copy_(theirs)

    @property
    def nbytes(self) -> int:
        return self.parameters.values.nbytes + sum(buffer.nbytes for buffer in self.network.buffers())

    def state_dict(self) -> State:
        return {"network": dict(self.network.state_dict())}

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict(state["network"])
