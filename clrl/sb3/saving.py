"""Saving a model together with the statistics that it reads its observations through."""

from pathlib import Path
from typing import Any

from clrl.nets.sb3.zips import STATISTICS


def save(model: Any, path: str | Path) -> None:
    """As `model.save`, with any VecNormalize's observation statistics as plain numbers, for `init_from`."""
    if model.get_env() is None:
        raise ValueError("the model has no env. Load it with the one that it was trained on, VecNormalize included.")
    wrapper, statistics = model.get_vec_normalize_env(), None
    if wrapper is not None and wrapper.norm_obs:
        moments = wrapper.obs_rms
        statistics = {"mean": moments.mean.ravel().tolist(), "var": moments.var.ravel().tolist()}
        statistics |= {"count": float(moments.count), "clip_obs": wrapper.clip_obs, "epsilon": wrapper.epsilon}
    setattr(model, STATISTICS, statistics)
    try:
        model.save(path)
    finally:
        delattr(model, STATISTICS)
