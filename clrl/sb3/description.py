"""A model's settings as plain data, for the run's config.yaml."""

import inspect
import math
import numbers
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise

from clrl.common.state import State

# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = {"self", "policy", "env", "seed", "verbose", "device", "tensorboard_log", "stats_window_size"}
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_NORMALIZER = ("training", "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


def describe_model(model: Any, algorithm: type) -> State:
    """Every argument of the stock algorithm, with the value that the model holds."""
    names = [name for name in inspect.signature(algorithm).parameters if name not in _INCIDENTAL]
    settings = {
        name: _schedule(getattr(model, name)) if name in _SCHEDULES else _plain(getattr(model, name))
        for name in names
        if not name.startswith("_")
    }
    normalizer = model.get_vec_normalize_env()
    return {
        "algorithm": type(model).__name__,
        "policy": type(model.policy).__name__,
        "pretrained": model._n_updates > 0,
        **settings,
        "vec_normalize": normalizer and {name: _plain(getattr(normalizer, name)) for name in _NORMALIZER},
    }


def _schedule(schedule: Any) -> Any:
    """A function is known by its values, from the start of its span to the end."""
    if not callable(schedule):
        return _plain(schedule)
    values = [float(f"{schedule(remaining / 10):.9g}") for remaining in range(10, -1, -1)]
    return values[0] if len(set(values)) == 1 else values


def _plain(value: Any) -> Any:
    """Never a `repr`, whose memory address would make equal runs look different."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Enum | np.ndarray | np.generic):
        return _plain(value.value if isinstance(value, Enum) else value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, VectorizedActionNoise):
        return _plain(value.base_noise)
    if hasattr(value, "_sigma"):
        return {"class": type(value).__name__, "mean": _plain(value._mu), "sigma": _plain(value._sigma)}
    return getattr(value, "__name__", type(value).__name__)
