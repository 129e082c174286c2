"""Optimizers by name."""

from typing import TYPE_CHECKING

from clrl.common.registry import Registry

if TYPE_CHECKING:
    import torch

_TORCH = {
    "Adam": "The default",
    "AdamW": "Adam with decoupled weight decay",
    "RAdam": "Adam that warms itself up",
    "RMSprop": "Divides by the gradient's running size",
    "SGD": "Plain gradient descent",
}
OPTIMIZERS = Registry["type[torch.optim.Optimizer]"](
    "optimizer",
    "torch.optim.Optimizer",
    {name.lower(): (f"torch.optim:{name}", summary) for name, summary in _TORCH.items()}
    | {"trac": ("clrl.learning.optimizers.trac:TRAC", "Adam, drawn towards the first weights by a self-tuned amount")},
)


def register_optimizer(name: str, optimizer: "type[torch.optim.Optimizer]") -> None:
    """Make a subclass of `torch.optim.Optimizer` available under `name` as a config's `agent.optimizer`."""
    # A config's "AdamW" means the built-in one, so that spelling is taken too.
    OPTIMIZERS.register(plain if (plain := str(name).lower()) in OPTIMIZERS.built_in else name, optimizer)
