"""What an agent asks the learner to minimise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from clrl.common.errors import RunError
from clrl.nets.outputs import Outputs


@dataclass(frozen=True)
class Objective:
    """An agent's loss on a batch from one task. The learner alone differentiates it."""

    task: int
    observations: Tensor
    loss: Callable[[Outputs], Tensor]
    """A scalar, from the network's outputs on the observations."""
    labels: Tensor | None = None
    """The class of each observation, if the agent is supervised."""
    length: int = 1
    """For a recurrent network, the observations are runs of this many successive steps."""
    inputs: Sequence[Tensor] = ()
    """For a compiled update: the observations, and every other tensor of this batch that the loss uses."""

    def needed_labels(self) -> Tensor:
        if self.labels is None:
            raise RunError("a method needs the labels of each batch, and only algorithm: supervised hands them on")
        return self.labels
