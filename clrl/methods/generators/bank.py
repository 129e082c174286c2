"""The generators of all finished tasks: one each, or a single conditional one that replays itself."""

import math
from typing import Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.seeding import stream
from clrl.common.settings import Count, NonNegative, Settings
from clrl.common.state import State
from clrl.envs.spaces.formats import ObservationFormat
from clrl.methods.generators.architecture import Width
from clrl.methods.generators.base import Generator, Noise, Normal, in_format
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.methods.generators.gan import GAN, Predecessor
from clrl.methods.generators.mixture import Mixture, MixtureCopy
from clrl.methods.generators.tiles import Tiles
from clrl.methods.generators.vae import VAE, DenseVAE

Kind = Literal["auto", "vae", "dense_vae", "gan", "noise", "gaussian", "tiles", "curl"]
_SHARED = -1
_LONGEST_FOR_GAUSSIAN = 1024
# Anything smaller is a grid or one object, whose parts cannot be drawn apart from one another.
_SMALLEST_SCREEN = 36


class GeneratorSettings(Settings):
    generator: Kind = "vae"
    conditional: bool = False
    """One VAE or GAN serves all tasks, and is retrained on its own samples. Storage is constant, but errors
    compound."""
    generator_states: Count = 4096
    """The size of the sample that a generator is fitted to."""
    generator_steps: Count = 1000
    """Updates that fit a VAE or a GAN."""
    latent_size: Width | None = None
    """The code of a VAE or a GAN: by default 32, or the size of a smaller observation."""
    generator_distillation: NonNegative = 0.0
    """Above 0, a conditional `gan` imitates its predecessor in L1, as Lifelong GAN does (Zhai et al. 2019). Try 5."""

    @model_validator(mode="after")
    def _check_generator(self) -> Self:
        if self.generator_distillation and (self.generator, self.conditional) != ("gan", True):
            raise ValueError("generator_distillation needs generator: gan and conditional: true")
        if self.generator in ("gaussian", "tiles") and self.conditional:
            raise ValueError(f"generator: {self.generator} keeps one for each task, so it needs conditional: false")
        return self


def _is_short_vector(layout: ObservationFormat) -> bool:
    return len(layout.shape) == 1 and layout.shape[0] <= _LONGEST_FOR_GAUSSIAN


def generator_for(layout: ObservationFormat) -> Kind:
    """The quickest kind to fit that keeps what a policy reads in such states."""
    if _is_short_vector(layout):
        return "gaussian"
    return "tiles" if layout.is_image and min(layout.shape[1:]) >= _SMALLEST_SCREEN else "vae"


class GeneratorBank:
    def __init__(
        self,
        settings: GeneratorSettings,
        layout: ObservationFormat,
        device: torch.device,
        by_pixel: bool = False,
        mixture: Mixture | None = None,
    ) -> None:
        self._settings, self._layout, self._device, self._by_pixel = settings, layout, device, by_pixel
        self._mixture = mixture
        if settings.generator == "curl" and (self._mixture is None or self._mixture.layout != layout):
            raise ConfigError("generator: curl needs task_inference: curl, and serves pseudo_rehearsal on observations")
        if settings.generator == "gaussian" and not _is_short_vector(layout):
            raise ConfigError(f"generator: gaussian models vectors of at most {_LONGEST_FOR_GAUSSIAN:,} numbers")
        if settings.generator == "tiles" and not layout.is_image:
            raise ConfigError("generator: tiles models images")
        if settings.generator == "dense_vae" and not (layout.is_image and layout.dtype == "uint8"):
            raise ConfigError("generator: dense_vae models images of bytes")
        self._generators: dict[int, Generator] = {}
        self.tasks: list[int] = []

    def _new(self, rng: np.random.Generator) -> Generator:
        settings = self._settings
        if settings.generator == "noise":
            return Noise(self._layout)
        if settings.generator == "gaussian":
            return Normal(self._layout).to(self._device)
        if settings.generator == "tiles":
            return Tiles(self._layout)
        if settings.generator == "curl" and self._mixture is not None:
            return MixtureCopy(self._mixture)
        kind = {"vae": VAE, "dense_vae": DenseVAE, "gan": GAN}[settings.generator]
        options = settings.latent_size, settings.generator_steps, settings.conditional
        return kind(self._layout, *options, rng, self._by_pixel).to(self._device)

    def _key(self, task: int) -> int:
        return _SHARED if self._settings.conditional or self._settings.generator == "curl" else task

    def learn(
        self, task: int, states: Tensor, rng: np.random.Generator, feature_loss: FeatureLoss | None = None
    ) -> int:
        """Returns the multiply-accumulates spent."""
        older = [old for old in self.tasks if old != task and self._settings.conditional]
        replayed = {old: self.sample(old, max(1, len(states) // len(older)), rng) for old in older}
        last, weight = self._generators.get(_SHARED), self._settings.generator_distillation
        generator = self._generators[self._key(task)] = self._new(rng)
        self.tasks = sorted({*self.tasks, task})
        if weight and older and isinstance(generator, GAN) and isinstance(last, GAN):
            predecessor = Predecessor(last, older, torch.cat(list(replayed.values())), weight)
            return generator.succeed(predecessor, task, states, rng)
        return generator.fit({task: states} | replayed, rng, feature_loss)

    def sample(self, task: int, count: int, rng: np.random.Generator) -> Tensor:
        return self._generators[self._key(task)].sample(task, count, rng).to(self._device, non_blocking=True)

    def show(
        self, task: int, count: int, rng: np.random.Generator, inputs: ObservationFormat | None = None
    ) -> np.ndarray | None:
        """In the env's own format, `inputs`, and so without a recurrent network's memory."""
        if task not in self.tasks:
            return None
        layout, rows = inputs or self._layout, self.sample(task, count, rng).flatten(1).cpu()
        return in_format(rows[:, : math.prod(layout.shape)].unflatten(1, layout.shape), layout).numpy()

    @property
    def nbytes(self) -> int:
        return sum(generator.nbytes for generator in self._generators.values())

    def peak_bytes(self, n_tasks: int) -> int:
        # One is being fitted, with its reader, gradients and Adam's moments.
        return self._new(stream(0)).nbytes * (8 + (1 if self._settings.conditional else n_tasks - 1))

    def state_dict(self) -> State:
        generators = {key: dict(generator.state_dict()) for key, generator in self._generators.items()}
        return {"generators": generators, "tasks": self.tasks}

    def load_state_dict(self, state: State) -> None:
        self.tasks = state["tasks"]
        for key, saved in state["generators"].items():
            self._generators[key] = self._new(stream(0))
            self._generators[key].load_state_dict(saved)
