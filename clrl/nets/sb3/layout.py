"""Where each layer of a standard network lies in a stable-baselines3 policy. Import and export both read this."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from clrl.common.errors import ConfigError
from clrl.nets.encoders import NATURE_CNN
from clrl.nets.layers import Hidden
from clrl.nets.network import Network
from clrl.nets.standard import StandardNetwork, Tower

# For each output: its features extractor, its dense layers, and its head unless that is the last of those.
_NAMES = {
    "policy": ("pi_features_extractor", "mlp_extractor.policy_net", "action_net"),
    "value": ("vf_features_extractor", "mlp_extractor.value_net", "value_net"),
    "q": ("q_net.features_extractor", "q_net.q_net", None),
}
STOCK_ACTIVATIONS = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
_NATURE_CNN = ("cnn.0", "cnn.2", "cnn.4", "linear.0")


@dataclass(frozen=True)
class Route:
    """The layers between the observations and one output, under stable-baselines3's names.

    A trunk that actor and critic share lies on both their routes.
    """

    output: str
    tower: Tower
    extractor: dict[str, Hidden]
    """The layers of the Nature CNN, or none."""
    dense: dict[str, Hidden]
    head: str

    @property
    def hidden(self) -> dict[str, Hidden]:
        return self.extractor | self.dense


def routes(network: Network) -> list[Route]:
    """The route to each output, the one that acts first."""
    if isinstance(network, StandardNetwork) and network.blueprint.memory:
        raise ConfigError("agent.recurrent: stable-baselines3's own policies have no memory")
    if type(network) is not StandardNetwork:
        raise ConfigError(
            f"only clrl's standard network maps onto stable-baselines3's policies, and this is {type(network).__name__}"
        )
    if obstacles := list(_obstacles(network)):
        raise ConfigError("\n".join(obstacles))
    found = []
    for tower in network.towers.values():
        layers = list(tower.layers)
        depth = len(_NATURE_CNN) if layers and layers[0].stride else 0
        for output in tower.heads:
            extractor, dense, head = _NAMES[output]
            # An activation follows each dense layer, and takes a number too.
            names = [f"{dense}.{2 * number}" for number in range(len(layers) - depth + 1)]
            convolutional = {f"{extractor}.{n}": layer for n, layer in zip(_NATURE_CNN, layers[:depth], strict=False)}
            rest = dict(zip(names, layers[depth:], strict=False))
            found.append(Route(output, tower, convolutional, rest, head or names[-1]))
    return found


def _obstacles(network: StandardNetwork) -> Iterator[str]:
    """Every setting that stands in the way, so that a user need not find them one by one."""
    blueprint, tower = network.blueprint, next(iter(network.towers.values()))
    if blueprint.kinds() not in ({"policy": "policy", "value": "value"}, {"q": "q"}):
        yield "agent.algorithm: only the heads of PPO and of Q-learning map onto stable-baselines3's"
    convolutions = tuple((len(each.weight), each.weight.shape[2], each.stride) for each in tower.layers if each.stride)
    if tower.encoder is not None or convolutions not in ((), NATURE_CNN.convolutions):
        yield "agent.encoder: beside mlp, stable-baselines3's policies have only nature_cnn"
    elif convolutions and blueprint.settings.activation_fn != "relu":
        yield "agent.activation_fn: stable-baselines3's Nature CNN always uses relu"
    elif convolutions and len(tower.layers) < len(_NATURE_CNN):
        yield "agent.net_arch: stable-baselines3's Nature CNN always ends in a dense layer"
    if blueprint.settings.activation_fn not in STOCK_ACTIVATIONS:
        yield f"agent.activation_fn: stable-baselines3 can be given {', '.join(STOCK_ACTIVATIONS)}"
    if blueprint.settings.layer_norm:
        yield "agent.layer_norm: stable-baselines3's policies have no layer normalisation"
    if blueprint.observations.is_image and network.normalizer is not None:
        yield (
            "agent.normalize_observations: stable-baselines3's policies cannot standardise each pixel, and a "
            "convolution's shared weights cannot take that over"
        )
