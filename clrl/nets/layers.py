"""Dense and convolutional layers, and their initial weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clrl.common.seeding import draw_seed
from clrl.nets.blueprint import Blueprint, Init
from clrl.nets.network import Units
from clrl.nets.registry import ACTIVATIONS

RELU_GAIN = math.sqrt(2)


@dataclass(frozen=True)
class Initializer:
    kind: Init
    shape: tuple[int, ...]
    gain: float
    """Only an orthogonal matrix is scaled by it."""
    fan_in: int | None = None
    """In place of the true number of inputs."""

    def whole(self, rng: np.random.Generator) -> Tensor:
        if self.kind != "orthogonal" or self.fan_in:
            return self.rows(rng, self.shape[0])
        generator = torch.Generator().manual_seed(draw_seed(rng))
        return nn.init.orthogonal_(torch.empty(self.shape), self.gain, generator=generator)

    def rows(self, rng: np.random.Generator, count: int) -> Tensor:
        shape, fan_in = (count, *self.shape[1:]), self.fan_in or math.prod(self.shape[1:])
        if self.kind == "orthogonal":
            # The entries of a random orthogonal matrix are close to normal, with this spread.
            values = rng.normal(0, self.gain / math.sqrt(max(fan_in, self.shape[0])), shape)
        else:
            bound = math.sqrt((3 if self.kind == "lecun_uniform" else 1) / fan_in)
            values = rng.uniform(-bound, bound, shape)
        return torch.from_numpy(values).float()


def per_task(count: int, size: int, value: float) -> nn.ParameterList:
    return nn.ParameterList(torch.full((size,), value) for _ in range(count))


def channels_last(images: Tensor) -> Tensor:
    """The same images, laid out as convolutions run fastest. Bytes are cheaper to rearrange than floats."""
    # For a few channels, stacking takes half the time of `contiguous`.
    return images if images.stride(1) == 1 else torch.stack(images.unbind(1), 3).permute(0, 3, 1, 2)


class Affine(nn.Module):
    """A matrix, or a convolution if it has a stride, and a bias."""

    def __init__(self, initializer: Initializer, rng: np.random.Generator, stride: int = 0, peak: float = 1.0) -> None:
        super().__init__()
        self.initializer, self.stride = initializer, stride
        self.peak = peak
        """What the inputs are divided by. A first layer reads an image's bytes as they are."""
        self.weight = nn.Parameter(initializer.whole(rng))
        self.bias = nn.Parameter(torch.zeros(initializer.shape[0]))

    def affine(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.stride:
            inputs = channels_last(inputs)
        elif inputs.dim() > 2:
            inputs = inputs.flatten(1)
        if inputs.dtype != torch.bfloat16:
            inputs = inputs.float() if self.peak == 1 else inputs / self.peak
        return F.conv2d(inputs, weight, bias, self.stride) if self.stride else F.linear(inputs, weight, bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.affine(inputs, self.weight, self.bias)


def by_channel(values: Tensor, activations: Tensor) -> Tensor:
    """A value for each unit, shaped to multiply a dense or a convolutional layer's activations."""
    if len(values) != activations.shape[1]:
        values = values.repeat_interleave(activations.shape[1] // len(values))
    return values if activations.dim() == 2 else values[:, None, None]


class Hidden(Affine):
    """activation(norm((Wx + b + b_task) · g_task)), with the parts that the settings ask for.

    A one-hot task input adds one column of weights to the first layer's sum, so it is kept as a task's bias.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        stride: int,
        blueprint: Blueprint,
        rng: np.random.Generator,
        first: bool,
        reads_observations: bool,
    ) -> None:
        settings, size = blueprint.settings, shape[0]
        peak = blueprint.inputs.peak if reads_observations and not settings.normalize_observations else 1.0
        fan_in = settings.first_fan_in if first else None
        super().__init__(Initializer(settings.init, shape, RELU_GAIN, fan_in), rng, stride, peak)
        self.name, self.activation = name, settings.activation_fn
        self.function = ACTIVATIONS.find(self.activation)()
        gains = settings.task_gains and blueprint.identity != "none"
        told = first and blueprint.identity == "input"
        self.task_scale = settings.identity_scale if told else 1.0
        self.task_biases = per_task(blueprint.n_tasks * (gains or told), size, 0.0)
        self.task_gains = per_task(blueprint.n_tasks * gains, size, 1.0)
        if told:
            for column in self.task_biases:
                column.data = self.initializer.rows(rng, size).flatten(1)[:, 0].clone()
        self.norm = nn.GroupNorm(1, size) if settings.layer_norm in (True, "conv" if stride else "dense") else None

    def forward(  # type: ignore[override]
        self, inputs: Tensor, task: int, weight: Tensor | None = None, lateral: Tensor | None = None
    ) -> Tensor:
        """`weight` stands in for the layer's own, and `lateral` is added to Wx."""
        bias: Tensor = self.bias
        if self.task_biases:
            bias = bias.add(self.task_biases[task], alpha=self.task_scale)
        summed = self.affine(inputs, self.weight if weight is None else weight, bias)
        if lateral is not None:
            summed = summed + lateral
        if self.task_gains:
            summed = summed * by_channel(self.task_gains[task], summed)
        if self.norm is not None:
            summed = self.norm(summed)
        return summed.relu_() if type(self.function) is nn.ReLU else self.function(summed)

    def of_task(self, task: int) -> list[Tensor]:
        """The parameters that `task` uses."""
        own = [each[task] for each in (self.task_biases, self.task_gains) if each]
        return [
            self.weight,
            self.bias,
            *own,
            *(self.norm.parameters() if self.norm else ()),
            *self.function.parameters(),
        ]

    def units(self, consumers: list[Tensor], consumer_biases: Sequence[Tensor | None] = ()) -> Units:
        biases = [self.bias, *self.task_biases, *([self.norm.bias] if self.norm else [])]
        gains = [*self.task_gains, *([self.norm.weight] if self.norm else [])]
        return Units(
            self.name, self.activation, self.weight, consumers, self.initializer.rows, biases, gains, consumer_biases
        )
