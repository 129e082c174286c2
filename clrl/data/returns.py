"""Estimates of the return from a run of transitions."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from clrl.data.experience import Experience


def next_values_of(
    experience: Experience, values: np.ndarray, estimate: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A next state's value is already in `values`, except after an episode's end and at the rollout's."""
    next_values = np.roll(values, -experience.n_envs)
    next_values[experience.cuts] = estimate(experience.after_cuts)
    return next_values


def generalized_advantages(
    experience: Experience, values: np.ndarray, next_values: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """GAE (Schulman et al. 2016), the λ-return less the value. A cut episode bootstraps from its last state."""
    advantages = experience.rewards + gamma * next_values * ~experience.terminated - values
    carried = np.float32(gamma * gae_lambda) * ~(experience.ended | experience.terminated)
    for later in reversed(experience.time_steps()[1:]):
        now = slice(later.start - experience.n_envs, later.stop - experience.n_envs)
        advantages[now] += carried[now] * advantages[later]
    return advantages


def vtrace(
    gamma: float,
    log_ratios: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
) -> tuple[Tensor, Tensor]:
    """Espeholt et al. 2018, with both weights clipped at 1: value targets and advantages, each as (runs, time)."""
    weights = log_ratios.clamp(max=0).exp()
    corrections = weights * (rewards + gamma * next_values * ~terminated - values)
    carried = gamma * weights * ~(ended | terminated)
    for time in reversed(range(values.shape[1] - 1)):
        corrections[:, time] += carried[:, time] * corrections[:, time + 1]
    # With equal clips, the advantage ρ(r + γ v' − V) is exactly the target's correction.
    return values + corrections, corrections
