"""What to write in place of the settings of stable-baselines3 and its zoo that clrl spells otherwise."""

import re
from collections.abc import Collection, Iterator, Mapping

_BUDGET = "set sequence.steps_per_task, which counts the steps of one task"
_NO_SDE = "leave it out: clrl has no state-dependent exploration, and agent.log_std_init sets the first spread"
_NO_NOISE = "leave it out: clrl's agents explore by sampling their policy, or ε-greedily"
_ADAM = "set agent.optimizer, and agent.optimizer_kwargs for its arguments"
_WRAPPERS = "list wrappers under sequence.task_defaults.wrappers. Atari games are already preprocessed"
_ENCODER = "set agent.encoder to nature_cnn or another name from `clrl list encoders`, or to your own module:Class"
_REPLAY = "leave it out: clrl has one replay buffer, which stores each frame once and knows of time limits"
_ROLLOUTS = "leave it out: clrl has one kind of rollout, and an agent of your own can keep any other"
_LOGS = "leave it out: every run writes TensorBoard's events into its folder, at every log_every steps"

SB3_KEYS = {
    "policy": "leave it out: agent.encoder picks an MLP or a CNN by the observations, and packs a Dict by itself",
    "n_timesteps": _BUDGET,
    "total_timesteps": _BUDGET,
    "normalize": "set agent.normalize_observations: true and agent.normalize_rewards: true",
    "norm_obs": "set agent.normalize_observations",
    "norm_reward": "set agent.normalize_rewards",
    "policy_kwargs": "write its entries as keys of the agent, such as net_arch, activation_fn and log_std_init",
    "ortho_init": "set agent.init to orthogonal for True, or to torch for False",
    "optimizer_class": _ADAM,
    "features_extractor_class": _ENCODER,
    "features_extractor_kwargs": "set agent.net_arch: [N] for features_dim=N",
    "normalize_images": "leave it out: a task's observations key says how its images are read",
    "env": "list envs under sequence.tasks",
    "env_kwargs": "set sequence.task_defaults.kwargs",
    "env_wrapper": _WRAPPERS,
    "vec_env_wrapper": _WRAPPERS,
    "frame_stack": "leave it out for Atari games, which stack 4 frames. Give any other task the wrapper "
    "{name: FrameStackObservation, kwargs: {stack_size: N}}",
    "callback": "leave it out: write a method or a probe, or train stable-baselines3's own model through clrl.sb3",
    "clip_range_vf": "leave it out: clrl does not clip the value loss",
    "use_sde": _NO_SDE,
    "sde_sample_freq": _NO_SDE,
    "use_sde_at_warmup": _NO_SDE,
    "action_noise": _NO_NOISE,
    "noise_type": _NO_NOISE,
    "noise_std": _NO_NOISE,
    "optimize_memory_usage": _REPLAY,
    "replay_buffer_class": _REPLAY,
    "replay_buffer_kwargs": _REPLAY,
    "rollout_buffer_class": _ROLLOUTS,
    "rollout_buffer_kwargs": _ROLLOUTS,
    "target_update_interval": "leave it out: only DQN has it, and SAC's target moves by tau at every update",
    "n_critics": "leave it out: SAC has two",
    "tensorboard_log": _LOGS,
    "verbose": _LOGS,
    "stats_window_size": _LOGS,
    "seed": "set seed at the top of the config",
    "device": "set device at the top of the config",
}


def advice_on(agent: Mapping[str, object], known: Collection[str]) -> Iterator[str]:
    """A line for each entry that is stable-baselines3's and not clrl's. `known` are the agent's own keys."""
    for key, value in agent.items():
        advice = _on_value(key, value) if key in known else SB3_KEYS.get(key)
        if key == "policy_kwargs" and advice:
            inner = [f"For {name}, {SB3_KEYS[name]}" for name in SB3_KEYS if re.search(rf"\b{name}\b", str(value))]
            advice = ". ".join([advice, *inner])
        if advice:
            yield f"agent.{key}: that is stable-baselines3's spelling. In clrl, {advice}."


def _on_value(key: str, value: object) -> str | None:
    text = str(value)
    if key == "learning_rate" and text.startswith("lin_"):
        return f"set agent.learning_rate: {text[4:]} and agent.learning_rate_end_factor: 0"
    if key == "clip_range" and text.startswith("lin_"):
        return f"set agent.clip_range: {text[4:]}, since only the learning rate and ε follow a schedule"
    if key == "net_arch" and re.search(r"\b(pi|vf|qf)\b", text):
        return "give one list of widths, which actor and critic each get. agent.network takes any other layout"
    if key == "train_freq" and re.search("step|episode", text):
        return "give the number of steps of each env between rounds of updates. It cannot count episodes"
    if key == "gradient_steps" and value == -1:
        return "give the number of updates in a round. For one a transition, that is n_envs times train_freq"
    if key == "ent_coef" and text.startswith("auto_"):
        return "set agent.ent_coef: auto, which starts from 1"
    return None
