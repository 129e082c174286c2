"""Signs in a run's own figures that it has stopped learning. Each has a fixed text, so it is said once."""

import math
from collections.abc import Iterator, Mapping

from clrl.learning.model import Model

_DORMANT = "plasticity/dormant/"
_MOST_DORMANT = 0.5
_LARGEST_KL = 1.0
_COLLAPSE = 50


def health_warnings(figures: Mapping[str, float], model: Model) -> Iterator[str]:
    """`figures` are by TensorBoard tag, from a round of training or from an evaluation after some training."""
    dormant = (share for tag, share in figures.items() if tag.startswith(_DORMANT))
    if max(dormant, default=0) > _MOST_DORMANT and not model.network.gates_units:
        yield (
            "Most units of a layer are dormant, so the network may learn poorly. The curves under plasticity/dormant "
            "show where. Try agent.normalize_observations, a lower agent.learning_rate, or continual_backprop."
        )
    if figures.get("train/approx_kl", 0) > _LARGEST_KL:
        yield (
            f"PPO's approximate KL has passed {_LARGEST_KL:g}, where about 0.02 is usual, so its updates are unstable. "
            "Set agent.target_kl, or lower agent.learning_rate."
        )
    if figures.get("train/std", math.inf) < math.exp(model.blueprint.settings.log_std_init) / _COLLAPSE:
        yield (
            f"The policy's spread has collapsed to under 1/{_COLLAPSE} of its start, so the agent hardly explores. "
            "Raise agent.ent_coef, or add agent.weight_decay."
        )
