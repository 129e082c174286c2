"""The lower part of the standard network: a stack of plain layers, or any torch module."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.errors import ConfigError, located
from clrl.common.seeding import draw_seed
from clrl.nets.activations import response_of
from clrl.nets.blueprint import Blueprint
from clrl.nets.global_rngs import seeded_generators
from clrl.nets.network import Network, Units, as_in_training
from clrl.nets.registry import ENCODERS

LayerShapes = dict[str, tuple[tuple[int, ...], int]]
"""Each hidden layer's weight shape and stride (0 if dense), by name."""


@dataclass(frozen=True)
class Stack:
    """Layers that clrl builds itself, so that every method can reach into them."""

    convolutions: tuple[tuple[int, int, int], ...]
    """Channels, kernel and stride."""
    dense: tuple[int, ...]


MLP = Stack((), (64, 64))
NATURE_CNN = Stack(((32, 8, 4), (64, 4, 2), (64, 3, 1)), (512,))  # Mnih et al. 2015
EWC_CNN = Stack(((32, 8, 4), (64, 4, 2), (128, 3, 1)), (1024,))  # Kirkpatrick et al. 2017
MINATAR_CNN = Stack(((16, 3, 1),), (128,))  # Young and Tian 2019
# The patches overlap, so that what is learned about a sprite in one place carries over to the next.
PATCH_CNN = Stack(((16, 6, 3), (32, 3, 2)), (256,))
# No kernels overlap, so each layer is one matrix product.
SMALL_CNN = Stack(((32, 5, 5), (64, 5, 5)), (256,))
_ABOVE_A_MODULE = Stack((), (256,))
_SMALLEST_NATURE_IMAGE = 36


def _encoder_name(blueprint: Blueprint) -> str:
    name, shape = blueprint.settings.encoder, blueprint.inputs.encoder_shape
    if name != "auto":
        return name
    if len(shape) != 3 or min(shape[1:]) < 3:
        return "mlp"
    return "nature_cnn" if min(shape[1:]) >= _SMALLEST_NATURE_IMAGE else "minatar_cnn"


def is_module(name: str) -> bool:
    """Whether the encoder of this name is a torch module rather than a stack."""
    with located("agent.encoder"):
        return name != "auto" and not isinstance(ENCODERS.find(name), Stack)


def _stack(blueprint: Blueprint) -> Stack:
    name = _encoder_name(blueprint)
    return _ABOVE_A_MODULE if is_module(name) else ENCODERS.find(name)


def input_shape(blueprint: Blueprint) -> tuple[int, ...]:
    """What the first layer reads. Only an MLP takes an image that is packed with a vector as it is."""
    layout = blueprint.inputs
    is_mlp = not is_module(blueprint.settings.encoder) and not _stack(blueprint).convolutions
    return layout.shape if is_mlp else layout.encoder_shape


def unpacked(observations: Tensor, image: tuple[int, ...]) -> Tensor:
    """Each entry beside the image becomes a constant channel. The layers stay one chain, as the methods need."""
    pixels = math.prod(image)
    planes = observations[:, pixels:, None, None].expand(-1, -1, *image[1:])
    return torch.cat((observations[:, :pixels].unflatten(1, image), planes), 1)


def layer_shapes(blueprint: Blueprint, features: int | None = None) -> tuple[LayerShapes, int]:
    """The plain layers, and the width that the heads read. `features` is the width of a module below them."""
    stack, widths = _stack(blueprint), blueprint.settings.net_arch
    if blueprint.settings.encoder_kwargs and not is_module(blueprint.settings.encoder):
        raise ConfigError(f"agent.encoder_kwargs: {_encoder_name(blueprint)} takes none. See agent.net_arch.")
    shape = input_shape(blueprint) if features is None else (features,)
    with located("agent.activation_fn"):
        outputs_a_unit = response_of(blueprint.settings.activation_fn).width
    layers: LayerShapes = {}
    for number, (channels, kernel, stride) in enumerate(stack.convolutions, 1):
        if len(shape) != 3 or min(shape[1:]) < kernel:
            raise ConfigError(
                f"agent.encoder: {_encoder_name(blueprint)} cannot read observations of shape "
                f"{input_shape(blueprint)}; choose another agent, or encoder: auto"
            )
        layers[f"conv{number}"] = ((channels, shape[0], kernel, kernel), stride)
        shape = (channels * outputs_a_unit, *((side - kernel) // stride + 1 for side in shape[1:]))
    inputs = math.prod(shape)
    for number, width in enumerate(stack.dense if widths is None else widths, 1):
        layers[f"dense{number}"], inputs = ((width, inputs), 0), width * outputs_a_unit
    if not layers:
        raise ConfigError("agent.net_arch: the network needs at least one hidden layer")
    return layers, inputs


def _read_by_stack(stack: Stack, sides: np.ndarray) -> np.ndarray:
    for _, kernel, stride in stack.convolutions:
        sides = (sides - kernel) // stride + 1
    for _, kernel, stride in reversed(stack.convolutions):
        sides = (sides - 1) * stride + kernel
    return sides


def _read_by_module(encoder: "ModuleEncoder", shape: tuple[int, ...]) -> np.ndarray:
    """Up to the last row and column that a gradient reaches. A module that passes none back is taken on trust."""
    images = torch.rand(8, *shape, device=next(encoder.parameters(), torch.empty(0)).device, requires_grad=True)
    features = encoder(images * encoder.peak, {})
    if features.requires_grad:
        (gradient,) = torch.autograd.grad(features, images, torch.randn_like(features), materialize_grads=True)
        if gradient.any():
            return gradient.nonzero()[:, 2:].amax(0).cpu().numpy() + 1
    return np.array(shape[1:])


def unread_pixels(network: Network, blueprint: Blueprint) -> str | None:
    """A warning, if the strides leave the image's last rows or columns out."""
    if len(shape := input_shape(blueprint)) != 3:
        return None
    sides, module = np.array(shape[1:]), next((m for m in network.modules() if isinstance(m, ModuleEncoder)), None)
    read = _read_by_module(module, shape) if module else _read_by_stack(_stack(blueprint), sides)
    if (read == sides).all():
        return None
    rows, columns = sides - read
    return (
        f"The encoder {_encoder_name(blueprint)} never reads the last {rows} rows and {columns} columns of the "
        f"{sides[0]}×{sides[1]} image. Choose another encoder or image size if anything happens there."
    )


class OpenEncoder(nn.Module):
    """A module that shows some of its hidden layers to the probes and to the methods that reset units."""

    def units(self, tower: str) -> list[Units]:
        raise NotImplementedError

    def encode(self, inputs: Tensor, tower: str, activations: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError


class ModuleEncoder(nn.Module):
    """Any module that is built from the observations' space, and maps a batch of floats to features."""

    def __init__(self, tower: str, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__()
        settings, layout = blueprint.settings, replace(blueprint.inputs, shape=input_shape(blueprint))
        self._tower, self.peak = tower, 1.0 if settings.normalize_observations else layout.peak
        try:
            with seeded_generators(draw_seed(rng)), torch.no_grad():
                self.module = ENCODERS.find(settings.encoder)(layout.space(), **settings.encoder_kwargs).eval()
                with as_in_training(self.module):
                    self.features = self(torch.zeros(2, *layout.shape), {}).shape[1]
        except Exception as error:
            raise ConfigError(
                f"agent.encoder: {settings.encoder} must be built from the observations' space, {layout.space()}, "
                f"and any agent.encoder_kwargs, and map a batch of them to a tensor. "
                f"It raised {type(error).__name__}: {error}"
            ) from error

    def forward(self, observations: Tensor, activations: dict[str, Tensor]) -> Tensor:
        inputs = observations / self.peak
        if isinstance(self.module, OpenEncoder):
            return self.module.encode(inputs, self._tower, activations).flatten(1)
        # A user's module may take a view of its input.
        return self.module(inputs.contiguous()).flatten(1)

    def units(self) -> list[Units]:
        return self.module.units(self._tower) if isinstance(self.module, OpenEncoder) else []
