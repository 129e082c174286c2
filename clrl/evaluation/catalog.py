"""Every metric by name: which way is better, and the values that it can take."""

from dataclasses import dataclass
from math import inf
from typing import Literal

Goal = Literal["highest", "lowest"]
USERS_PROBES = "probe/"


@dataclass(frozen=True)
class Quantity:
    goal: Goal | None = None
    least: float = -inf
    most: float = inf


_SCORE, _LOSS, _COST = Quantity("highest"), Quantity("lowest"), Quantity("lowest", 0)
_GOOD_SHARE, _BAD_SHARE = Quantity("highest", 0, 1), Quantity("lowest", 0, 1)

OF_ONE_RUN = {
    **dict.fromkeys(("final_score", "learned_score", "median_final_score"), _SCORE),
    "clipped_final_score": Quantity("highest", most=1),
    "forgetting": _LOSS,
    **dict.fromkeys(("backward_transfer", "forward_transfer", "omega_new", "learning_curve_area"), _SCORE),
    "inference_accuracy": _GOOD_SHARE,
    **{
        f"plasticity_loss_{kind}": Quantity("lowest", -1, 1)
        for kind in ("fit", "dormant", "stable_rank", "weight_magnitude")
    },
    **dict.fromkeys(("dormant_units", "policy_dormant_units", "critic_dormant_units"), _BAD_SHARE),
    **dict.fromkeys(("stable_rank", "weight_magnitude"), Quantity(least=0)),
    **dict.fromkeys(("parameters", "updates", "operations", "train_seconds", "stored_bytes", "memory_bytes"), _COST),
    **dict.fromkeys(("model_size_efficiency", "storage_efficiency", "compute_efficiency"), _GOOD_SHARE),
}
AGAINST_OTHER_RUNS = {
    **dict.fromkeys(("omega_base", "omega_all", "gain_over_baseline"), _SCORE),
    **dict.fromkeys(("scratch_transfer", "pooled_scratch_transfer", "scratch_difference"), _SCORE),
    "plasticity_gap": _LOSS,
    # The baseline has none, so the highest need not be the best variant's.
    "probability_of_improvement": Quantity(None, 0, 1),
}
MEANS_OF_SCORES = (
    *("final_score", "learned_score", "median_final_score", "clipped_final_score"),
    *("omega_new", "learning_curve_area"),
)
"""These cannot leave the range of the scores, where the scores have one."""


def quantity(name: str) -> Quantity:
    """Nothing is known of a user's probe."""
    return OF_ONE_RUN.get(name) or AGAINST_OTHER_RUNS.get(name) or Quantity()
