"""Whether a run's updates use bfloat16. The choice follows from the config and the machine."""

from typing import Literal

import torch

from clrl.common.errors import ConfigError
from clrl.learning.learner import Learner
from clrl.nets.encoders import input_shape, is_module
from clrl.nets.recurrent import RecurrentNetwork
from clrl.nets.standard import StandardNetwork

Precision = Literal["float32", "bfloat16"]
# With fewer multiplications for a state, converting the numbers takes as long as the arithmetic saves.
_FEWEST_MULTIPLICATIONS = 500_000


def choose_precision(learner: Learner, wanted: Precision | Literal["auto"]) -> tuple[Precision, str | None]:
    """The choice, and a note if the machine is unsuited to it."""
    is_standard, on_cpu = type(learner.network) in (StandardNetwork, RecurrentNetwork), learner.device.type == "cpu"
    if wanted == "auto":
        pays = is_standard and on_cpu and _suits_bfloat16(learner) and _processor_has_bfloat16()
        return "bfloat16" if pays else "float32", None
    if wanted == "bfloat16" and not is_standard:
        raise ConfigError(
            "agent.precision: bfloat16 needs the standard network, which agent.network or a method has replaced"
        )
    if wanted == "bfloat16" and on_cpu and not _processor_has_bfloat16():
        return wanted, "This run uses bfloat16, which this processor lacks. Its updates will be many times slower."
    return wanted, None


def _suits_bfloat16(learner: Learner) -> bool:
    blueprint = learner.blueprint
    # A gain has been seen only for plain convolutional networks.
    is_plain = len(input_shape(blueprint)) == 3 and not is_module(blueprint.settings.encoder)
    # The gaps between Q-values, which decide an action, can be as small as bfloat16's rounding.
    return is_plain and "q" not in blueprint.kinds().values() and learner.costs.forward >= _FEWEST_MULTIPLICATIONS


def _processor_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()
