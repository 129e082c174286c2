"""What clrl needs to know of an activation. It is read off the function, so that it holds for a user's too."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from clrl.common.errors import ConfigError
from clrl.nets.registry import ACTIVATIONS

_UNSATURATED = 0.95
_FAR = 1000.0


class CReLU(nn.Module):
    """Shang et al. 2016. A unit's two outputs lie side by side, so the weights that read one unit do too."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack((inputs, -inputs), 2).flatten(1, 2).relu()


@dataclass(frozen=True)
class Response:
    """The outputs between `low` and `high` are those at which a unit still follows its input."""

    width: int
    """Outputs for each unit."""
    low: float
    high: float

    def responding(self, outputs: Tensor) -> Tensor:
        return (outputs > self.low) & (outputs < self.high)


def activation_name(name: object) -> str:
    """An activation of torch.nn has one name, however it is spelled."""
    plain = re.sub(r"^(torch\.)?nn[.:]|_", "", str(name)).lower()
    for own in ACTIVATIONS.built_in:
        if own.replace("_", "") == plain:
            return own
    stock = (f"torch.nn:{each}" for each in nn.modules.activation.__all__ if each.lower() == plain)
    return next(stock, str(name))


@functools.cache
def _measure(kind: Any) -> Response:
    try:
        outputs = kind().eval()(torch.tensor([[-_FAR], [0.0], [_FAR / 10], [_FAR]])).detach()
    except Exception as error:
        raise ConfigError(f"{kind.__name__} must take no arguments and act on each number alone: {error}") from error
    lowest, at_zero, large, highest = outputs[:, 0].tolist()
    if abs(highest - lowest) < (1 - _UNSATURATED) * (at_zero - highest):
        return Response(outputs.shape[1], at_zero - _UNSATURATED * (at_zero - highest), torch.inf)
    middle, reach = (highest + lowest) / 2, (highest - lowest) / 2
    if highest - large < (1 - _UNSATURATED) * reach:
        return Response(outputs.shape[1], middle - _UNSATURATED * reach, middle + _UNSATURATED * reach)
    return Response(outputs.shape[1], at_zero, torch.inf)


def response_of(name: str) -> Response:
    """A bounded activation responds within 95% of its range, a bump above its foot, others to positive inputs."""
    kind: Any = ACTIVATIONS.find(name)
    return _measure(kind)


def response_if_known(name: object) -> Response | None:
    """A user's network may name its activations freely."""
    try:
        return response_of(activation_name(name))
    except ConfigError:
        return None
