"""One task's policy from a clrl run, as a zip that stock stable-baselines3 loads."""

import io
import logging
import math
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor

from clrl.common.errors import ConfigError, RunError, unknown
from clrl.config.experiment import ExperimentConfig
from clrl.nets.normalizer import CLIP
from clrl.nets.sb3.layout import STOCK_ACTIVATIONS, Route, routes
from clrl.nets.standard import StandardNetwork
from clrl.runs.start.restoring import restore
from clrl.runs.storage.folder import RunFolder
from clrl.sb3.networks import ActorCriticNetwork, QNetwork
from clrl.tasks.sequence import Task

_log = logging.getLogger("clrl")
_BUFFER_BYTES = 2 * 10**9
# The settings that mean the same in both libraries, so that training can go on there.
_SHARED_SETTINGS = {
    "ppo": "learning_rate gamma batch_size n_steps n_epochs gae_lambda clip_range ent_coef vf_coef target_kl",
    "dqn": "learning_rate gamma batch_size n_steps buffer_size learning_starts train_freq gradient_steps tau "
    "target_update_interval exploration_fraction exploration_initial_eps exploration_final_eps",
}


class _Spaces(gym.Env):
    """All that a model asks of an env which it never plays."""

    def __init__(self, observations: gym.Space, actions: gym.Space) -> None:
        self.observation_space, self.action_space = observations, actions


def export_policy(path: str | Path, out: Path, task_name: str | None = None, unclipped: bool = False) -> str:
    """Write the policy of the run's newest checkpoint to `out`, and say what was written."""
    if out.exists() or out.is_symlink():
        raise ConfigError(f"{out} already exists. Choose another file.")
    folder = RunFolder(path)
    folder.check_readable()
    if "sb3" in folder.read_config():
        raise ConfigError(f"{folder.path} was trained by stable-baselines3, so it holds no weights. Use model.save.")
    experiment, state = restore(path)
    task = _chosen_task(experiment.sequence.tasks, task_name)
    network: Any = experiment.learner.deployed_model().network
    try:
        found = routes(network)
    except ConfigError as error:
        raise ConfigError(
            f"a stock zip cannot hold this policy:\n{error}\nclrl.load_run(...).policy plays any run's policy."
        ) from None
    number, (observations, actions) = experiment.schedule.task_number(task), _spaces(task, bool(found[0].extractor))
    if not unclipped and (difference := _clipping(experiment.config, network, number, observations, actions)):
        raise ConfigError(
            f"{difference}, so the zip would not always act as the run did. Pass --unclipped to accept that. "
            "clrl.load_run(...).policy plays the policy exactly."
        )
    model = _blank_model(experiment.config, found, observations, actions)
    weights: dict[str, Tensor] = {}
    for route in found:
        weights |= _folded(route, network, number, observations, gym.spaces.flatdim(actions))
    model.policy.load_state_dict(_with_copies(weights))
    _check_agreement(model, network, number)
    model.policy.load_state_dict(_with_copies(weights | _in_env_terms(weights, found, task, actions)))
    file = io.BytesIO()
    model.save(file)
    _write(out, file.getvalue())
    step, total = state["position"]["step"], experiment.sequence.total_steps
    if step < total:
        _log.warning("The run is unfinished: this is its policy at step %s of %s.", f"{step:,}", f"{total:,}")
    if task.config.wrappers or task.recipe.game:
        _log.info("The policy expects the env with the preprocessing and the wrappers of the task %r.", task.name)
    return f"Wrote the policy for {task.name} to {out}. Open it with stable_baselines3.{type(model).__name__}.load."


def _chosen_task(tasks: list[Task], name: str | None) -> Task:
    by_name = {task.name: task for task in tasks}
    if name is None and len(tasks) > 1:
        raise ConfigError(f"--task: the run has {len(tasks)} tasks, so name one of: {', '.join(by_name):.1000}")
    if name is not None and name not in by_name:
        raise ConfigError(f"--task: {unknown('task', name, by_name)}")
    return tasks[0] if name is None else by_name[name]


def _is_transposed(space: Any) -> bool:
    """Whether stable-baselines3 moves the channels to the front."""
    return is_image_space(space) and np.argmin(space.shape) != 0


def _spaces(task: Task, is_convolutional: bool) -> tuple[Box | Discrete, Box | Discrete]:
    """The task's own spaces rather than the padded ones, so that the zip loads beside the task's plain env."""
    with closing(task.recipe.build()) as env:
        observations: Any = env.observation_space
        actions: Any = env.action_space
    if task.observations.mask:
        raise ConfigError("a stock policy would ignore the action masks. clrl.load_run(...).policy obeys them.")
    if not (task.trial.reader.is_plain and isinstance(actions, Box | Discrete)):
        raise ConfigError(
            f"{task.name!r} cannot be exported: that needs Box or Discrete observations and actions, without a view "
            "or an observations setting. clrl.load_run(...).policy plays any task."
        )
    own = task.trial.reader.format
    if _is_transposed(observations):
        observations = own.space()
    elif is_convolutional and (task.trial.reader.parts[0].channels_last or len(observations.shape) != 3):
        raise ConfigError(
            f"the policy's convolutions read {own.shape}, and stable-baselines3 will not rearrange this env's "
            f"{observations.shape}. Give the task a wrapper that puts the channels first, and train again."
        )
    for kind, space in (("observations", observations), ("actions", actions)):
        if isinstance(space, Discrete) and space.start != 0:
            raise ConfigError(f"stable-baselines3 counts from 0, and the {kind} of {task.name!r} are {space}")
    if isinstance(actions, Discrete) and actions.n != gym.spaces.flatdim(task.actions):
        raise ConfigError(
            f"{task.name!r} shares a head of {task.actions} with other tasks, and its surplus actions mean action 0, "
            "which no narrower head can express. Train with agent.task_identity: head, or use the run's policy."
        )
    if isinstance(actions, Box) and not actions.is_bounded():
        raise ConfigError(f"stable-baselines3 needs bounded actions, and those of {task.name!r} are {actions}")
    return observations, actions


def _clipping(config: ExperimentConfig, network: StandardNetwork, task: int, observations: Any, actions: Any) -> str:
    """How the zip would clip otherwise than the run did, if it would."""
    if isinstance(actions, Box) and not getattr(config.agent, "clip_actions", True):
        return "this agent played its actions unclipped, and stable-baselines3 clips them to the env's bounds"
    if network.normalizer is not None and isinstance(observations, Box):
        bounds = np.stack((observations.low.ravel(), observations.high.ravel()))
        mean, factor = (part[: bounds.shape[1]].numpy(force=True) for part in network.normalizer.affine(task))
        if (np.abs(bounds - mean) > CLIP / factor).any():
            return f"the normaliser clips at {CLIP:g} standard deviations, which plain layers cannot"
    return ""


def _blank_model(config: ExperimentConfig, found: list[Route], observations: Any, actions: Any) -> Any:
    agent: Any = config.agent
    route = found[0]
    options: dict[str, Any] = {
        "net_arch": [len(layer.weight) for layer in route.dense.values()],
        "activation_fn": STOCK_ACTIVATIONS[agent.activation_fn],
    }
    if len(observations.shape) == 3:
        options["normalize_images"] = is_image_space(observations)
    if route.extractor:
        options["features_extractor_kwargs"] = {"features_dim": len(list(route.extractor.values())[-1].weight)}
    # Any other agent with these heads hands over its policy, to go on under stable-baselines3's own defaults.
    settings = {name: getattr(agent, name) for name in _SHARED_SETTINGS.get(agent.algorithm, "gamma").split()}
    settings |= {"max_grad_norm": agent.max_grad_norm or math.inf, "device": "cpu"}
    policy = "CnnPolicy" if route.extractor else "MlpPolicy"
    env = DummyVecEnv([partial(_Spaces, observations, actions)] * agent.n_envs)
    model: Any
    if route.output == "policy":
        options["share_features_extractor"] = not route.extractor or route.tower is found[1].tower
        normalize = getattr(agent, "normalize_advantage", None) != "none" and agent.batch_size > 1
        model = PPO(policy, env, normalize_advantage=normalize, policy_kwargs=options, **settings)
    else:
        # stable-baselines3 allocates the whole buffer on loading, with every observation stored twice.
        most = _BUFFER_BYTES // (2 * observations.dtype.itemsize * math.prod(observations.shape))
        if settings.setdefault("buffer_size", min(most, 10**6)) > most:
            _log.warning("buffer_size is lowered to %s, so that the zip loads in ordinary memory.", f"{most:,}")
            settings["buffer_size"] = most
        model = DQN(policy, env, policy_kwargs=options, **settings)
        # So that `predict` explores as clrl's evaluation does.
        model.exploration_rate = 0.0 if config.evaluation.greedy else config.evaluation.epsilon
    return model


@torch.no_grad()
def _folded(route: Route, network: StandardNetwork, task: int, space: gym.Space, actions: int) -> dict[str, Tensor]:
    """A route's layers as plain weights and biases for one task, worked out in double precision."""
    weights = {}
    for name, layer in route.hidden.items():
        weight, bias = layer.weight.double(), layer.bias.double()
        if layer.task_biases:
            bias = bias + layer.task_scale * layer.task_biases[task]
        if layer is route.tower.layers[0]:
            weight, bias = _on_raw_inputs(weight, bias, network, task, space)
        if layer.task_gains:
            gain = layer.task_gains[task]
            weight, bias = weight * gain.view(-1, *[1] * (weight.dim() - 1)), bias * gain
        weights[f"{name}.weight"], weights[f"{name}.bias"] = weight, bias
    head = route.tower.heads_for(task)[route.output]
    weights[f"{route.head}.weight"], weights[f"{route.head}.bias"] = head.weight[:actions], head.bias[:actions]
    if head.log_std is not None:
        weights["log_std"] = head.log_std[:actions]
    return weights


def _on_raw_inputs(
    weight: Tensor, bias: Tensor, network: StandardNetwork, task: int, space: gym.Space
) -> tuple[Tensor, Tensor]:
    """The first layer, reading observations from `space` with no normaliser and no padding."""
    layout, inputs = network.blueprint.observations, gym.spaces.flatdim(space)
    if layout.is_image:
        kept = inputs // math.prod(layout.shape[1:]) if weight.dim() == 4 else inputs
        # stable-baselines3 divides by 255 itself, but only what it takes for an image.
        return weight[:, :kept] * ((255 if is_image_space(space) else 1) / layout.peak), bias
    if network.normalizer is not None:
        mean, factor = (part.double() for part in network.normalizer.affine(task))
        shift = -mean * factor
        # Padding is constant, so for it even the clipping folds.
        shift[inputs:].clamp_(-CLIP, CLIP)
        if isinstance(space, Discrete):
            # So it does for a one-hot entry, which has only two values.
            shift = shift.clamp(-CLIP, CLIP)
            factor = ((1 - mean) * factor).clamp(-CLIP, CLIP) - shift
        weight, bias = weight * factor, bias + weight @ shift
    return weight[:, :inputs], bias


@torch.no_grad()
def _in_env_terms(weights: dict[str, Tensor], found: list[Route], task: Task, actions: Any) -> dict[str, Tensor]:
    """The layers that must change, to read pixels in the env's order and to act in the env's units."""
    changed, part = {}, task.trial.reader.parts[0]
    if part.channels_last and not _is_transposed(part.space):
        for name in (f"{next(iter(route.hidden))}.weight" for route in found):
            changed[name] = weights[name].unflatten(1, part.shape).movedim(1, -1).flatten(1)
    if task.trial.rescales_actions:
        low, high = (weights["log_std"].new_tensor(bound.ravel()) for bound in (actions.low, actions.high))
        half = (high - low) / 2
        changed["action_net.weight"] = half[:, None] * weights["action_net.weight"]
        changed["action_net.bias"] = half * weights["action_net.bias"] + low + half
        changed["log_std"] = weights["log_std"] + half.clamp(min=1e-12).log()
    return changed


def _with_copies(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """PPO lists the actor's extractor under a second name, and DQN has a target network."""
    copies = {"pi_features_extractor": "features_extractor", "q_net": "q_net_target"}
    parts = [(*name.partition("."), values) for name, values in weights.items()]
    return weights | {f"{copies[first]}.{rest}": values for first, _, rest, values in parts if first in copies}


@torch.no_grad()
def _check_agreement(model: Any, network: StandardNetwork, task: int) -> None:
    """A method may change what a standard network computes, and such a policy must not leave looking right."""
    blueprint, space = network.blueprint, model.observation_space
    layout, inputs = blueprint.observations, gym.spaces.flatdim(space)
    states = torch.rand(8, math.prod(layout.shape), generator=torch.Generator().manual_seed(0))
    if layout.dtype == "uint8":
        states = (states * layout.peak).round().to(torch.uint8)
    elif isinstance(space, Discrete):
        states = torch.zeros_like(states).scatter_(1, states[:, :inputs].argmax(1, keepdim=True), 1)
    elif network.normalizer is not None:
        mean, factor = (part.cpu() for part in network.normalizer.affine(task))
        states = mean + states / factor
    states[:, inputs:] = 0
    name, device = blueprint.outputs[0], next(network.parameters()).device
    wanted = network(states.view(-1, *layout.shape).to(device), task).outputs[name]
    kind, policy = (QNetwork, model.q_net) if name == "q" else (ActorCriticNetwork, model.policy)
    given = kind(policy, blueprint, None).read(states[:, :inputs].reshape(8, *(space.shape or (inputs,))))
    actions = gym.spaces.flatdim(model.action_space)
    ours, theirs = wanted.raw[:, :actions].cpu(), given.outputs[name].raw[:, :actions]
    if not (gap := float((ours - theirs).abs().max())) <= 0.01 * float(ours.abs().max()) + 1e-6:
        raise ConfigError(f"stable-baselines3's layers do not reproduce this policy: their outputs are {gap:.2g} off")


def _write(out: Path, data: bytes) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        file = out.open("xb")
    except OSError as error:
        raise ConfigError(f"cannot write {out}: {error.strerror}") from None
    try:
        with file:
            file.write(data)
    except OSError as error:
        out.unlink()
        raise RunError(f"cannot write {out}: {error.strerror}") from error
