"""Action masks. A mask travels in the observation's own row, so it holds wherever a state is evaluated."""

import math
from typing import Any

from torch import Tensor, nn

from clrl.nets.blueprint import Blueprint
from clrl.nets.network import Network, Prediction
from clrl.nets.outputs import Categorical


class _ApplyMask:
    def __init__(self, blueprint: Blueprint) -> None:
        self._start = math.prod(blueprint.inputs.shape) - blueprint.inputs.mask

    def __call__(
        self, network: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any], prediction: Prediction
    ) -> Prediction:
        states = arguments[0] if arguments else named["observations"]
        outputs = {
            name: output.masked(self._legal(states, output)) if isinstance(output, Categorical) else output
            for name, output in prediction.outputs.items()
        }
        return Prediction(outputs, prediction.activations)

    def _legal(self, states: Tensor, output: Categorical) -> Tensor:
        """A generated state's entries lie anywhere, so they are rounded. If that leaves no action, all are legal."""
        legal = states[:, self._start : self._start + output.raw.shape[1]] > 0.5
        return legal | ~legal.any(1, keepdim=True)


def obey_masks(network: Network, blueprint: Blueprint) -> None:
    """As a hook, so that a user's network need not know of them."""
    if blueprint.inputs.mask and not network.obeys_masks:
        network.register_forward_hook(_ApplyMask(blueprint), with_kwargs=True)
        network.obeys_masks = True
