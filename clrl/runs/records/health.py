"""Signs in a run's own figures that it has stopped learning. Each has a fixed text, so it is said once."""

import math
from collections.abc import Iterable, Iterator, Mapping

from clrl.common.state import State
from clrl.learning.model import Model

_LARGEST_KL = 1.0
_COLLAPSE = 50
_UNSTABLE = f"PPO's approximate KL has passed {_LARGEST_KL:g}, where about 0.02 is usual, so its updates are unstable."


def health_warnings(figures: Mapping[str, float], model: Model) -> Iterator[str]:
    """`figures` are by TensorBoard tag, from a round of training."""
    settings = model.blueprint.settings
    if figures.get("train/approx_kl", 0) > _LARGEST_KL:
        other = (
            "" if getattr(settings, "target_kl", None) else ", or try agent.target_kl, which can also stall learning"
        )
        yield f"{_UNSTABLE} Lower agent.learning_rate{other}."
    if figures.get("train/std", math.inf) < math.exp(settings.log_std_init) / _COLLAPSE:
        yield (
            f"The policy's spread has collapsed to under 1/{_COLLAPSE} of its start, so the agent hardly explores. "
            "Raise agent.ent_coef or agent.weight_decay."
        )


def wear_warning(layer: str, config: State, earlier_warnings: Iterable[str]) -> str:
    # Resets do an unstable PPO no good, and can harm it.
    is_unstable = any(each.startswith(_UNSTABLE) for each in earlier_warnings)
    remedies = ("l2_init",) if is_unstable else ("continual_backprop", "l2_init")
    remedy = next((f", or add {name}" for name in remedies if name not in config["methods"]), "")
    return (
        f"The network lost plasticity, most of all in the layer {layer}: see the curves under plasticity_loss. "
        f"Lower the learning rate{remedy}."
    )
