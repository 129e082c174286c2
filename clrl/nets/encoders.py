"""The shapes of the standard encoders."""

import math
from dataclasses import dataclass

from clrl.common.errors import ConfigError
from clrl.nets.blueprint import Blueprint


@dataclass(frozen=True)
class Encoder:
    convolutions: tuple[tuple[int, int, int], ...]
    """Channels, kernel and stride."""
    dense: tuple[int, ...]


ENCODERS = {
    "mlp": Encoder((), (64, 64)),
    "nature_cnn": Encoder(((32, 8, 4), (64, 4, 2), (64, 3, 1)), (512,)),  # Mnih et al. 2015
    "small_cnn": Encoder(((32, 5, 5), (64, 5, 5)), (256,)),
    "patch_cnn": Encoder(((32, 3, 3), (32, 2, 2)), (256,)),
    "ewc_cnn": Encoder(((32, 8, 4), (64, 4, 2), (128, 3, 1)), (1024,)),  # Kirkpatrick et al. 2017
    "minatar_cnn": Encoder(((16, 3, 1),), (128,)),  # Young and Tian 2019
}
_SMALLEST_NATURE_IMAGE = 36


def _encoder_name(blueprint: Blueprint) -> str:
    name, observations = blueprint.settings.encoder, blueprint.observations
    if name != "auto":
        return name
    if not observations.is_image or min(observations.shape[1:]) < 3:
        return "mlp"
    return "nature_cnn" if min(observations.shape[1:]) >= _SMALLEST_NATURE_IMAGE else "minatar_cnn"


def layer_shapes(blueprint: Blueprint) -> tuple[dict[str, tuple[tuple[int, ...], int]], int]:
    """Each hidden layer's weight shape and stride (0 if dense) by name, and the width that the heads read."""
    name, shape = _encoder_name(blueprint), blueprint.observations.shape
    encoder, widths = ENCODERS[name], blueprint.settings.net_arch
    layers: dict[str, tuple[tuple[int, ...], int]] = {}
    for number, (channels, kernel, stride) in enumerate(encoder.convolutions, 1):
        if len(shape) != 3 or min(shape[1:]) < kernel:
            raise ConfigError(
                f"agent.encoder: {name} cannot read observations of shape {blueprint.observations.shape}; "
                "choose another agent, or encoder: auto"
            )
        layers[f"conv{number}"] = ((channels, shape[0], kernel, kernel), stride)
        shape = (channels, *((side - kernel) // stride + 1 for side in shape[1:]))
    inputs = math.prod(shape)
    for number, width in enumerate(encoder.dense if widths is None else widths, 1):
        layers[f"dense{number}"], inputs = ((width, inputs), 0), width
    if not layers:
        raise ConfigError("agent.net_arch: the network needs at least one hidden layer")
    return layers, inputs
