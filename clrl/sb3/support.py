"""What can run under the callback, and the reason for each thing that cannot."""

from collections.abc import Mapping
from typing import Any

from stable_baselines3 import DQN, PPO, SAC, dqn, ppo, sac
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecCheckNan, VecEnvWrapper, VecMonitor, VecNormalize
from torch import optim

from clrl.common.errors import ConfigError, located
from clrl.common.settings import Settings
from clrl.evaluation.settings import EvaluationSettings
from clrl.methods.registry import find_method
from clrl.runs import compatibility
from clrl.sb3.networks import PolicyNetwork
from clrl.sb3.vec_env import SequenceVecEnv
from clrl.tasks.config import SequenceConfig

_POLICIES: dict[type, tuple[type, ...]] = {
    PPO: (ppo.MlpPolicy, ppo.CnnPolicy),
    DQN: (dqn.MlpPolicy, dqn.CnnPolicy),
    SAC: (sac.MlpPolicy, sac.CnnPolicy),
}
_OPTIMIZERS = (optim.Adam, optim.AdamW, optim.SGD, optim.RMSprop, RMSpropTFLike)
_PROVIDED = {"boundaries", "units", "fresh_network", "resets", "tasks_in_turn", "whole_visits", "earlier_tasks"}
_IN_TRAIN = "which stable-baselines3 keeps inside train()"
_REASONS = {
    "own_model": "deploys another network than the one that is trained, and a stable-baselines3 model has only its own",
    "own_network": "builds its own network, and a stable-baselines3 model brings one",
    "agent_loss": f"needs the size of the agent's loss, {_IN_TRAIN}",
    "replay_loss": f"needs the agent's loss on stored transitions, {_IN_TRAIN}",
    "layer_norm": "needs LayerNorm in every hidden layer, and a stable-baselines3 policy has none",
    "identity": "needs a head for each task, and a stable-baselines3 policy has one",
    "labels": "needs the labels of a data set, and a stable-baselines3 model learns from rewards",
    **dict.fromkeys(("standard_network", "plain_layers"), "with these settings it needs clrl's standard network"),
}


def stock_algorithm(model: Any) -> type:
    """PPO, DQN or SAC, whichever the model is."""
    policy = type(model.policy)
    for algorithm, policies in _POLICIES.items():
        if isinstance(model, algorithm):
            if policy not in policies:
                raise ConfigError(
                    f"clrl cannot tell what the policy {policy.__name__} computes. "
                    "Use MlpPolicy or CnnPolicy; a features_extractor_class of your own is fine."
                )
            return algorithm
    raise ConfigError(f"the callback works with PPO, DQN and SAC, not with {type(model).__name__}")


def sequence_env(model: Any) -> SequenceVecEnv:
    """Evaluation plays envs of its own, so it must be able to repeat whatever a wrapper does."""
    env = model.get_env()
    if not isinstance(env.unwrapped, SequenceVecEnv):
        raise ConfigError(f"the model's env must be a clrl.sb3.SequenceVecEnv, not a {type(env.unwrapped).__name__}")
    while isinstance(env, VecEnvWrapper):
        if type(env) not in (VecMonitor, VecCheckNan) and env is not model.get_vec_normalize_env():
            raise ConfigError(
                f"evaluation cannot repeat what {type(env).__name__} does. Only VecNormalize, VecMonitor and "
                "VecCheckNan may wrap the env; put any other wrapper in the sequence's tasks."
            )
        env = env.venv
    return env


def observation_normalizer(model: Any, env: SequenceVecEnv) -> VecNormalize | None:
    normalizer = model.get_vec_normalize_env()
    if normalizer is None or not normalizer.norm_obs:
        return None
    if env.sequence.observations.is_image:
        raise ConfigError("VecNormalize: only vectors are normalised, not images. Pass norm_obs=False.")
    if env.settings.task_identity == "input":
        raise ConfigError(
            "VecNormalize would subtract the task's identity from the observations, since it is constant within a "
            "task. Pass norm_obs=False, or task_identity='none'."
        )
    return normalizer


def check_training(model: Any, env: SequenceVecEnv, evaluation: EvaluationSettings, steps: int) -> None:
    if env.steps:
        raise ConfigError(
            f"the env is {env.steps:,} steps into its sequence, and a run starts at the beginning. "
            "Leave reset_num_timesteps on, or give the model a new env."
        )
    if model.seed is not None and model.seed != env.run_seed:
        raise ConfigError(f"the model has seed {model.seed}, and its env another. Call env.seed({model.seed}) first.")
    if steps != env.total_steps:
        raise ConfigError(
            f"learn was given {steps:,} steps, and the sequence has {env.total_steps:,}. "
            "Call learn(env.total_steps, ...), and set the budget through the sequence's steps_per_task."
        )
    for task in (task for task in env.sequence.tasks if task.trial.single_copy):
        raise ConfigError(
            f"in {task.name!r}, {task.trial.single_copy}, and the callback evaluates while the model's env is open. "
            "Use clrl.train, which takes turns."
        )
    if model.use_sde and not evaluation.greedy:
        raise ConfigError("use_sde: evaluation cannot draw gSDE's noise. Pass evaluation={'greedy': True}.")
    if not isinstance(model, PPO):
        frequency, unit = model.train_freq
        if unit == TrainFrequencyUnit.EPISODE and frequency > 1:
            raise ConfigError("train_freq: several episodes could reach across a boundary. Use steps, or 1 episode.")


def check_methods(model: Any, chosen: Mapping[str, Settings], sequence: SequenceConfig, network: PolicyNetwork) -> None:
    """Decided by what each method declares and overrides, so that it holds for a user's methods too."""
    for name, settings in chosen.items():
        method = find_method(name)
        with located(f"methods.{name}"):
            _check_attachable(model, network)
            _check_needs(compatibility.needs_of(method, settings), network)
            if compatibility.overrides(method, "revise"):
                raise ConfigError(f"changes the agent's own batch, {_IN_TRAIN}")
    compatibility.check_methods(chosen, sequence)


def _check_needs(needs: frozenset[str], network: PolicyNetwork) -> None:
    for need in (*_REASONS, *sorted(needs - _PROVIDED)):
        if need in needs:
            raise ConfigError(_REASONS.get(need, f"needs {need!r}, which only clrl's own agents provide"))
    if "units" in needs and (unseen := network.unseen_layers()):
        raise ConfigError(
            f"needs every hidden layer, and clrl cannot list the units of {', '.join(unseen)}. "
            "Use the stock features extractors, with ReLU or Tanh."
        )
    if "units" in needs and not network.units():
        raise ConfigError("needs hidden units, and this policy has no hidden layer")


def _check_attachable(model: Any, network: PolicyNetwork) -> None:
    """Whether any method at all can take part in this model's updates."""
    if isinstance(model, SAC):
        raise ConfigError(
            "methods attach to one loss and one optimizer, and SAC steps its actor and its critics separately. "
            "Run it without methods, or use clrl's own SAC (algorithm: sac)."
        )
    if model.use_sde:
        raise ConfigError("methods need a policy's Fisher and divergence, which clrl does not know for use_sde=True")
    if not all(parameter.requires_grad for parameter in network.parameters()):
        raise ConfigError("methods may move any weight, and this policy has frozen ones (requires_grad=False)")
    if any(getattr(module, "track_running_stats", False) for module in network.modules()):
        raise ConfigError("a method's own batches would shift the running statistics of this policy's BatchNorm")
    optimizer = model.policy.optimizer
    if type(optimizer) not in _OPTIMIZERS:
        raise ConfigError(
            f"clrl cannot reset a weight's history in {type(optimizer).__name__}. Use Adam, AdamW, RMSprop or SGD."
        )
