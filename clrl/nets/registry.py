"""Encoders and activations by name."""

from typing import TYPE_CHECKING, Any

from clrl.common.registry import Registry

if TYPE_CHECKING:
    from torch import nn

ENCODERS = Registry[Any](
    "encoder",
    "torch.nn.Module",
    {
        "mlp": ("clrl.nets.encoders:MLP", "Dense layers alone"),
        "nature_cnn": ("clrl.nets.encoders:NATURE_CNN", "The three convolutions of Mnih et al. 2015"),
        "ewc_cnn": ("clrl.nets.encoders:EWC_CNN", "The wider Nature CNN of Kirkpatrick et al. 2017"),
        "patch_cnn": ("clrl.nets.encoders:PATCH_CNN", "Two cheap convolutions, for frames whose side divides by 6"),
        "small_cnn": ("clrl.nets.encoders:SMALL_CNN", "Two cheap convolutions, for frames whose side divides by 25"),
        "minatar_cnn": ("clrl.nets.encoders:MINATAR_CNN", "One convolution, for small grids"),
        "impala": ("clrl.nets.impala:Impala", "The residual network of Espeholt et al. 2018"),
    },
)
ACTIVATIONS = Registry["type[nn.Module]"](
    "activation",
    "torch.nn.Module",
    {
        "relu": ("torch.nn:ReLU", "max(x, 0)"),
        "tanh": ("torch.nn:Tanh", "Bounded on both sides"),
        "leaky_relu": ("torch.nn:LeakyReLU", "ReLU with a slope of 0.01 below zero"),
        "elu": ("torch.nn:ELU", "x above zero, and exp(x) − 1 below"),
        "gelu": ("torch.nn:GELU", "x times the normal distribution's function"),
        "silu": ("torch.nn:SiLU", "x times its sigmoid"),
        "crelu": ("clrl.nets.activations:CReLU", "Two outputs a unit: max(x, 0) and max(−x, 0)"),
    },
)


def register_encoder(name: str, encoder: "type[nn.Module]") -> None:
    """Make a torch module available under `name` as a config's `agent.encoder`."""
    ENCODERS.register(name, encoder)
