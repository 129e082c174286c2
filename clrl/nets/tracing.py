"""Watching the matrix products and convolutions of any module's forward pass."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Product:
    function: Callable[..., Tensor]
    inputs: Tensor
    weight: Tensor
    bias: Tensor | None
    options: tuple[Any, ...]
    """A convolution's stride, padding, dilation and groups, as far as they were given."""
    result: Tensor

    @property
    def multiplications(self) -> int:
        positions = self.inputs if self.function is F.conv_transpose2d else self.result
        return positions.numel() * self.weight[0].numel()


class Trace(TorchFunctionMode):
    """Records each product, and how often each parameter is used in any way."""

    def __init__(self) -> None:
        super().__init__()
        self.products: list[Product] = []
        self.uses = Counter[Tensor]()

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor | tuple | list):
            return result
        for argument in (*args, *(kwargs or {}).values()):
            items = argument if isinstance(argument, list | tuple) else [argument]
            self.uses.update(item for item in items if isinstance(item, nn.Parameter))
        if func in (F.linear, F.conv2d, F.conv_transpose2d) and not kwargs and isinstance(result, Tensor):
            self.products.append(Product(func, args[0], args[1], (*args, None)[2], args[3:], result))
            # An in-place activation must not change the result that was recorded.
            return result.clone()
        return result


def count_multiplications(forward: Callable[[], object]) -> int:
    """The multiply-accumulate operations in the dense and convolutional layers that `forward` runs."""
    with Trace() as trace:
        forward()
    return sum(product.multiplications for product in trace.products)
