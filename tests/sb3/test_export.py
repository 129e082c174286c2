import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO

import clrl
from clrl import ConfigError
from clrl.cli.main import main
from clrl.nets.layers import Hidden
from clrl.runs.start.restoring import restore
from clrl.sb3.export import export_policy
from tests.methods.cases import slow_but


def noise(name, **kwargs):
    return {"env": "Sb3Noise-v0", "name": name, "kwargs": kwargs, "low": 0}


VECTORS = [noise("other", shape=[5], actions=3), noise("it", shape=[3])]
BOXES = [noise("other", shape=[5], actions=-3), noise("it", shape=[2, 2], actions=-2)]
FRAMES = [noise("other", shape=[4, 44, 44], dtype="uint8", actions=3), noise("it", shape=[44, 44, 3], dtype="uint8")]
GRIDS = [noise("it", shape=[2, 36, 36], dtype="uint8", peak=1)]


@pytest.fixture
def train(tmp_path):
    def run(tasks, algorithm="ppo", methods=None, **agent):
        own = {"n_steps": 8} if algorithm == "ppo" else {"learning_starts": 8}
        config = {
            "sequence": {"tasks": tasks, "steps_per_task": 32},
            "agent": {"algorithm": algorithm, "n_envs": 2, "batch_size": 8, "net_arch": [16, 8]} | own | agent,
            "evaluation": {"episodes": 1, "every": 0, "probe_states": 0},
            "methods": methods,
            "threads": 1,
        }
        return clrl.train(config, tmp_path / "run").path

    return run


@pytest.mark.parametrize(
    ("tasks", "agent"),
    slow_but(
        [
            (VECTORS, {"normalize_observations": True, "task_gains": True, "activation_fn": "tanh"}),
            (VECTORS, {"task_identity": "input", "identity_scale": 3, "share_features_extractor": True}),
            ([VECTORS[0], noise("it", actions=3)], {"task_identity": "none", "normalize_observations": True}),
            ([noise("it", shape=[5, 4, 3], dtype="uint8", peak=1)], {"encoder": "mlp"}),
            ([noise("it", shape=[4, 4, 4], dtype="uint8")], {"algorithm": "dqn", "encoder": "mlp"}),
            (VECTORS, {"algorithm": "dqn", "task_identity": "input", "normalize_observations": True}),
            (BOXES, {"task_identity": "none", "normalize_observations": True}),
            ([noise("it", states=4)], {}),
            *((VECTORS, {"activation_fn": name}) for name in ("leaky_relu", "elu", "gelu", "silu")),
            (BOXES, {"preset": "ppo-ant-fast", "normalize_observations": True}),
            ([noise("it", states=200)], {"normalize_observations": True}),
            (FRAMES, {"task_gains": True, "net_arch": None}),
            (FRAMES, {"task_identity": "input", "share_features_extractor": False}),
            (FRAMES, {"algorithm": "dqn", "buffer_size": "100M"}),
            (FRAMES, {"encoder": "mlp"}),
            (GRIDS, {}),
        ],
        0,
        3,
        5,
        6,
    ),
)
def test_stable_baselines3_gives_the_same_distribution(train, tmp_path, tasks, agent):
    path = train(tasks, learning_rate=1e-3 if tasks in (FRAMES, GRIDS) else 0.03, **agent)
    export_policy(path, tmp_path / "policy.zip", "it" if len(tasks) > 1 else None, "normalize_observations" in agent)
    experiment, _ = restore(path)
    task = experiment.sequence.tasks[-1]
    plain, standardized = gym.make("Sb3Noise-v0", **tasks[-1]["kwargs"]), task.make_env()
    raw, states = (np.array([env.reset(seed=seed)[0] for seed in range(16)]) for env in (plain, standardized))
    outputs = experiment.learner.infer(torch.from_numpy(states), experiment.schedule.task_number(task)).outputs
    # Loading with an env makes stable-baselines3 check the spaces.
    model = (DQN if "q" in outputs else PPO).load(tmp_path / "policy.zip", plain)
    inputs = model.policy.obs_to_tensor(raw)[0]
    if "q" in outputs:
        pairs = [(network(inputs), outputs["q"].raw) for network in (model.q_net, model.q_net_target)]
        assert model.exploration_rate == 0.01
    else:
        theirs, ours = model.policy.get_distribution(inputs).distribution, outputs["policy"]
        pairs = [(model.policy.predict_values(inputs), outputs["value"].raw)]
        if tasks is BOXES:
            pairs += [(theirs.mean, ours.mean[:, :2]), (theirs.stddev, ours.log_std[:, :2].exp())]
        else:
            pairs += [(theirs.probs, ours.probs)]
    print(f"largest difference: {max((given - wanted).abs().max().item() for given, wanted in pairs[1:]):.2g}")
    for given, wanted in pairs:
        torch.testing.assert_close(given, wanted, rtol=1e-5, atol=1e-5)
    assert model.learn(16).num_timesteps == 16


@pytest.mark.parametrize(
    ("tasks", "agent", "message"),
    slow_but(
        [
            (VECTORS, {"layer_norm": True}, "no layer normalisation"),
            (VECTORS, {"methods": "xdg"}, "only clrl's standard network"),
            (VECTORS, {"task_identity": "none"}, "surplus actions"),
            (VECTORS, {"recurrent": "gru"}, "no memory"),
            ([noise("it", masked=True)], {}, "action masks"),
            ([noise("it", unbounded=True)], {"normalize_observations": True}, "clips at 10 standard .*--unclipped"),
            (BOXES, {"clip_actions": False}, "actions unclipped.*--unclipped"),
            ([noise("it", shape=[36, 36, 2], dtype="uint8", peak=1)], {}, "will not rearrange"),
            (GRIDS, {"encoder": "small_cnn"}, "only nature_cnn"),
            (GRIDS, {"activation_fn": "tanh"}, "always uses relu"),
            *(
                (
                    FRAMES,
                    {"preset": f"{name}-atari-fast", "algorithm": name},
                    r"(?s)encoder.*layer_norm.*pixel.*load_run",
                )
                for name in ("ppo", "dqn")
            ),
        ],
        2,
        4,
        5,
    ),
)
def test_what_it_cannot_express_is_refused(train, tmp_path, tasks, agent, message):
    with pytest.raises(ConfigError, match=message):
        export_policy(train(tasks, **agent), tmp_path / "policy.zip", "it")
    assert not (tmp_path / "policy.zip").exists()


@pytest.mark.slow
def test_a_pqn_policy_becomes_a_dqn(tmp_path):
    agent = {"algorithm": "pqn", "layer_norm": False, "n_envs": 2, "n_steps": 8, "batch_size": 8}
    config = {"sequence": {"tasks": VECTORS[1:], "steps_per_task": 32}, "agent": agent, "evaluation": {"episodes": 1}}
    run = clrl.train(config, tmp_path / "run")
    export_policy(run.path, tmp_path / "policy.zip")
    states = torch.randn(5, 3)
    theirs = DQN.load(tmp_path / "policy.zip", device="cpu").q_net(states)
    torch.testing.assert_close(theirs, run.network()(states, 0).outputs["q"].raw)


def test_the_settings_that_both_libraries_have_carry_over(train, tmp_path):
    settings = {"target_kl": 0.04, "clip_range": 0.3, "gamma": 0.9, "n_epochs": 2, "max_grad_norm": 2}
    export_policy(train([noise("it", shape=[3])], **settings), tmp_path / "policy.zip")
    model = PPO.load(tmp_path / "policy.zip")
    assert {name: getattr(model, name) for name in settings} | {"clip_range": model.clip_range(1)} == settings


def test_clipping_that_cannot_bind_needs_no_consent(train, tmp_path):
    export_policy(train([noise("it")], normalize_observations=True), tmp_path / "policy.zip")
    assert PPO.load(tmp_path / "policy.zip").observation_space.shape == (3,)


def test_rescaled_actions_come_out_in_the_envs_units(train, tmp_path):
    path = train([noise("it", actions=-2, bounds=[16, 28])], learning_rate=0.03)
    export_policy(path, tmp_path / "policy.zip")
    states = torch.rand(5, 3)
    ours = clrl.load_run(path).network()(states, 0).outputs["policy"]
    theirs = PPO.load(tmp_path / "policy.zip", device="cpu").policy.get_distribution(states).distribution
    torch.testing.assert_close((theirs.mean, theirs.stddev), (22 + 6 * ours.mean, 6 * ours.log_std.exp()))


def test_a_network_that_computes_something_else_is_refused(train, tmp_path, monkeypatch):
    path = train(VECTORS)
    forward = Hidden.forward
    monkeypatch.setattr(Hidden, "forward", lambda *args: 2 * forward(*args))
    with pytest.raises(ConfigError, match="do not reproduce this policy"):
        export_policy(path, tmp_path / "policy.zip", "it")


def test_the_command(train, tmp_path, monkeypatch, capsys):
    path, out = train(VECTORS), tmp_path / "new" / "policy.zip"

    def command(*arguments, folder=path, file_format="sb3"):
        monkeypatch.setattr(
            sys, "argv", ["clrl", "export", str(folder), "--format", file_format, "--out", str(out), *arguments]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        return f"{stop.value.code} {capsys.readouterr().err}"

    assert command().startswith("2 error: --task: the run has 2 tasks, so name one of: other, it")
    assert command("--task", "othr").startswith("2 error: --task: unknown task 'othr'. Did you mean 'other'?")
    assert command("--task", "it", file_format="onnx").startswith("2 error: --format")
    assert "holds no run" in command(folder=tmp_path)
    assert command("--task", "it") == "0 "
    written = out.read_bytes()
    assert "already exists" in command("--task", "other") and out.read_bytes() == written
    assert PPO.load(out).action_space.n == 2


def test_a_run_of_stable_baselines3s_own_has_nothing_to_export(make_env, make_model, learn, tmp_path):
    with pytest.raises(ConfigError, match="holds no weights"):
        export_policy(learn(make_model(PPO, make_env())).path, tmp_path / "policy.zip")
