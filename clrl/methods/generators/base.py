"""Sources of made-up states."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from clrl.common.errors import RunError
from clrl.common.seeding import stream
from clrl.envs.spaces.formats import ObservationFormat
from clrl.methods.generators.architecture import Reader, Writer, seeded
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.nets.normalizer import floored_variance

BATCH = 64
CPU = torch.device("cpu")
_CODE_SIZE = 16
Draw = Callable[[], tuple[Tensor, Tensor]]
"""Gives a batch of standardised states, and their tasks' codes."""


def normal(rng: np.random.Generator, shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32)).to(device, non_blocking=True)


def uniform(rng: np.random.Generator, shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.from_numpy(rng.random(shape, np.float32)).to(device, non_blocking=True)


def in_format(states: Tensor, layout: ObservationFormat) -> Tensor:
    return states.float().round().clamp(0, layout.peak).to(torch.uint8) if layout.dtype == "uint8" else states


class Generator(nn.Module):
    """All that it holds is saved, so it must hold no real observation."""

    def __init__(self, layout: ObservationFormat) -> None:
        super().__init__()
        self.layout = layout

    def fit(self, states: dict[int, Tensor], rng: np.random.Generator, feature_loss: FeatureLoss | None) -> int:
        """Learn from each task's states. Returns the multiply-accumulates spent."""
        return 0

    def sample(self, task: int, count: int, rng: np.random.Generator) -> Tensor:
        """States in the sequence's own format."""
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.state_dict().values())


class Noise(Generator):
    """Knows nothing of the task (Robins 1995): uniform pixels, or standard normal numbers."""

    def sample(self, task: int, count: int, rng: np.random.Generator) -> Tensor:
        shape = (count, *self.layout.shape)
        if self.layout.dtype == "uint8":
            return torch.from_numpy(rng.integers(math.floor(self.layout.peak) + 1, size=shape, dtype=np.uint8))
        return normal(rng, shape, CPU)


class Normal(Generator):
    """One Gaussian with the states' mean and covariance. It is fitted at once, which suits hundreds of small tasks."""

    mean: Tensor
    root: Tensor

    def __init__(self, layout: ObservationFormat) -> None:
        super().__init__(layout)
        self.register_buffer("mean", torch.zeros(layout.shape))
        self.register_buffer("root", torch.zeros(layout.shape * 2))

    def fit(self, states: dict[int, Tensor], rng: np.random.Generator, feature_loss: FeatureLoss | None) -> int:
        (own,) = states.values()
        # A GPU gives the directions other signs, and so would draw other states from the same seed.
        centred = (own - self.mean.copy_(own.mean(0))).cpu().double()
        # Cholesky would fail on states that fill only a subspace, as those of a linear view do.
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(own))
        self.root.copy_(directions * variances.clamp(min=0).sqrt())
        return len(own) * self.root.numel()

    def sample(self, task: int, count: int, rng: np.random.Generator) -> Tensor:
        return self.mean + normal(rng, (count, len(self.mean)), self.mean.device) @ self.root.T


class LearnedGenerator(Generator):
    """Models what differs from the mean state, so that no capacity goes to a game's fixed background."""

    centre: Tensor
    spread: Tensor
    dense_width: int | None = None

    def __init__(
        self,
        layout: ObservationFormat,
        latent: int | None,
        steps: int,
        conditional: bool,
        rng: np.random.Generator,
        by_pixel: bool = False,
    ) -> None:
        """With `by_pixel`, an image is scaled as an agent that standardises its frames sees it."""
        super().__init__(layout)
        self.latent, self.steps = latent or min(32, math.prod(layout.shape)), steps
        self.code_size = _CODE_SIZE * conditional
        self.writer = seeded(lambda: Writer(layout, self.latent + self.code_size, self.dense_width), rng)
        self.register_buffer("centre", torch.zeros(layout.shape))
        self.register_buffer("spread", torch.ones(() if layout.is_image and not by_pixel else layout.shape))

    def new_reader(self, outputs: int, rng: np.random.Generator) -> nn.Module:
        reader = seeded(lambda: Reader(self.layout, self.code_size, outputs, self.dense_width), rng)
        return reader.to(self.centre.device)

    def task_codes(self, task: int, count: int) -> Tensor:
        """A fixed random code for the task. Unlike a one-hot input, it takes no room for each new task."""
        return normal(stream(task, "task code"), (1, self.code_size), self.centre.device).expand(count, -1)

    def fit(self, states: dict[int, Tensor], rng: np.random.Generator, feature_loss: FeatureLoss | None) -> int:
        codes = torch.cat([self.task_codes(task, len(own)) for task, own in states.items()])
        joined = torch.cat(list(states.values())) if len(states) > 1 else next(iter(states.values()))
        self._measure(joined)
        sizes = np.array([len(own) for own in states.values()])

        def draw() -> tuple[Tensor, Tensor]:
            # Each task is equally likely, however many states it has.
            tasks = rng.integers(len(sizes), size=BATCH)
            rows = torch.from_numpy((sizes.cumsum() - sizes)[tasks] + rng.integers(sizes[tasks])).to(joined.device)
            return self.standardized(joined[rows]), codes[rows]

        operations = self.learn(draw, rng, feature_loss)
        if not all(parameter.isfinite().all() for parameter in self.writer.parameters()):
            raise RunError("the generator's weights became NaN or infinite while it was fitted")
        # A copy lets go of the optimizer's flat vector, which may hold the reader too.
        self.writer = copy.deepcopy(self.writer)
        return operations

    def learn(self, draw: Draw, rng: np.random.Generator, feature_loss: FeatureLoss | None) -> int:
        """Only a generator that reconstructs its batches can use `feature_loss`."""
        raise NotImplementedError

    def _measure(self, states: Tensor) -> None:
        parts = states.split(256)
        self.centre.copy_(torch.stack([part.float().sum(0) for part in parts]).sum(0) / len(states))
        variance = torch.stack([(part - self.centre).square().sum(0) for part in parts]).sum(0) / len(states)
        if self.layout.is_image:
            variance = floored_variance(variance, self.layout) if self.spread.dim() else variance.mean()
        self.spread.copy_(variance.sqrt())

    def standardized(self, states: Tensor) -> Tensor:
        if self.layout.is_image:
            states = states.contiguous(memory_format=torch.channels_last)
        return (states - self.centre).div_(self.spread.clamp(min=1e-6))

    def unstandardized(self, states: Tensor) -> Tensor:
        return self.centre + self.spread * states

    def latents(self, count: int, rng: np.random.Generator) -> Tensor:
        return normal(rng, (count, self.latent), self.centre.device)

    def as_states(self, written: Tensor, rng: np.random.Generator) -> Tensor:
        return in_format(self.unstandardized(written), self.layout)

    @torch.no_grad()
    def sample(self, task: int, count: int, rng: np.random.Generator) -> Tensor:
        inputs = torch.cat((self.latents(count, rng), self.task_codes(task, count)), 1)
        return torch.cat([self.as_states(self.writer(part), rng) for part in inputs.split(128)])
