"""An optimizer's settings, and what the learner needs of one."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, Field, JsonValue
from torch import Tensor

from clrl.common.settings import NonNegative, Positive, Real, Settings
from clrl.learning.optimizers.registry import OPTIMIZERS
from clrl.learning.stateful import Stateful

Beta = Annotated[Real, Field(ge=0, lt=1)]
Moments = Literal["typical", "zero", "keep"]
"""A zero second moment under an old step count makes a reset weight's first steps several times too large. With
`typical`, the first moment is zero and the second is the mean of the weight's own parameter."""


def _optimizer_name(name: object) -> str:
    """A class of torch.optim has one name, however it is spelled."""
    if not isinstance(name, str):
        raise ValueError(f"must be a name, not {name!r}. Its arguments go under agent.optimizer_kwargs")
    plain = re.sub(r"^((torch|th)\.)?optim[.:]", "", name).lower()
    if plain in OPTIMIZERS.built_in:
        return plain
    stock = (each for each in torch.optim.__all__ if each.lower() == plain and each[0].isupper())
    return name if name in OPTIMIZERS.registered else next((f"torch.optim:{each}" for each in stock), name)


OptimizerName = Annotated[str, BeforeValidator(_optimizer_name)]


class OptimizerSettings(Settings):
    optimizer: OptimizerName = "adam"
    """Or `adamw`, `rmsprop`, `sgd`, `trac`, another class of `torch.optim`, or `module:Class`."""
    optimizer_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments of its class, such as `{momentum: 0.9}`."""
    learning_rate: NonNegative = 3e-4
    """The initial rate."""
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """Adam's, which replace the defaults of any optimizer that takes `betas`."""
    adam_eps: Positive = 1e-8
    """The ε that goes with them."""
    weight_decay: NonNegative = 0.0
    """Applied after clipping, as the optimizer's class in torch applies it."""
    max_grad_norm: Positive | None = None
    """Clips the agent's and the methods' gradients together, unless it is `null`."""


class Optimizer(Stateful):
    """Steps only the blocks of parameters that are in use, each with its own step count.

    An idle head therefore stays still, and a new head's first steps are of normal size.
    """

    learning_rate: float
    reset_fault: str | None = None
    """Why the history of single weights cannot be dropped, if it cannot."""

    def step(self, blocks: Sequence[int]) -> None:
        raise NotImplementedError

    def change_settings(self, settings: OptimizerSettings) -> None:
        raise NotImplementedError

    def after_step(self) -> None:
        """Upkeep that has no place in a compiled graph."""

    def forget(self, indices: Tensor, moments: Moments) -> None:
        """Drop the history of weights that were reset."""
        raise NotImplementedError

    def reset(self) -> None:
        raise NotImplementedError
