"""What an agent asks the learner to minimise."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from clrl.common.errors import RunError
from clrl.nets.outputs import Outputs


@dataclass(frozen=True)
class Objective:
    """An agent's loss on a batch from one task."""

    task: int
    observations: Tensor
    gradients: Callable[[Outputs], dict[str, Tensor]]
    """Gives the loss's gradient with respect to each output's `raw`. A closed form is quicker than autograd."""
    labels: Tensor | None = None
    """The class of each observation, if the agent is supervised."""

    def needed_labels(self) -> Tensor:
        if self.labels is None:
            raise RunError("a method needs the labels of each batch, and only algorithm: supervised hands them on")
        return self.labels

    @staticmethod
    def from_loss(
        task: int, observations: Tensor, loss: Callable[[Outputs], Tensor], reads_weights: bool = False
    ) -> "Objective":
        """From a plain function of the outputs that returns a scalar.

        With `reads_weights`, its gradient also reaches any weights that it uses directly, or in passes of its own.
        """

        def gradients(outputs: Outputs) -> dict[str, Tensor]:
            leaves = {name: output.like(output.raw.detach().requires_grad_()) for name, output in outputs.items()}
            raws = [leaf.raw for leaf in leaves.values()]
            torch.autograd.backward(loss(leaves), inputs=None if reads_weights else raws)
            found = (torch.zeros_like(raw) if raw.grad is None else raw.grad for raw in raws)
            return dict(zip(leaves, found, strict=True))

        return Objective(task, observations, gradients)
