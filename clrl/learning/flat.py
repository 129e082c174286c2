"""All of a module's parameters as views of one vector."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor


def shaped(part: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) != 4:
        return part.view(shape)
    # Convolutions run faster with the channels innermost.
    outputs, channels, height, width = shape
    return part.view(outputs, height, width, channels).permute(0, 3, 1, 2)


def flattened(tensor: Tensor) -> Tensor:
    """The inverse of `shaped`."""
    return (tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor).reshape(-1)


class FlatParameters:
    """One vector makes penalties read like their equations, and clipping and Adam a few operations."""

    def __init__(self, parameters: Iterable[Tensor], trained: bool = True) -> None:
        self.order = list(parameters)
        self._spans: dict[Tensor, slice] = {}
        size = 0
        for parameter in self.order:
            self._spans[parameter] = slice(size, size + parameter.numel())
            size += parameter.numel()
        self.values = torch.empty(size, device=self.order[0].device)
        self.gradient = torch.zeros_like(self.values) if trained else self.values.new_empty(0)
        for parameter in self.order:
            parameter.data = self.view(self.values, parameter).copy_(parameter.detach())
            parameter.requires_grad_(trained)
            parameter.grad = self.view(self.gradient, parameter) if trained else None

    def span(self, parameter: Tensor) -> slice:
        return self._spans[parameter]

    def view(self, vector: Tensor, parameter: Tensor) -> Tensor:
        """The part of any flat vector that belongs to `parameter`, in its shape."""
        return shaped(vector[self._spans[parameter]], parameter.shape)

    def indices(self, parameter: Tensor) -> Tensor:
        """Where each entry of `parameter` lies in a flat vector, in the parameter's shape."""
        span, like = self._spans[parameter], self.view(self.values, parameter)
        positions = torch.arange(span.start, span.stop, device=self.values.device)
        return positions.as_strided(like.shape, like.stride())

    def mask(self, parameters: Iterable[Tensor]) -> Tensor:
        """A flat vector that is 1 on these parameters and 0 elsewhere."""
        mask = torch.zeros_like(self.values)
        for parameter in parameters:
            mask[self._spans[parameter]] = 1
        return mask

    def digest(self) -> str:
        # Adding zero turns -0.0 into 0.0, so equal weights have equal digests.
        return hashlib.sha256((self.values + 0.0).cpu().numpy().data).hexdigest()
