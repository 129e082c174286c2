"""The forget-me-not process of Kirkpatrick et al. 2017: each task counts the values of each pixel."""

import math

import numpy as np
from scipy.special import betaln

from clrl.learning.learner import Learner
from clrl.methods.inference.inferrer import Inferrer
from clrl.methods.inference.settings import ForgetMeNotSettings

_LONGEST_SIDE = 42
_LEVELS = 16
# A vector's entries have no known range, so their levels widen away from zero, from this width on.
_FINEST = 0.05


def log_evidence(counts: np.ndarray, frames: np.ndarray, prior: float) -> np.ndarray:
    """Each model's log probability of the frames, learning from each before it predicts the next.

    `counts` is (models, entries, levels), and `frames` holds a level for each entry.
    """
    _, entries, levels = counts.shape
    earlier = np.tri(len(frames), k=-1, dtype=bool)[:, :, None]
    repeats = ((frames[:, None] == frames[None]) & earlier).sum(1)
    matching = counts[:, np.arange(entries), frames] + repeats + prior
    totals = counts[:, 0].sum(1, keepdims=True) + np.arange(len(frames)) + levels * prior
    return np.log(matching).sum((1, 2)) - entries * np.log(totals).sum(1)


def pooled_log_evidence(frames: np.ndarray, prior: float) -> float:
    """The log probability of binary frames, if all their pixels have one unknown chance of being lit."""
    lit = frames.sum()
    return float(betaln(lit + prior, frames.size - lit + prior) - betaln(prior, prior))


class ForgetMeNot(Inferrer[ForgetMeNotSettings]):
    kept = ("_counts", "_window")

    def __init__(self, settings: ForgetMeNotSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        layout = self.layout
        self._is_binary = layout.is_image and layout.dtype == "uint8" and layout.peak == 1
        self._window = self._levels(np.zeros((1, *layout.shape), layout.dtype))[:0]
        levels = 2 if self._is_binary else _LEVELS
        self._counts = np.zeros((2, self._window.shape[1], levels), np.uint32)
        """A model for each task, and after them the untrained one that always competes."""

    def _levels(self, observations: np.ndarray) -> np.ndarray:
        layout = self.layout
        if not layout.is_image:
            spread = np.arcsinh(observations / _FINEST).round().clip(1 - _LEVELS // 2, _LEVELS // 2)
            return (spread + _LEVELS // 2 - 1).astype(np.intp)
        stride = math.ceil(max(layout.shape[1:]) / _LONGEST_SIDE)
        newest = observations[:, -layout.shape[0] // layout.frame_stack :, ::stride, ::stride]
        pixels = newest.reshape(len(observations), -1)
        if self._is_binary:
            return pixels.astype(np.intp)
        return (pixels * (_LEVELS / layout.peak)).clip(0, _LEVELS - 1).astype(np.intp)

    def watch(self, observations: np.ndarray, may_change: bool) -> bool:
        some = observations[self.rng.permutation(len(observations))[: self.settings.window]]
        self._window = np.concatenate((self._window, self._levels(some)))[-self.settings.window :]
        return super().watch(observations, may_change)

    def ranking(self, observations: np.ndarray) -> list[int]:
        evidence = log_evidence(self._counts, self._window, self.settings.prior)
        if self._is_binary:
            # The untrained model pays for each blank pixel, which a few lit ones never win back. This one does not.
            evidence[-1] = max(evidence[-1], pooled_log_evidence(self._window, self.settings.prior))
        # A change has the prior probability 1/t, which all the other models share.
        evidence[self.task] += math.log(max(1, sum(self.steps) - 1) * self.found)
        return np.argsort(-evidence, kind="stable").tolist()

    def absorb(self, observations: np.ndarray) -> None:
        for frame in self._window[-len(observations) :]:
            self._counts[self.task, np.arange(len(frame)), frame] += 1

    def open_task(self) -> None:
        self._counts = np.concatenate((self._counts, self._counts[-1:]))

    def evidence(self, observations: np.ndarray) -> np.ndarray:
        known, prior = self._counts[:-1], self.settings.prior
        return np.array([log_evidence(known, frame[None], prior) for frame in self._levels(observations)])

    def stored_bytes(self) -> int:
        return self._counts[:-1].nbytes
