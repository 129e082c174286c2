"""Taking a network's weights from a stable-baselines3 zip, without running anything that is stored in it."""

import base64
import io
import json
import math
import pickle
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.envs.spaces.formats import needs_scaling
from clrl.nets.normalizer import CLIP
from clrl.nets.sb3.layout import Route, routes
from clrl.nets.standard import StandardNetwork

STATISTICS = "vec_normalize_statistics"
"""The entry that `clrl.sb3.save` adds to a zip's settings."""
_ALL_ATARI_ACTIONS = 18
_STOCK_POLICIES = ("stable_baselines3.common.policies", "stable_baselines3.dqn.policies")
_STOCK_EXTRACTORS = ("torch_layers.NatureCNN'>", "torch_layers.FlattenExtractor'>")


def read_zip(path: Path) -> tuple[dict[str, Tensor], State]:
    """The policy's tensors, and the model's settings as text. The pickles among those are never opened."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in ("policy.pth", "data"):
                if name not in archive.namelist():
                    raise ConfigError(f"{path} holds no {name}, so it is not a stable-baselines3 model")
            settings = json.loads(archive.read("data"))
            weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
    except ConfigError:
        raise
    except pickle.UnpicklingError:
        raise ConfigError(f"{path}: policy.pth is damaged or holds more than tensors, so it is not read") from None
    except Exception as error:
        # Neither zipfile nor torch keeps to one type of error for a damaged file.
        raise ConfigError(f"{path} is damaged: {type(error).__name__}: {error}") from None
    if not isinstance(weights, dict) or not all(type(k) is str and isinstance(v, Tensor) for k, v in weights.items()):
        raise ConfigError(f"{path}: policy.pth does not hold tensors by name")
    if not isinstance(settings, dict) or not isinstance(settings.get("policy_kwargs", {}), dict):
        raise ConfigError(f"{path}: its data does not hold a model's settings")
    return weights, settings


def import_zip(path: Path, network: Any, task: int = 0, own_shape: tuple[int, ...] | None = None) -> dict[str, Tensor]:
    """A state dict under which `network` acts on `task` as the zip's policy does.

    So does every other task with the same actions. `own_shape` is that of the task's observations before padding.
    """
    stored, settings = read_zip(path)
    found = routes(network)
    _check_kind(stored, settings, found[0])
    stored = _without_copies(stored)
    taken: dict[Tensor, Tensor] = {}
    for route in found:
        for name, parameters in _destinations(route, network, task).items():
            values = _fitted(name, stored.pop(name, None), parameters[0], route, own_shape)
            for parameter in parameters:
                if not torch.equal(taken.setdefault(parameter, values), values):
                    raise ConfigError(
                        f"the layer {name} differs between the zip's actor and critic, which share it in this "
                        "network. Set agent.share_features_extractor to false."
                    )
        for layer in route.hidden.values():
            taken |= {bias: torch.zeros_like(bias) for bias in layer.task_biases}
    for name, values in stored.items():
        raise _mismatch(name, tuple(values.shape), "absent")
    _check_settings(settings, network, found[0], task)
    weights = {name: taken[each] for name, each in network.named_parameters() if each in taken}
    return network.state_dict() | weights | _statistics(settings, network, found[0])


def _check_kind(stored: dict[str, Tensor], settings: State, route: Route) -> None:
    kinds = {"action_net.weight": "PPO", "q_net.q_net.0.weight": "DQN"}
    kind = next((kind for name, kind in kinds.items() if name in stored), None)
    wanted = "DQN" if route.output == "q" else "PPO"
    if kind != wanted:
        raise ConfigError(f"the agent is {wanted}, and the zip's policy is for {kind or 'another algorithm'}")
    policy, extractor = settings.get("policy_class"), settings.get("policy_kwargs", {}).get("features_extractor_class")
    is_stock = isinstance(policy, dict) and policy.get("__module__") in _STOCK_POLICIES
    if not is_stock or not (extractor is None or str(extractor).endswith(_STOCK_EXTRACTORS)):
        raise ConfigError(
            "the zip has a policy class or a features extractor of its own, whose weights alone do not say what it "
            "computes"
        )


def _without_copies(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """PPO stores the actor's extractor twice. Before version 1.7, it stored one for actor and critic alike."""
    own = {name: values for name, values in stored.items() if not name.startswith(("q_net_target.", "features_"))}
    shared = {name: values for name, values in stored.items() if name.startswith("features_")}
    return {f"{side}_{name}": values for side in ("pi", "vf") for name, values in shared.items()} | own


def _destinations(route: Route, network: StandardNetwork, task: int) -> dict[str, list[Tensor]]:
    """The parameters that each of the zip's tensors goes to."""
    actions = network.blueprint.actions
    heads = [route.tower.heads_for(other)[route.output] for other, own in enumerate(actions) if own == actions[task]]
    layers: dict[str, list[Any]] = {name: [layer] for name, layer in route.hidden.items()} | {route.head: heads}
    destinations = {
        f"{name}.{part}": [getattr(layer, part) for layer in alike]
        for name, alike in layers.items()
        for part in ("weight", "bias")
    }
    if log_stds := [head.log_std for head in heads if head.log_std is not None]:
        destinations["log_std"] = list(log_stds)
    return destinations


def _fitted(name: str, values: Tensor | None, like: Tensor, route: Route, own_shape: tuple[int, ...] | None) -> Tensor:
    if values is None:
        raise _mismatch(name, "absent", tuple(like.shape))
    if not values.isfinite().all():
        raise ConfigError(f"the layer {name} holds values that are NaN or infinite")
    if values.shape == like.shape:
        return values
    if own_shape is not None and like is route.tower.layers[0].weight:
        inputs = own_shape[0] if like.dim() == 4 else math.prod(own_shape)
        if values.shape == like[:, :inputs].shape:
            # This task's padding is always zero, so the weights that read it keep their fresh values.
            return torch.cat((values, like.detach()[:, inputs:].cpu()), 1)
    if name.startswith(route.head) and len(like) == _ALL_ATARI_ACTIONS > len(values):
        raise ConfigError(
            f"the zip's policy has {len(values)} actions, and this task {len(like)}. stable-baselines3 plays an Atari "
            "game with its minimal actions: give the task kwargs: {full_action_space: false}."
        )
    raise _mismatch(name, tuple(values.shape), tuple(like.shape))


def _mismatch(name: str, there: object, here: object) -> ConfigError:
    return ConfigError(f"the layer {name} is {there} in the zip and {here} in this network")


def _check_settings(settings: State, network: StandardNetwork, route: Route, task: int) -> None:
    """Equal shapes are not enough: the same weights must also be fed and activated alike."""
    options, own = settings.get("policy_kwargs", {}), network.blueprint.settings
    activation = str(options.get("activation_fn", "ReLU" if route.output == "q" else "Tanh"))
    activation = activation.removesuffix("'>").rpartition(".")[2]
    if route.dense and activation.lower() != own.activation_fn.replace("_", ""):
        raise ConfigError(f"the zip's activation is {activation}, and agent.activation_fn is {own.activation_fn}")
    layout = network.blueprint.observations
    if layout.is_image:
        # A dense layer takes a channels-last image without complaint, and then reads the wrong pixels.
        space = settings.get("observation_space")
        shape, dtype = (space.get("_shape"), space.get("dtype")) if isinstance(space, dict) else (None, None)
        if not isinstance(shape, list) or (tuple(shape[-2:]), dtype) != (layout.shape[1:], layout.dtype):
            raise ConfigError(
                f"the zip's policy reads {dtype} images of shape {shape}, and this network {layout.dtype} images of "
                f"shape {list(layout.shape)}, with the channels first"
            )
        divisor = 255 if options.get("normalize_images", True) and layout.peak == 255 else 1
        if divisor != layout.peak:
            raise ConfigError(f"the zip's policy divides pixels by {divisor}, and this network by {layout.peak:g}")
    if isinstance(actions := network.blueprint.actions[task], Box):
        theirs = _bounds(settings.get("action_space"))
        if theirs and needs_scaling(Box(*theirs)) and not np.allclose(theirs, (actions.low, actions.high)):
            raise ConfigError(
                "the zip's policy acts in the env's own units, and this agent between -1 and 1. "
                "Give the task without: [action_scaling]."
            )


def _statistics(settings: State, network: StandardNetwork, route: Route) -> dict[str, Tensor]:
    """The normaliser's state under which every task starts from the zip's VecNormalize."""
    saved, normalizer = settings.get(STATISTICS), network.normalizer
    if STATISTICS not in settings and _shows_vec_normalize(settings, route):
        raise ConfigError(
            "the model was trained under VecNormalize, whose statistics its zip lacks. "
            "Save it again with clrl.sb3.save(model, path), while it has that env."
        )
    if bool(saved) != (normalizer is not None):
        raise ConfigError(
            f"the zip's policy reads {'normalised' if saved else 'raw'} observations, "
            f"so set agent.normalize_observations: {str(bool(saved)).lower()}"
        )
    if not saved or normalizer is None:
        return {}
    state = {name: values.cpu().clone() for name, values in normalizer.state_dict().items()}
    try:
        if (saved["clip_obs"], saved["epsilon"]) != (CLIP, 1e-8) or network.blueprint.observations.is_image:
            raise ConfigError("clrl's normaliser matches VecNormalize only on vectors, with its clip_obs and epsilon")
        state["count"].fill_(saved["count"])
        for ours, theirs in (("mean", "mean"), ("variance", "var")):
            state[ours][:, : len(saved[theirs])] = torch.tensor(saved[theirs], dtype=torch.float64)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ConfigError(f"the zip's statistics are damaged: {error}") from None
    return {f"normalizer.{name}": values for name, values in state.items()}


def _shows_vec_normalize(settings: State, route: Route) -> bool:
    """PPO holds an observation from before the wrapper only if there is one.

    DQN always does. There the wrapper shows only if the other, last observation cannot be the env's own.
    """
    if route.output == "policy":
        return settings.get("_last_original_obs") is not None
    space = settings.get("observation_space")
    raw, shown = (_pickled_bytes(settings.get(key)) for key in ("_last_original_obs", "_last_obs"))
    if len(raw) != len(shown):
        return True
    bounds = _bounds(space)
    if not (raw and bounds and isinstance(space, dict) and space.get("dtype") == "float32"):
        return False
    low, high = bounds
    rows = (np.frombuffer(each, np.float32, len(each) // (4 * len(low)) * len(low)) for each in (raw, shown))
    raw_fits, shown_fits = (np.allclose(x := each.reshape(-1, len(low)), x.clip(low, high)) for each in rows)
    return raw_fits and not shown_fits


def _pickled_bytes(entry: Any) -> bytes:
    """A pickled array's data. The pickle is only scanned, never run."""
    try:
        arguments = [each for _, each, _ in pickletools.genops(base64.b64decode(entry[":serialized:"]))]
    except (KeyError, TypeError, ValueError):
        return b""
    return bytes(max((each for each in arguments if isinstance(each, bytes | bytearray)), key=len, default=b""))


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """A Box's, from the text beside its pickle. That of a large Box is abridged."""
    try:
        low, high = (np.array(re.findall(r"[^\s\[\]]+", space[key]), np.float32) for key in ("low", "high"))
    except (KeyError, TypeError, ValueError):
        return None
    return (low, high) if len(low) == len(high) > 0 else None
