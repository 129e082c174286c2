"""Standard networks whose layers hold more than weights."""

from typing import Generic, TypeVar, cast

from torch import Tensor

from clrl.nets.layers import Hidden, by_channel
from clrl.nets.standard import StandardNetwork

L = TypeVar("L", bound=Hidden)


class LayeredNetwork(StandardNetwork, Generic[L]):
    """A subclass names `L` as its `layer_type`, and lists in `own_parts` what it adds for each task."""

    def layers(self) -> list[L]:
        return cast(list[L], self.hidden_layers())

    def own_parts(self, task: int) -> list[tuple[Tensor, int | None]]:
        """Parameters and buffers, each with the task's row or None."""
        return []

    def task_parts(self, task: int) -> list[tuple[str, int | None]]:
        names = {tensor: name for name, tensor in self.state_dict(keep_vars=True).items()}
        return super().task_parts(task) + [(names[tensor], row) for tensor, row in self.own_parts(task)]


class GatingNetwork(LayeredNetwork[L]):
    """Each task scales each hidden unit's output by a gate of its own."""

    gates_units = True

    def gates(self, layer: L, task: int) -> Tensor:
        raise NotImplementedError

    def run_layer(self, layer: Hidden, inputs: Tensor, task: int) -> Tensor:
        hidden = layer(inputs, task)
        return hidden * by_channel(self.gates(cast(L, layer), task), hidden)
