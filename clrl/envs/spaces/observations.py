"""How an env's observations are read: as a vector, as an image, or as both packed into one vector."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from clrl.common.errors import ConfigError
from clrl.envs.config import EnvConfig, ObservationsConfig
from clrl.envs.spaces.formats import ObservationFormat, refuse_old_gym
from clrl.envs.spaces.views import viewed_format
from clrl.envs.user_vectors import MASK

Path = tuple[str | int, ...]


def _sizes(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def entry_name(path: Path) -> str:
    return repr(".".join(map(str, path))) if path else "the observation"


@dataclass(frozen=True)
class Part:
    """A box or a set of choices: a whole observation, or one entry of a Dict or a Tuple."""

    path: Path
    space: Any
    shape: tuple[int, ...]
    """As it is read: a length, or channels, height and width."""
    channels_last: bool = False
    divisor: float = 1.0
    is_bytes: bool = False
    """An image that can be stored as it is, for the network to divide."""

    @property
    def name(self) -> str:
        return entry_name(self.path)

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    def value_in(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise ValueError(f"the observation lacks {self.name}, which its space declares") from None
        if isinstance(observation, np.ma.MaskedArray) and np.ma.is_masked(observation):
            raise ValueError(f"{self.name} is a masked array with missing values. Fill them with .filled().")
        value = np.asarray(observation)
        # One number may come bare or in an array.
        if value.shape != self.space.shape and not value.size == 1 == math.prod(self.space.shape):
            given = f"a {type(observation).__name__}" if value.dtype == object else f"shape {value.shape}"
            raise ValueError(f"{self.name} has {given}, but its space declares shape {self.space.shape}")
        return value

    def read(self, observation: Any) -> np.ndarray:
        value, space = self.value_in(observation), self.space
        if isinstance(space, Discrete | MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
            choices = (value - space.start).ravel().astype(np.int64)
            if ((choices < 0) | (choices >= counts)).any():
                raise ValueError(f"{self.name} is {value}, which is not in {space}")
            one_hot = np.zeros(self.shape, np.float32)
            one_hot[counts.cumsum() - counts + choices] = 1
            return one_hot
        return (np.moveaxis(value, -1, -3) if self.channels_last else value).reshape(self.shape)

    def describe(self) -> str:
        if isinstance(self.space, Discrete | MultiDiscrete):
            return f"{self.name} is read as {self.shape[0]:,} one-hot entries"
        scale = "not scaled" if self.divisor == 1 else f"divided by {self.divisor:g}"
        given = f"{self.name}, {self.space.dtype} of shape {self.space.shape},"
        if not self.is_image:
            return f"{given} is read as a vector of {self.shape[0]:,}, {scale}"
        channels = f"{self.shape[0]} channel{'s' * (self.shape[0] > 1)}"
        return f"{given} is read as an image of {_sizes(self.shape[1:])} with {channels}, {scale}"


def _leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, gym.Space]]:
    refuse_old_gym(space)
    if isinstance(space, Dict | Tuple):
        for key, inner in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, space


def _part(path: Path, space: Any, config: ObservationsConfig, detects_stacks: bool) -> Part:
    if isinstance(space, Discrete | MultiDiscrete):
        return Part(path, space, (gym.spaces.flatdim(space),))
    shape, layout, pixels = space.shape, config.layout, space.dtype in (np.uint8, np.bool_)
    if layout == "auto" and (len(shape) == 3 or (len(shape) == 2 and pixels)):
        layout = "channels_first" if shape[0] < min(shape[1:]) else "channels_last"
    if layout == "auto" and len(shape) > 3 and detects_stacks:
        layout = "channels_first" if shape[-3] < min(shape[-2:]) else "channels_last"
    if layout in ("auto", "vector") or len(shape) < 2:
        return Part(path, space, (math.prod(shape),), divisor=config.divide_by or 1.0)
    last = layout == "channels_last" and len(shape) > 2
    sides = shape[-3:-1] if last else shape[-2:]
    divisor = config.divide_by or (float(max(space.high.max(), 1)) if pixels else 1.0)
    is_bytes = pixels and config.divide_by is None
    return Part(path, space, (math.prod(shape) // math.prod(sides), *sides), last, divisor, is_bytes)


class ObservationReader:
    def __init__(
        self, space: gym.Space, config: EnvConfig, frame_stack: int, has_mask: bool, divisors: Mapping[Path, float]
    ) -> None:
        """`divisors` are for images whose values have shown that the usual scale is wrong."""
        self.space, self.config, self._view = space, config.observations, config.view
        readable = Box | Discrete | MultiDiscrete | MultiBinary
        leaves = [leaf for leaf in _leaves(space) if not (has_mask and leaf[0] == (MASK,))]
        self.dropped = [path for path, leaf in leaves if not isinstance(leaf, readable)]
        detects = config.wants("image_detection")
        parts = [_part(path, leaf, self.config, detects) for path, leaf in leaves if isinstance(leaf, readable)]
        self._divisors = divisors
        parts = [replace(p, divisor=divisors[p.path], is_bytes=False) if p.path in divisors else p for p in parts]
        self.parts = sorted(parts, key=lambda part: not part.is_image)
        self._check()
        self.packed = self._pack(frame_stack)
        """Before any view."""
        self.format = viewed_format(config.view, self.packed)
        self._scales = self.packed.dtype != "uint8" and any(part.divisor != 1 for part in parts)
        first = self.parts[0]
        as_given = not (first.path or first.channels_last or self._scales) and isinstance(space, Box)
        self._shape_as_given = first.shape if as_given and first.shape == space.shape else None

    def _check(self) -> None:
        if not self.parts:
            raise ConfigError(
                f"a network cannot read {self.space}. Observations must be Box, Discrete, MultiDiscrete or "
                "MultiBinary, or a Dict or a Tuple that holds one."
            )
        images = [part for part in self.parts if part.is_image]
        if self.config.layout.startswith("channels") and not images:
            raise ConfigError(f"observations.layout: {self.space} holds no box of two or more axes to be an image")
        if self.config.divide_by and not any(isinstance(part.space, Box | MultiBinary) for part in self.parts):
            raise ConfigError(f"observations.divide_by: {self.space} holds no box to divide")
        for other in images[1:]:
            if other.shape[1:] != images[0].shape[1:]:
                raise ConfigError(
                    f"the images {images[0].name} and {other.name} differ in size, so they cannot be stacked. "
                    "Drop one with the FilterObservation wrapper, or set observations.layout: vector."
                )

    def _pack(self, frame_stack: int) -> ObservationFormat:
        images, size = [part for part in self.parts if part.is_image], sum(math.prod(part.shape) for part in self.parts)
        if not images:
            return ObservationFormat((size,))
        first = images[0]
        shape = (sum(part.shape[0] for part in images), *first.shape[1:])
        if len(images) < len(self.parts):
            return ObservationFormat((size,), packed_image=shape)
        if all(part.is_bytes and part.divisor == first.divisor for part in images):
            return ObservationFormat(shape, "uint8", first.divisor, 1 if first.channels_last else frame_stack)
        return ObservationFormat(shape)

    @property
    def is_plain(self) -> bool:
        """Whether this is one Box or Discrete, read as it would be without any setting."""
        is_usual = self.config == ObservationsConfig() and self._view is None and not self._divisors
        return is_usual and isinstance(self.space, Box | Discrete) and len(self.space.shape or ()) < 4

    def read(self, observation: Any) -> np.ndarray:
        if type(observation) is np.ndarray and observation.shape == self._shape_as_given:
            return np.asarray(observation, self.packed.dtype)
        values = [part.read(observation) for part in self.parts]
        if self._scales:
            values = [value / part.divisor for value, part in zip(values, self.parts, strict=True)]
        packed = np.concatenate(values, axis=None, dtype=self.packed.dtype, casting="unsafe")
        return packed.reshape(self.packed.shape)

    def read_all(self, observations: np.ndarray) -> np.ndarray:
        """Of a space that is one box."""
        (part,) = self.parts
        values = (np.moveaxis(observations, -1, -3) if part.channels_last else observations).reshape(-1, *part.shape)
        return (
            np.divide(values, part.divisor, dtype=np.float32) if self._scales else np.asarray(values, self.packed.dtype)
        )

    def describe(self) -> str:
        clauses = [part.describe() for part in self.parts]
        clauses += [f"{entry_name(path)} is dropped, since a network cannot read it" for path in self.dropped]
        if self._view is not None:
            clauses.append(f"each task then has its own random view ({self._view.kind})")
        return "; ".join(clauses) + "."
