"""The few array operations of a dense layer, in torch and in NumPy.

NumPy starts an operation several times sooner, which decides the speed of a small layer. Torch has threads and GPUs.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from clrl.nets.products import product


class TorchKernels:
    def view(self, tensor: Tensor) -> Any:
        return tensor

    def tensor(self, array: Any) -> Tensor:
        return array

    def affine(self, inputs: Any, transposed: Any, bias: Any) -> Any:
        return product(inputs, transposed, bias)

    def extend_rows(self, matrix: Any, tail: Any) -> Any:
        return torch.cat((matrix, tail.expand(len(matrix), -1)), 1)

    def activate(self, summed: Any, relu: bool) -> Any:
        return summed.relu_() if relu else summed.tanh_()

    def through_activation(self, gradient: Any, result: Any, relu: bool) -> Any:
        if relu:
            return torch.ops.aten.threshold_backward.default(gradient, result, 0)
        return torch.ops.aten.tanh_backward.default(gradient, result)

    def product(self, left: Any, right: Any) -> Any:
        return product(left, right)

    def column_sums(self, matrix: Any) -> Any:
        return matrix.sum(0)


class NumpyKernels(TorchKernels):
    _ONES = np.ones(4096, np.float32)

    def view(self, tensor: Tensor) -> Any:
        return tensor.numpy()

    def tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(array)

    def affine(self, inputs: Any, transposed: Any, bias: Any) -> Any:
        summed = inputs.dot(transposed)
        summed += bias
        return summed

    def extend_rows(self, matrix: Any, tail: Any) -> Any:
        return np.concatenate((matrix, tail[None].repeat(len(matrix), 0)), 1)

    def activate(self, summed: Any, relu: bool) -> Any:
        return np.maximum(summed, 0, out=summed) if relu else np.tanh(summed, out=summed)

    def through_activation(self, gradient: Any, result: Any, relu: bool) -> Any:
        gradient *= result > 0 if relu else 1 - result * result
        return gradient

    def product(self, left: Any, right: Any) -> Any:
        return left.dot(right)

    def column_sums(self, matrix: Any) -> Any:
        return self._ONES[: len(matrix)].dot(matrix) if len(matrix) <= len(self._ONES) else matrix.sum(0)
