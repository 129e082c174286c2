"""Where each layer of a standard network lies in a stable-baselines3 policy. Import and export both read this."""

from dataclasses import dataclass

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
STOCK_ACTIVATIONS = ("relu", "tanh", "leaky_relu", "elu", "gelu", "silu")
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
    if type(network) is not StandardNetwork:
        raise ConfigError(
            f"only clrl's standard network maps onto stable-baselines3's policies, and this is {type(network).__name__}"
        )
    if network.blueprint.settings.layer_norm:
        raise ConfigError("agent.layer_norm: stable-baselines3's policies have no layer normalisation")
    if network.blueprint.observations.is_image and network.normalizer is not None:
        raise ConfigError(
            "agent.normalize_observations: stable-baselines3's policies cannot standardise each pixel, and a "
            "convolution's shared weights cannot take that over"
        )
    if network.blueprint.settings.activation_fn not in STOCK_ACTIVATIONS:
        raise ConfigError(f"agent.activation_fn: stable-baselines3 can be given {', '.join(STOCK_ACTIVATIONS)}")
    if network.blueprint.kinds() not in ({"policy": "policy", "value": "value"}, {"q": "q"}):
        raise ConfigError("agent.algorithm: only the heads of PPO and of Q-learning map onto stable-baselines3's")
    found = []
    for tower in network.towers.values():
        if tower.encoder is not None:
            raise ConfigError("agent.encoder: only mlp and nature_cnn map onto stable-baselines3's policies")
        layers = list(tower.layers)
        depth = _extractor_depth(layers)
        for output in tower.heads:
            extractor, dense, head = _NAMES[output]
            # An activation follows each dense layer, and takes a number too.
            names = [f"{dense}.{2 * number}" for number in range(len(layers) - depth + 1)]
            convolutional = {f"{extractor}.{n}": layer for n, layer in zip(_NATURE_CNN, layers[:depth], strict=False)}
            rest = dict(zip(names, layers[depth:], strict=False))
            found.append(Route(output, tower, convolutional, rest, head or names[-1]))
    return found


def _extractor_depth(layers: list[Hidden]) -> int:
    convolutions = tuple((len(layer.weight), layer.weight.shape[2], layer.stride) for layer in layers if layer.stride)
    if not convolutions:
        return 0
    if convolutions != NATURE_CNN.convolutions:
        raise ConfigError("agent.encoder: of the convolutional encoders, stable-baselines3 has only nature_cnn")
    if layers[0].activation != "relu":
        raise ConfigError("agent.activation_fn: stable-baselines3's Nature CNN always uses relu")
    if len(layers) < len(_NATURE_CNN):
        raise ConfigError("agent.net_arch: stable-baselines3's Nature CNN always ends in a dense layer")
    return len(_NATURE_CNN)
