"""Random views of the observations, which make a family of tasks out of one env."""

import math
from collections.abc import Callable

import numpy as np

from clrl.common.errors import ConfigError
from clrl.envs.config import ViewConfig
from clrl.envs.spaces.formats import ObservationFormat

View = Callable[[np.ndarray], np.ndarray]
"""Changes one observation, or a batch of them."""

_MOST_WEIGHTS = 10_000_000


def viewed_format(config: ViewConfig | None, layout: ObservationFormat) -> ObservationFormat:
    if config is None:
        return layout
    if layout.packed_image or (layout.is_image and config.kind == "linear"):
        raise ConfigError(f"view: to apply a {config.kind} view to these images, set observations.layout: vector")
    if config.kind == "permutation":
        return layout
    size = config.size or layout.shape[0]
    if size * layout.shape[0] > _MOST_WEIGHTS:
        raise ConfigError(f"view.size: times the {layout.shape[0]:,} inputs, it may be at most {_MOST_WEIGHTS:,}")
    return ObservationFormat((size,))


def draw_view(config: ViewConfig | None, layout: ObservationFormat, seed: int) -> View | None:
    if config is None:
        return None
    rng = np.random.default_rng(seed)
    if config.kind == "linear":
        (inputs,), (size,) = layout.shape, viewed_format(config, layout).shape
        # This spread keeps a view's entries at the typical size of the observation's.
        matrix = rng.normal(0, inputs**-0.5, (inputs, size)).astype(np.float32)
        offset = rng.normal(0, config.offset, size).astype(np.float32)
        return lambda observations: observations @ matrix + offset
    # An image's channels move together, so a stack of frames stays one.
    places = layout.shape[1:] if layout.is_image else layout.shape
    order = rng.permutation(math.prod(places))
    return lambda values: values.reshape(*values.shape[: -len(places)], -1)[..., order].reshape(values.shape)
