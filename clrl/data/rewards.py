"""Scaling rewards by the spread of the discounted return, as stable-baselines3's VecNormalize does."""

from dataclasses import replace

import numpy as np

from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.nets.normalizer import CLIP, merge_moments


class RewardNormalizer:
    def __init__(self, gamma: float, per_task: bool) -> None:
        self._gamma, self._per_task = gamma, per_task
        self._moments: dict[int, tuple[float, np.ndarray, np.ndarray]] = {}
        self._returns: dict[int, np.ndarray] = {}

    def normalize(self, experience: Experience) -> Experience:
        slot = experience.task if self._per_task else 0
        moments = self._moments.get(slot, (1e-4, np.zeros(()), np.ones(())))
        running = self._returns.setdefault(experience.source, np.zeros(experience.n_envs))
        rewards = experience.rewards.copy()
        for now in experience.time_steps():
            returns = running[: now.stop - now.start]
            returns[:] = self._gamma * returns + rewards[now]
            moments = merge_moments(*moments, returns)
            rewards[now] = np.clip(rewards[now] / np.sqrt(moments[2] + 1e-8), -CLIP, CLIP)
            returns[experience.ended[now] | experience.terminated[now]] = 0
        self._moments[slot] = moments
        return replace(experience, rewards=rewards)

    def cut_episodes(self) -> None:
        self._returns = {}

    def state_dict(self) -> State:
        return {"moments": self._moments, "returns": self._returns}

    def load_state_dict(self, state: State) -> None:
        self._moments, self._returns = state["moments"], state["returns"]
