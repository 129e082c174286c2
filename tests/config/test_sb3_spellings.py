"""Settings as stable-baselines3 and its zoo write them."""

import inspect

import pytest
import stable_baselines3

import clrl
from clrl.agents.registry import AGENTS
from clrl.agents.sb3_spellings import SB3_KEYS
from clrl.config.resolve import resolve_config

ZOO = {
    "policy": ("MlpPolicy", "agent.encoder"),
    "n_timesteps": (1e3, "sequence.steps_per_task"),
    "normalize": (True, "normalize_observations: true and agent.normalize_rewards: true"),
    "learning_rate": ("lin_2.5e-4", "learning_rate: 2.5e-4 and agent.learning_rate_end_factor: 0"),
    "clip_range": ("lin_0.2", "clip_range: 0.2"),
    "policy_kwargs": ("dict(net_arch=[64, 64], ortho_init=False)", "For ortho_init, set agent.init"),
    "net_arch": ({"pi": [64], "vf": [64]}, "one list of widths"),
}


def refusal(**agent):
    with pytest.raises(clrl.ConfigError) as error:
        resolve_config({"sequence": "classic-mix", "agent": agent})
    return str(error.value)


def test_one_refusal_gives_the_equivalent_of_every_entry_of_a_zoo_block():
    lines = refusal(algorithm="ppo", n_envs=4, **{key: value for key, (value, _) in ZOO.items()}).splitlines()
    for line, (key, (_, equivalent)) in zip(lines, ZOO.items(), strict=True):
        assert f"agent.{key}: " in line and equivalent in line


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC"])
def test_every_argument_of_a_model_is_a_setting_or_has_an_equivalent(name):
    arguments = {key for key in inspect.signature(getattr(stable_baselines3, name)).parameters if key[0] != "_"}
    assert not arguments - AGENTS.find(name.lower()).settings_type.model_fields.keys() - SB3_KEYS.keys()


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("train_freq", [1, "episode"], "number of steps"),
        ("gradient_steps", -1, "n_envs times"),
        ("ent_coef", "auto_0.1", "auto,"),
    ],
)
def test_values_that_only_stable_baselines3_takes(key, value, advice):
    assert advice in refusal(algorithm="sac", **{key: value})


def test_the_budget_is_recognised_at_the_top_too():
    with pytest.raises(clrl.ConfigError, match=r"sequence\.steps_per_task"):
        resolve_config({"preset": "quickstart", "total_timesteps": 5000})


def test_a_pasted_dqn_block_makes_as_many_updates_as_it_does_there(out):
    block = {"learning_starts": 30, "train_freq": 4, "gradient_steps": 2, "batch_size": 8}
    theirs = stable_baselines3.DQN("MlpPolicy", "CartPole-v1", **block).learn(128)
    sequence = {"tasks": ["CartPole-v1"], "steps_per_task": 128}
    config = {"sequence": sequence, "agent": {"algorithm": "dqn", **block}, "evaluation": {"episodes": 1, "every": 0}}
    assert clrl.train(config, out()).results["costs"][-1]["updates"] == theirs._n_updates == 50
