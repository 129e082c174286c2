"""What a network predicts. Each type knows its likelihood, its Fisher and its distance from a teacher.

That is what lets one EWC and one distillation serve every agent.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

Randomness = np.random.Generator | Sequence[np.random.Generator]
"""One stream for a whole batch, or a stream for each row."""
MEMORY = "memory"
"""The name of a recurrent network's next memory among its outputs."""
# Finite, since −inf would make the entropy, the KL and the Fisher NaN.
_ILLEGAL = -1e9


def _noise(rng: Randomness, distribution: str, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(rng, np.random.Generator):
        return getattr(rng, distribution)(size=shape)
    return np.stack([getattr(row, distribution)(size=shape[1:]) for row in rng])


class Output:
    """A batch of predictions. `raw` has a row for each state, and is all there is to store."""

    is_policy = True
    """Whether actions follow from this output."""
    holds_values = False
    """Whether it estimates returns."""

    is_masked = False

    def __init__(self, raw: Tensor) -> None:
        self.raw = raw

    def like(self, raw: Tensor) -> Self:
        other = self._of(raw)
        other.is_masked = self.is_masked
        return other

    def _of(self, raw: Tensor) -> Self:
        return type(self)(raw)

    @property
    def legal(self) -> Tensor | None:
        """Which entries of `raw` stand for legal actions, if the task has a mask."""
        return self.raw > _ILLEGAL / 2 if self.is_masked else None

    def numpy(self) -> np.ndarray:
        return self.raw.numpy(force=True)

    def sample(self, rng: Randomness) -> np.ndarray:
        raise NotImplementedError

    def mode(self) -> np.ndarray:
        raise NotImplementedError

    def log_prob(self, samples: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def squared_error(self, target: Tensor) -> Tensor:
        """From another `raw`, for each row: the mean over the entries that are legal."""
        return self._legal_mean((self.raw - target).square())

    def _legal_mean(self, values: Tensor) -> Tensor:
        legal = self.legal
        return values.mean(1) if legal is None else values.where(legal, 0).sum(1) / legal.sum(1)

    def fisher_terms(self) -> Tensor:
        """Columns whose squared gradients sum to a state's exact diagonal Fisher."""
        raise NotImplementedError

    def divergence(self, teacher: Self, temperature: float = 1.0) -> Tensor:
        """KL(teacher ‖ this) between the two policies, for each row."""
        raise NotImplementedError


class Categorical(Output):
    """`raw` holds logits."""

    def masked(self, legal: Tensor) -> Self:
        other = self._of(self.raw.where(legal, _ILLEGAL))
        other.is_masked = True
        return other

    @property
    def log_probs(self) -> Tensor:
        return self.raw.log_softmax(1)

    @property
    def probs(self) -> Tensor:
        return self.log_probs.exp()

    def sample(self, rng: Randomness) -> np.ndarray:
        logits = self.numpy()
        return (logits + _noise(rng, "gumbel", logits.shape)).argmax(1)

    def mode(self) -> np.ndarray:
        return self.numpy().argmax(1)

    def log_prob(self, samples: Tensor) -> Tensor:
        return self.log_probs.gather(1, samples.unsqueeze(1)).squeeze(1)

    def entropy(self) -> Tensor:
        log_probs = self.log_probs
        return -(log_probs.exp() * log_probs).sum(1)

    def fisher_terms(self) -> Tensor:
        return self.probs.detach().sqrt() * self.log_probs

    def divergence(self, teacher: Self, temperature: float = 1.0) -> Tensor:
        return _softened_kl(teacher.raw, self.raw, temperature)


def _softened_kl(teacher: Tensor, student: Tensor, temperature: float) -> Tensor:
    """KL(teacher ‖ student), times T² so that the temperature leaves the gradient's size alone (Hinton 2015)."""
    wanted, given = (teacher / temperature).log_softmax(1), (student / temperature).log_softmax(1)
    return (wanted.exp() * (wanted - given)).sum(1) * temperature**2


class MultiCategorical(Categorical):
    """Several independent choices. `raw` holds their logits side by side, and `sizes` says how many each has."""

    def __init__(self, raw: Tensor, sizes: Sequence[int]) -> None:
        super().__init__(raw)
        self.sizes = [int(size) for size in sizes]
        self._starts = [sum(self.sizes[:place]) for place in range(len(self.sizes))]

    def _of(self, raw: Tensor) -> Self:
        return type(self)(raw, self.sizes)

    def _choices(self) -> list[Categorical]:
        return [Categorical(logits) for logits in self.raw.split(self.sizes, 1)]

    def _columns(self, samples: Tensor) -> Tensor:
        return samples.long() + torch.tensor(self._starts, device=samples.device)

    def _best(self, scores: np.ndarray) -> np.ndarray:
        return np.stack([part.argmax(1) for part in np.split(scores, self._starts[1:], 1)], 1)

    @property
    def log_probs(self) -> Tensor:
        return torch.cat([choice.log_probs for choice in self._choices()], 1)

    def sample(self, rng: Randomness) -> np.ndarray:
        logits = self.numpy()
        return self._best(logits + _noise(rng, "gumbel", logits.shape))

    def mode(self) -> np.ndarray:
        return self._best(self.numpy())

    def log_prob(self, samples: Tensor) -> Tensor:
        return self.log_probs.gather(1, self._columns(samples)).sum(1)

    def divergence(self, teacher: Self, temperature: float = 1.0) -> Tensor:
        pairs = zip(self._choices(), teacher._choices(), strict=True)
        return torch.stack([ours.divergence(theirs, temperature) for ours, theirs in pairs]).sum(0)


class QValues(Categorical):
    """`raw` holds action values. Their likelihood is a softmax."""

    holds_values = True

    def epsilon_greedy(self, epsilon: float, rng: Randomness) -> np.ndarray:
        rows, actions = self.raw.shape
        chance, choice = _noise(rng, "random", (rows, 2)).T
        if (legal := self.legal) is None:
            drawn = (choice * actions).astype(np.int64)
        else:
            counts = legal.numpy(force=True).cumsum(1)
            drawn = (counts > (choice * counts[:, -1])[:, None]).argmax(1)
        return np.where(chance < epsilon, drawn, self.mode())

    def typical_gap(self) -> Tensor:
        """The spread of the legal actions' values, as a mean over the states."""
        centred = self.raw - self._legal_mean(self.raw)[:, None]
        return self._legal_mean(centred.square()).sqrt().mean().clamp(min=1e-4)

    def divergence(self, teacher: Self, temperature: float = 1.0) -> Tensor:
        # The gaps between actions decide the policy, and are tiny beside the values. Measuring in units of the
        # teacher's typical gap also puts tasks with different rewards on one scale.
        gap = teacher.typical_gap()
        return _softened_kl(teacher.raw / gap, self.raw / gap, temperature)


class Gaussian(Output):
    """A diagonal Gaussian. `raw` holds the means, then the log standard deviations."""

    @property
    def mean(self) -> Tensor:
        return self.raw[:, : self.raw.shape[1] // 2]

    @property
    def log_std(self) -> Tensor:
        return self.raw[:, self.raw.shape[1] // 2 :]

    def sample(self, rng: Randomness) -> np.ndarray:
        raw = self.numpy()
        size = raw.shape[1] // 2
        noise = _noise(rng, "standard_normal", (len(raw), size)).astype(np.float32)
        return raw[:, :size] + np.exp(raw[:, size:]) * noise

    def mode(self) -> np.ndarray:
        return self.mean.numpy(force=True)

    @property
    def _inverse_std(self) -> Tensor:
        return (-self.log_std).exp()

    def log_prob(self, samples: Tensor) -> Tensor:
        log_std = self.log_std
        z = (samples - self.mean) * (-log_std).exp()
        return -0.5 * math.log(2 * math.pi) * z.shape[1] - torch.addcmul(log_std, z, z, value=0.5).sum(1)

    def entropy(self) -> Tensor:
        return self.log_std.sum(1) + 0.5 * math.log(2 * math.pi * math.e) * self.log_std.shape[1]

    def fisher_terms(self) -> Tensor:
        return torch.cat((self.mean * self._inverse_std.detach(), math.sqrt(2) * self.log_std), 1)

    def divergence(self, teacher: Self, temperature: float = 1.0) -> Tensor:
        log_ratio = teacher.log_std - self.log_std
        shift = ((teacher.mean - self.mean) * self._inverse_std).square()
        # exp() − 1 would round at about the size of the divergence that one update makes.
        return (0.5 * ((2 * log_ratio).expm1() + shift) - log_ratio).sum(1)


class BoundedGaussian(Gaussian):
    """A Gaussian whose spread is predicted for each state, and kept within stable-baselines3's bounds for SAC."""

    @property
    def log_std(self) -> Tensor:
        return self.raw[:, self.raw.shape[1] // 2 :].clamp(-20, 2)

    def sample(self, rng: Randomness) -> np.ndarray:
        return Gaussian(torch.cat((self.mean, self.log_std), 1)).sample(rng)


class Value(Output):
    """`raw` holds one column of state values. Their likelihood is a unit Gaussian."""

    is_policy = False
    holds_values = True

    def sample(self, rng: Randomness) -> np.ndarray:
        values = self.numpy()
        return values + _noise(rng, "standard_normal", values.shape).astype(np.float32)

    def log_prob(self, samples: Tensor) -> Tensor:
        return -0.5 * ((samples - self.raw).square() + math.log(2 * math.pi)).sum(1)

    def fisher_terms(self) -> Tensor:
        return self.raw


class Memory(Value):
    """`raw` holds a recurrent network's next memory. Later actions follow from it, so it counts as policy."""

    is_policy = True
    holds_values = False

    def divergence(self, teacher: Self, temperature: float = 1.0) -> Tensor:
        # At a unit Gaussian's half, a new task has little room. Far below it, errors add up over an episode.
        return 0.1 * (self.raw - teacher.raw).square().sum(1)


Outputs = dict[str, Output]
