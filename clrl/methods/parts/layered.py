"""Standard networks whose layers hold more than weights."""

from typing import Generic, TypeVar, cast

from torch import Tensor

from clrl.nets.layers import Hidden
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
