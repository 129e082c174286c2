import base64
import io
import json
import pickle
import zipfile

import gymnasium as gym
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import clrl.sb3
from clrl import ConfigError
from clrl.config.resolve import resolve_config
from clrl.runs.api import prepare
from tests.methods.cases import slow_but

CARTPOLE = {"env": "CartPole-v1", "kwargs": {}}
PENDULUM = {"env": "Pendulum-v1", "kwargs": {}}
FRAMES = {"env": "Sb3Noise-v0", "kwargs": {"shape": [2, 44, 44], "dtype": "uint8"}}
GRID = {"env": "Sb3Noise-v0", "kwargs": {"shape": [5, 5, 2], "dtype": "uint8", "peak": 1}}
TANH = {"activation_fn": "tanh"}


@pytest.fixture
def save(tmp_path, make_model):
    def saved(algorithm, task, **options):
        policy = "CnnPolicy" if task is FRAMES else "MlpPolicy"
        model = make_model(algorithm, gym.make(task["env"], **task["kwargs"]), policy, policy_kwargs=options)
        with torch.no_grad():
            for parameter in model.policy.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
        model.save(tmp_path / "model.zip")
        return model

    return saved


@pytest.fixture
def start(tmp_path):
    def started(tasks, algorithm="ppo", **agent):
        config = {"sequence": {"tasks": tasks}, "agent": {"algorithm": algorithm} | agent}
        return prepare(resolve_config(config | {"init_from": str(tmp_path / "model.zip")}))

    return started


@pytest.mark.parametrize(
    ("algorithm", "tasks", "options", "agent"),
    slow_but(
        [
            (PPO, [CARTPOLE], {}, TANH),
            (PPO, [CARTPOLE, "Acrobot-v1"], {}, TANH | {"task_identity": "input"}),
            (PPO, [PENDULUM], {"activation_fn": nn.ReLU, "net_arch": [8]}, {"net_arch": [8], "task_gains": True}),
            (DQN, [CARTPOLE, "Acrobot-v1"], {}, {}),
            (PPO, [FRAMES], {}, {}),
            (PPO, [FRAMES], {}, {"share_features_extractor": False}),
            (PPO, [FRAMES], {"share_features_extractor": False}, {"share_features_extractor": False}),
            (DQN, [FRAMES], {"net_arch": [8]}, {"net_arch": [512, 8]}),
        ],
        1,
        3,
        4,
    ),
)
def test_a_run_starts_as_the_zips_policy(save, start, algorithm, tasks, options, agent):
    model = save(algorithm, tasks[0], **options)
    experiment = start(tasks, algorithm.__name__.lower(), **agent)
    inputs = torch.stack([torch.from_numpy(model.env.reset()[0]) for _ in range(8)])
    states = nn.functional.pad(inputs, (0, 2)) if len(tasks) > 1 else inputs
    outputs = experiment.learner.infer(states, 0).outputs
    if algorithm is DQN:
        pairs = [(outputs["q"].raw, model.q_net(inputs))]
        experiment.agent.start_segment(experiment.sequence.segments[0])
        pairs += [(experiment.agent.target.infer(states, 0).outputs["q"].raw, model.q_net(inputs))]
    else:
        actions, values, log_probs = model.policy(inputs)
        pairs = [(outputs["policy"].log_prob(actions), log_probs), (outputs["value"].raw, values)]
    for given, wanted in pairs:
        torch.testing.assert_close(given, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "task", "options", "tasks", "agent", "message"),
    [
        (PPO, CARTPOLE, {}, ["Acrobot-v1"], TANH, r"policy_net.0.weight is \(64, 4\) in the zip and \(64, 6\)"),
        (PPO, CARTPOLE, {}, None, {"net_arch": [64, 32]}, r"policy_net.2.weight is \(64, 64\) .* and \(32, 64\)"),
        (PPO, CARTPOLE, {}, None, {"net_arch": [64]}, r"policy_net.2.weight is \(64, 64\) in the zip and absent"),
        (PPO, CARTPOLE, {}, None, {"net_arch": [64] * 3}, r"policy_net.4.weight is absent in the zip and \(64, 64\)"),
        (PPO, CARTPOLE, {}, None, {}, "activation is Tanh, and agent.activation_fn is relu"),
        (PPO, CARTPOLE, {"activation_fn": nn.LeakyReLU}, None, {}, "activation is LeakyReLU"),
        (PPO, CARTPOLE, {}, None, TANH | {"share_features_extractor": True}, "differs between the zip's actor"),
        (PPO, FRAMES, {"normalize_images": False}, None, {}, "divides pixels by 1"),
        (
            PPO,
            GRID,
            {},
            None,
            TANH | {"encoder": "mlp", "share_features_extractor": False},
            r"shape \[5, 5, 2\].*shape \[2, 5, 5\]",
        ),
        (DQN, CARTPOLE, {}, None, {}, "the agent is PPO, and the zip's policy is for DQN"),
        (SAC, PENDULUM, {}, None, {}, "the agent is PPO, and the zip's policy is for another algorithm"),
    ],
)
def test_a_mismatch_is_named(save, start, algorithm, task, options, tasks, agent, message):
    save(algorithm, task, **options)
    with pytest.raises(ConfigError, match=f"init_from: .*{message}"):
        start(tasks or [task], **agent)


def test_an_extractor_with_the_stock_shapes_but_its_own_code_is_refused(save, start):
    class Doubling(FlattenExtractor):
        def forward(self, observations):
            return 2 * observations

    save(PPO, CARTPOLE, features_extractor_class=Doubling)
    with pytest.raises(ConfigError, match="features extractor of its own"):
        start([CARTPOLE], **TANH)


@pytest.mark.parametrize(("algorithm", "agent"), [(PPO, TANH), (DQN, {"algorithm": "dqn"})])
def test_a_model_under_vec_normalize_needs_its_statistics(make_model, start, tmp_path, algorithm, agent):
    env, agent = VecNormalize(make_vec_env("CartPole-v1", 2, seed=0)), agent | {"net_arch": [8, 8]}
    model = make_model(algorithm, env).learn(32)
    model.save(tmp_path / "model.zip")
    with pytest.raises(ConfigError, match=r"under VecNormalize.*clrl\.sb3\.save"):
        start([CARTPOLE], **agent)
    clrl.sb3.save(model, tmp_path / "model.zip")
    with pytest.raises(ConfigError, match="normalize_observations: true"):
        start([CARTPOLE], **agent)
    learner, states = start([CARTPOLE], normalize_observations=True, **agent).learner, torch.randn(20, 4)
    shown = torch.from_numpy(env.normalize_obs(states.numpy()))
    wanted = model.q_net(shown) if algorithm is DQN else model.policy.predict_values(shown)
    torch.testing.assert_close(learner.infer(states, 0).outputs["q" if algorithm is DQN else "value"].raw, wanted)
    assert type(algorithm.load(tmp_path / "model.zip")) is algorithm


@pytest.mark.parametrize(("algorithm", "agent"), [(PPO, TANH), (DQN, {"algorithm": "dqn"})])
def test_a_model_that_read_raw_observations_must_go_on_reading_them(make_model, start, tmp_path, algorithm, agent):
    make_model(algorithm, "CartPole-v1").learn(32).save(tmp_path / "model.zip")
    assert start([CARTPOLE], net_arch=[8, 8], **agent).learner.network.normalizer is None
    with pytest.raises(ConfigError, match="normalize_observations: false"):
        start([CARTPOLE], net_arch=[8, 8], normalize_observations=True, **agent)


def test_a_model_that_acts_in_its_envs_units_is_not_rescaled(save, start):
    task = {"env": "Sb3Noise-v0", "kwargs": {"actions": -2, "bounds": [16, 28]}}
    save(PPO, task)
    with pytest.raises(ConfigError, match=r"without: \[action_scaling\]"):
        start([task], **TANH)
    assert start([task | {"without": ["action_scaling"]}], **TANH).sequence.tasks[0].actions.low.tolist() == [16, 16]


def replace_member(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, change(data) if member == name else data)


def test_nothing_in_a_zip_is_executed(save, start, tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "model.zip"

    class Toucher:
        def __reduce__(self):
            return marker.touch, ()

    def with_pickles(data):
        settings = json.loads(data)
        for value in settings.values():
            if isinstance(value, dict) and ":serialized:" in value:
                value[":serialized:"] = base64.b64encode(pickle.dumps(Toucher())).decode()
        return json.dumps(settings)

    save(PPO, CARTPOLE)
    replace_member(path, "data", with_pickles)
    start([CARTPOLE], **TANH)
    file = io.BytesIO()
    torch.save({"action_net.weight": Toucher()}, file)
    replace_member(path, "policy.pth", lambda _: file.getvalue())
    with pytest.raises(ConfigError, match="more than tensors"):
        start([CARTPOLE], **TANH)
    assert not marker.exists()


def test_a_damaged_or_foreign_zip_is_refused(save, start, tmp_path):
    path = tmp_path / "model.zip"
    save(PPO, CARTPOLE)
    replace_member(path, "policy.pth", lambda data: data[:100])
    with pytest.raises(ConfigError, match="is damaged"):
        start([CARTPOLE])
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ConfigError, match="is damaged"):
        start([CARTPOLE])
    zipfile.ZipFile(path, "w").close()
    with pytest.raises(ConfigError, match="not a stable-baselines3 model"):
        start([CARTPOLE])


@pytest.mark.slow
def test_a_model_of_the_standard_atari_setup_loads_once_the_refusals_advice_is_taken(tmp_path, start):
    env = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4"), 4)
    model = PPO("CnnPolicy", env, n_steps=64, device="cpu", policy_kwargs={"ortho_init": False})
    model.save(tmp_path / "model.zip")
    with pytest.raises(ConfigError, match=r"has 6 actions.*minimal actions.*full_action_space: false"):
        start([{"env": "pong"}], init="torch")
    network = start([{"env": "pong", "kwargs": {"full_action_space": False}}], init="torch").learner.network
    frames = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    wanted = model.policy.get_distribution(frames).distribution.probs
    torch.testing.assert_close(network(frames, 0).outputs["policy"].raw.softmax(1), wanted)
