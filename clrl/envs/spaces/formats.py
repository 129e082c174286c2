"""One observation format for all tasks, and the action space that the agent sees on each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from clrl.common.errors import ConfigError

ActionSpace = Box | Discrete | MultiDiscrete


@dataclass(frozen=True)
class ObservationFormat:
    """A vector, or a channels-first image."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    peak: float = 1.0
    """The value of a full pixel. Networks divide images by it."""
    frame_stack: int = 1
    """How many of an image's channels are successive frames, which replay then stores only once."""
    packed_image: tuple[int, ...] = ()
    """The shape of an image whose scaled pixels fill the front of this vector, if there is one."""
    mask: int = 0
    """How many entries at the end of this vector say which actions are legal: 1 if so and 0 if not, by action."""

    @property
    def encoder_shape(self) -> tuple[int, ...]:
        """What the first layer reads. Beside a packed image, each other entry becomes a constant channel."""
        if not self.packed_image:
            return self.shape
        channels, *sides = self.packed_image
        return (channels + self.shape[0] - math.prod(self.packed_image), *sides)

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def legal(self, observation: np.ndarray) -> np.ndarray | None:
        """An observation's mask, unless it allows every action."""
        return observation[-self.mask :] if self.mask and not observation[-self.mask :].all() else None

    def space(self) -> Box:
        if self.dtype == "uint8":
            return Box(0, int(self.peak), self.shape, np.uint8)
        return Box(-np.inf, np.inf, self.shape, np.float32)


def common_format(spaces: Mapping[str, gym.Space], formats: Mapping[str, ObservationFormat]) -> ObservationFormat:
    """The format that holds every task's observations: vectors and channels are padded with zeros."""
    if mask := max(each.mask for each in formats.values()):
        unmasked = {name: _as_vector(each, 0) for name, each in formats.items()}
        return _as_vector(common_format(spaces, unmasked), mask)
    (first_name, first), *others = formats.items()
    for name, other in others:
        if _what_must_match(other) != _what_must_match(first):
            raise ConfigError(
                f"the observations of {first_name!r}, {spaces[first_name]}, and of {name!r}, {spaces[name]}, "
                "cannot share a network. Only vectors, or images of one size and type, can be padded."
            )
    if first.packed_image:
        image = (max(each.packed_image[0] for each in formats.values()), *first.packed_image[1:])
        vector = max(each.shape[0] - math.prod(each.packed_image) for each in formats.values())
        return ObservationFormat((math.prod(image) + vector,), packed_image=image)
    shape = (max(each.shape[0] for each in formats.values()), *first.shape[1:])
    frame_stack = first.frame_stack if len(set(formats.values())) == 1 else 1
    return ObservationFormat(shape, first.dtype, first.peak, frame_stack)


def _as_vector(layout: ObservationFormat, mask: int) -> ObservationFormat:
    image = layout.shape if layout.is_image else layout.packed_image
    return ObservationFormat((math.prod(layout.shape) - layout.mask + mask,), packed_image=image, mask=mask)


def with_mask(layout: ObservationFormat, size: int) -> ObservationFormat:
    """A float vector with room for a mask, if it has a size. An image is scaled, and packed into the front."""
    return _as_vector(layout, size) if size else layout


def _what_must_match(layout: ObservationFormat) -> tuple[object, ...]:
    return layout.shape[1:], layout.packed_image[1:], layout.dtype, layout.peak


def refuse_old_gym(space: object) -> None:
    if type(space).__module__.startswith("gym."):
        raise ConfigError(f"the space {space} comes from the old gym package. Declare it with gymnasium.spaces.")


def flat_actions(space: gym.Space) -> ActionSpace:
    """The space as the agent sees it: one choice or a row of choices counted from zero, or a float32 vector."""
    refuse_old_gym(space)
    if isinstance(space, Discrete):
        return Discrete(int(space.n))
    if isinstance(space, MultiDiscrete):
        return MultiDiscrete(space.nvec.ravel())
    if isinstance(space, MultiBinary):
        return MultiDiscrete([2] * math.prod(space.shape))
    if isinstance(space, Box) and np.issubdtype(space.dtype, np.floating):
        return Box(_bound(space.low), _bound(space.high))
    raise ConfigError(f"actions must be Discrete, MultiDiscrete, MultiBinary or a Box of floats, not {space}")


def _bound(values: np.ndarray) -> np.ndarray:
    """The largest float is how many envs say that there is no bound."""
    values = values.ravel().astype(np.float64)
    return np.where(np.abs(values) >= np.finfo(np.float32).max, np.copysign(np.inf, values), values).astype(np.float32)


def needs_scaling(space: ActionSpace) -> bool:
    """Whether a policy that starts with a mean of 0 and a spread of 1 would fit some bounded dimension badly."""
    if not isinstance(space, Box):
        return False
    low, high = (bound[space.bounded_below & space.bounded_above] for bound in (space.low, space.high))
    fits = (low <= 0) & (high >= 0) & (high - low >= 0.5) & (high - low <= 8)
    return bool((~fits & (low < high)).any())


def unit_actions(space: Any) -> Box:
    """The box with each bounded dimension running from -1 to 1."""
    bounded = space.bounded_below & space.bounded_above
    return Box(np.where(bounded, np.float32(-1), space.low), np.where(bounded, np.float32(1), space.high))


def common_actions(spaces: Mapping[str, ActionSpace]) -> ActionSpace:
    """One action space for all tasks, padded to the largest."""
    (first_name, first), *others = spaces.items()
    for name, other in others:
        if type(other) is not type(first):
            raise ConfigError(
                f"the actions of {first_name!r}, {first}, and of {name!r}, {other}, cannot share one head. "
                "Tell the agent the task (task_identity: head), or use the SelectActions wrapper."
            )
    if isinstance(first, Discrete):
        return Discrete(max(action_size(space) for space in spaces.values()))
    if isinstance(first, MultiDiscrete):
        rows = [space.nvec for space in spaces.values() if isinstance(space, MultiDiscrete)]
        return MultiDiscrete([max(choices) for choices in zip_longest(*rows, fillvalue=1)])
    boxes = [space for space in spaces.values() if isinstance(space, Box)]
    low = map(min, zip_longest(*(box.low for box in boxes), fillvalue=np.inf))
    high = map(max, zip_longest(*(box.high for box in boxes), fillvalue=-np.inf))
    return Box(np.fromiter(low, np.float32), np.fromiter(high, np.float32))


def action_size(space: ActionSpace) -> int:
    """The outputs that a head needs: one for each choice, or for each dimension of a box."""
    return int(gym.spaces.flatdim(space))


def mask_size(space: ActionSpace) -> int:
    return 0 if isinstance(space, Box) else action_size(space)


def choice_counts(space: Any) -> list[int]:
    """How many options each choice of one step has. A mask lists the options of all, side by side."""
    return [int(space.n)] if isinstance(space, Discrete) else space.nvec.tolist()


def random_action(
    own: ActionSpace, padded: ActionSpace, rng: np.random.Generator, legal: np.ndarray | None = None
) -> Any:
    """Uniform over a task's own actions, or those of a mask. Standard normal along any unbounded dimension."""
    if legal is not None:
        choices = [rng.choice(part.nonzero()[0]) for part in np.split(legal, np.cumsum(choice_counts(padded)))[:-1]]
        return choices[0] if isinstance(padded, Discrete) else np.array(choices)
    if isinstance(own, Discrete):
        return rng.integers(own.n)
    if isinstance(own, MultiDiscrete):
        action = rng.integers(own.nvec)
    else:
        bounded = np.isfinite(own.low) & np.isfinite(own.high)
        uniform = rng.uniform(np.where(bounded, own.low, 0), np.where(bounded, own.high, 1))
        action = np.where(bounded, uniform, rng.normal(size=own.shape).clip(own.low, own.high))
    return np.pad(action, (0, math.prod(padded.shape or ()) - len(action)))
