"""What the learner, the methods and the probes need from any network."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from clrl.nets.outputs import Outputs


@dataclass
class Prediction:
    outputs: Outputs
    """Under the names that the agent declares, such as `policy` and `value` for PPO."""
    activations: dict[str, Tensor] = field(default_factory=dict)
    """Each hidden layer's output, under the name that `Network.units` gives it."""


@dataclass(frozen=True)
class Units:
    """One hidden layer. A convolution's unit is a channel."""

    name: str
    activation: str
    weight: Tensor
    """The incoming weights, a row for each unit."""
    consumers: Sequence[Tensor]
    """Every weight that reads this layer, in all heads of all tasks. Its second axis runs over the units."""
    draw: Callable[[np.random.Generator, int], Tensor]
    """Draws that many new rows of incoming weights from the initial distribution."""
    biases: Sequence[Tensor] = ()
    """Parameters with an entry for each unit that start at 0."""
    gains: Sequence[Tensor] = ()
    """Parameters with an entry for each unit that start at 1."""
    consumer_biases: Sequence[Tensor | None] = ()
    """The bias that is added to each consumer's product, in their order. A replaced unit's mean goes there."""

    @property
    def size(self) -> int:
        return self.weight.shape[0]

    def by_unit(self, consumer: Tensor) -> Tensor:
        """A consumer as (its outputs, units, weights a unit). After a flatten, a channel owns H×W columns."""
        return consumer.reshape(consumer.shape[0], self.size, -1)

    def signal(self, activations: Tensor) -> Tensor:
        """One activation for each unit. Where a unit has several outputs, as under CReLU, it is their sum."""
        return activations if activations.shape[1] == self.size else activations.unflatten(1, (self.size, -1)).sum(2)


class Network(nn.Module):
    """Subclass this to bring your own network. Only `forward` is required."""

    gates_units = False
    """Whether it silences units on purpose, so that dormant ones are no sign of trouble."""
    obeys_masks = False
    """clrl sets this once it has the outputs masked."""

    def forward(self, observations: Tensor, task: int) -> Prediction:
        """Predict from a batch of raw observations: float32 vectors, or channels-first images."""
        raise NotImplementedError

    def units(self) -> list[Units]:
        """The hidden layers, inputs first. The probes and the unit-resetting methods need them."""
        return []

    def trainable(self, task: int) -> list[Tensor]:
        """The parameters that training on `task` may move."""
        return list(self.parameters())

    def task_parts(self, task: int) -> list[tuple[str, int | None]]:
        """The entries of `state_dict` that belong to `task` alone, in the same order for every task.

        Each is a key and a row, or None for the whole tensor. A run that starts from stored weights matches them by
        the task's name.
        """
        return []

    def track(self, observations: np.ndarray, task: int) -> None:
        """Update any running statistics from training data. Never called during evaluation."""


def top_layers(layers: Sequence[Units]) -> list[str]:
    """The hidden layers that feed heads rather than other hidden layers."""
    hidden_weights = {units.weight for units in layers}
    return [units.name for units in layers if hidden_weights.isdisjoint(units.consumers)]


def has_modes(network: Network) -> bool:
    """Whether any layer may act otherwise in training mode. Switching takes as long as a small layer does."""
    families = ("container", "normalization", "linear", "conv", "activation")
    steady = ("clrl.", *(f"torch.nn.modules.{name}" for name in families))
    return any(
        not type(module).__module__.startswith(steady) or isinstance(module, nn.RReLU | nn.MultiheadAttention)
        for module in network.modules()
    )


@contextmanager
def training_mode(network: Network, frozen: Collection[str]) -> Iterator[None]:
    """A module whose parameters are all frozen stays as it is, so that its BatchNorm's statistics are frozen too."""
    network.train()
    for prefix, module in network.named_modules() if frozen else ():
        if (names := [name for name, _ in module.named_parameters(prefix)]) and all(name in frozen for name in names):
            module.eval()
    try:
        yield
    finally:
        network.eval()


@contextmanager
def as_in_training(module: nn.Module) -> Iterator[None]:
    """Parameters become float32. Inside, a convolution's also have their channels innermost, as in the flat vector."""
    own = {each: each.data for each in module.parameters() if not nn.parameter.is_lazy(each)}
    for parameter, values in own.items():
        layout = torch.channels_last if values.dim() == 4 else torch.preserve_format
        parameter.data = values.to(torch.float32, memory_format=layout)
    yield
    for parameter, values in own.items():
        parameter.data = values.float()
