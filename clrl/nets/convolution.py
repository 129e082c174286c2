"""Unpadded convolutions, rearranged into the forms that a CPU runs fastest. The arithmetic stays the same."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import has_torch_function

# Each thread unfolds the patches of this many samples at a time, so that they stay in its cache.
_CHUNK = 4
# With fewer weights than this in a filter, the library's own gradient is the faster.
_LARGE_FILTER = 256


def convolve(inputs: Tensor, weight: Tensor, bias: Tensor, stride: int, peak: float = 1.0) -> Tensor:
    """conv2d(inputs / peak). The inputs may still be bytes."""
    # Whatever traces or transforms the network expects the plain operation.
    if not inputs.is_cpu or has_torch_function((inputs,)) or torch._C._are_functorch_transforms_active():
        return F.conv2d(inputs.float() if peak == 1 else inputs / peak, weight, bias, stride)
    kernel = weight.shape[-1]
    if peak != 1:
        weight = weight / peak
    if stride > 1 and kernel % stride == 0 and (kernel == stride or inputs.dtype == torch.uint8):
        inputs, weight, stride = _input_blocks(inputs, stride), _blocks(weight, stride, like=inputs), 1
    inputs = inputs.to(torch.float32, memory_format=torch.channels_last)
    if weight.shape[-1] == stride == 1:
        return F.linear(inputs.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
    if torch.is_grad_enabled() and weight.requires_grad and weight[0].numel() >= _LARGE_FILTER:
        return _Convolution.apply(inputs, weight, bias, stride)
    return F.conv2d(inputs, weight, bias, stride)


def _input_blocks(images: Tensor, side: int) -> Tensor:
    """As `_blocks`. For floats with the channels outermost, one gather is ten times as fast as its strided copy."""
    if images.dtype == torch.uint8 or images.requires_grad or not images.is_contiguous():
        return _blocks(images, side)
    sources = _block_sources(images.shape[1:], side)
    return images.flatten(1).index_select(1, sources.view(-1)).unflatten(1, sources.shape).permute(0, 3, 1, 2)


@functools.cache
def _block_sources(shape: torch.Size, side: int) -> Tensor:
    return _blocks(torch.arange(shape.numel()).view(1, *shape), side)[0].permute(1, 2, 0).contiguous()


def _blocks(images: Tensor, side: int, like: Tensor | None = None) -> Tensor:
    """Each side × side block as one pixel of many channels, which turns a stride into none.

    The new channels follow the memory order of `like`, so that the copy moves whole runs of it.
    """
    count, channels, height, width = images.shape
    rows, columns = height // side, width // side
    if (images if like is None else like).dtype != torch.uint8:
        # Cropping with the channels innermost gives the gradient that layout too.
        pixels = images.permute(0, 2, 3, 1)[:, : rows * side, : columns * side]
        blocks = pixels.unflatten(2, (columns, side)).unflatten(1, (rows, side)).transpose(2, 3)
    else:
        blocks = images[:, :, : rows * side, : columns * side].unflatten(3, (columns, side)).unflatten(2, (rows, side))
        if images.dtype == torch.uint8 and side == 4 and width % 4 == 0 and images.is_contiguous():
            blocks = blocks.view(torch.int32).permute(0, 2, 4, 1, 3, 5).contiguous().view(torch.uint8)
        else:
            blocks = blocks.permute(0, 2, 4, 1, 3, 5)
    return blocks.reshape(count, rows, columns, channels * side * side).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    """The weights' gradient as a matrix product over patches, which beats the library's own kernel."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.stride = stride
        return F.conv2d(inputs, weight, bias, stride)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        (inputs, weight), stride = context.saved_tensors, context.stride
        outputs, channels, kernel, _ = weight.shape
        patches = inputs.permute(0, 2, 3, 1).unfold(1, kernel, stride).unfold(2, kernel, stride).movedim(3, 5)
        rows = gradient.permute(0, 2, 3, 1).contiguous()
        # A product for each thread. One long, thin product does not divide well among them.
        parts = math.gcd(len(inputs), torch.get_num_threads())
        totals = weight.new_zeros(parts, outputs, kernel * kernel * channels)
        for some_patches, some_rows in zip(patches.split(parts * _CHUNK), rows.split(parts * _CHUNK), strict=True):
            totals.baddbmm_(some_rows.view(parts, -1, outputs).mT, some_patches.reshape(parts, -1, totals.shape[2]))
        input_gradient = None
        if context.needs_input_grad[0]:
            geometry = [stride] * 2, [0, 0], [1, 1], False, [0, 0], 1
            input_gradient = torch.ops.aten.convolution_backward(
                rows.permute(0, 3, 1, 2), inputs, weight, None, *geometry, [True, False, False]
            )[0]
        weight_gradient = totals.sum(0).view(outputs, kernel, kernel, channels).permute(0, 3, 1, 2)
        return input_gradient, weight_gradient, rows.view(-1, outputs).sum(0), None
