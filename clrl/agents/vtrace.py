"""V-trace (Espeholt et al. 2018), with both importance weights clipped at 1."""

from torch import Tensor


def vtrace(
    gamma: float,
    log_ratios: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
) -> tuple[Tensor, Tensor]:
    """The value targets and the policy's advantages. Every tensor is (runs, time)."""
    weights = log_ratios.clamp(max=0).exp()
    corrections = weights * (rewards + gamma * next_values * ~terminated - values)
    carried = gamma * weights * ~(ended | terminated)
    for time in reversed(range(values.shape[1] - 1)):
        corrections[:, time] += carried[:, time] * corrections[:, time + 1]
    # With equal clips, the advantage ρ(r + γ v' − V) is exactly the target's correction.
    return values + corrections, corrections
