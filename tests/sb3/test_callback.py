import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import clrl
from clrl import ConfigError, RunError
from clrl.evaluation.episodes import episode_seeds
from clrl.sb3 import ContinualCallback
from clrl.sb3.attached_model import AttachedModel
from tests.methods.cases import slow_but

PENDULUMS = ("Pendulum-v1", {"env": "Pendulum-v1", "name": "heavy", "kwargs": {"g": 15}})
TASKS = {PPO: ("CartPole-v1", "Acrobot-v1"), DQN: ("CartPole-v1", "Acrobot-v1"), SAC: PENDULUMS}


def linear(remaining):
    return 1e-3 * remaining


@pytest.mark.parametrize(
    ("algorithm", "tags", "updates"),
    slow_but(
        [
            (PPO, {"loss/policy", "loss/value", "train/entropy", "plasticity/dormant/critic.dense2"}, 8),
            (DQN, {"loss/td", "train/epsilon", "plasticity/stable_rank/trunk.dense1"}, 6),
            (SAC, {"loss/td", "plasticity/dormant/actor.dense1", "plasticity/dormant/critic2.dense2"}, 4),
        ],
        0,
    ),
)
def test_a_run_has_the_matrix_the_probes_and_the_tags(make_env, make_model, learn, algorithm, tags, updates):
    run = learn(make_model(algorithm, make_env(TASKS[algorithm]), seed=7), evaluation={"every": 32})
    assert (run.status, run.results["steps"], run.config["seed"]) == ("complete", 128, 7)
    assert np.shape(run.results["returns"]) == (3, 2) and run.metrics["final_score"] is not None
    assert sorted(set(run.evaluations.step)) == [0, 32, 64, 96, 128]
    assert tags | {"train/return", "train/learning_rate", "sequence/task"} <= set(run.scalars.tag)
    assert [cost["updates"] for cost in run.results["costs"]] == [updates, 2 * updates]
    assert run.config["agent"]["algorithm"] == f"sb3-{algorithm.__name__.lower()}"
    assert list(run.path.glob("events.out.tfevents.*"))


@pytest.mark.parametrize("algorithm", slow_but([PPO, DQN, SAC], 0))
def test_on_one_task_the_model_trains_exactly_as_it_would_alone(make_env, make_model, learn, algorithm):
    alone = make_model(algorithm, make_env(TASKS[algorithm][:1], steps=96), learning_rate=linear).learn(96)
    watched = make_model(algorithm, make_env(TASKS[algorithm][:1], steps=96), learning_rate=linear)
    learn(watched, evaluation={"every": 10})
    torch.testing.assert_close(watched.policy.state_dict(), alone.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("algorithm", "settings", "normalize"),
    slow_but(
        [
            (PPO, {}, False),
            (PPO, {}, True),
            (SAC, {}, False),
            (SAC, {"use_sde": True}, True),
            (PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True}}, False),
        ],
        1,
    ),
)
def test_the_last_row_is_what_predict_scores(make_env, make_model, learn, algorithm, settings, normalize):
    env = make_env(PENDULUMS, task_identity="none" if normalize else "input", identity_scale=3)
    wrapped = VecNormalize(env, clip_obs=1.5) if normalize else env
    model = make_model(algorithm, wrapped, learning_rate=0.02, **settings)
    run = learn(model, evaluation={"greedy": True, "episodes": 1}, boundary={"normalizers": "shared"})
    for task in env.sequence.tasks:
        plain, total = task.make_env(), 0.0
        observation = plain.reset(seed=episode_seeds(0, task, 0)[0])[0]
        for _ in range(20):
            shown = wrapped.normalize_obs(observation) if normalize else [*observation, *3 * np.eye(2)[task.index]]
            observation, reward, *_ = plain.step(model.predict(np.array(shown), deterministic=True)[0])
            total += reward
        assert run.results["returns"][-1][task.index] == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize(("boundary", "drifts"), [({}, False), ({"normalizers": "shared"}, True)])
def test_vec_normalizes_drift_is_no_forgetting(make_env, make_model, learn, boundary, drifts):
    model = make_model(PPO, VecNormalize(make_env(PENDULUMS)), learning_rate=0)
    model.policy.action_net.weight.data *= 100
    returns = learn(model, evaluation={"greedy": True}, boundary=boundary).results["returns"]
    assert (returns[1][0] != returns[2][0]) == drifts and returns[1][1] != returns[2][1]


def test_a_trained_model_is_judged_against_an_untrained_one(make_env, make_model, learn):
    model = make_model(PPO, make_env(), learning_rate=0).learn(32)
    model.policy.mlp_extractor.policy_net[0].bias.data += 100
    assert learn(model).scalars.query("tag == 'plasticity_loss/dormant/actor.dense1'")["value"].min() > 0.9


def test_sacs_sampled_policy_is_its_own_distribution(make_env, make_model):
    env = make_env(PENDULUMS)
    model, states = make_model(SAC, env), torch.randn(5, 3)
    mean, log_std, _ = model.actor.get_action_dist_params(states)
    network = AttachedModel(model, env, {}).network
    output = network(states, 0).outputs["policy"]
    noise = np.random.default_rng(0).standard_normal((5, 1))
    expected = model.policy.unscale_action(np.tanh(mean.numpy(force=True) + log_std.exp().numpy(force=True) * noise))
    np.testing.assert_allclose(network.actions(output, np.random.default_rng(0), False, 0), expected, atol=1e-5)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_budgets_hold_when_rollouts_do_not_divide_them(make_env, make_model, learn, register, algorithm):
    seen = []

    class Watcher(clrl.Method):
        def observe(self, experience):
            # CartPole's padding is zero, and Acrobot's velocities never are.
            assert experience.observations[:, 4:].any(1).tolist() == [experience.task == 1] * len(experience)
            seen.append((experience.task, len(experience)))

    register("watcher", Watcher)
    model = make_model(algorithm, make_env(steps=44), **({"train_freq": 16} if algorithm is DQN else {}))
    run = learn(model, methods="watcher")
    assert seen == [(0, 32), (0, 12), (1, 32), (1, 12)]
    assert (model.num_timesteps, sorted(set(run.evaluations.step))) == (88, [0, 44, 88])
    assert algorithm is DQN or model.n_steps == model.rollout_buffer.buffer_size == 16


@pytest.mark.parametrize(
    ("clock", "remaining"),
    slow_but(
        [
            ("restart", [1 / 2, 0] * 4),
            ("per_task", [3 / 4, 1 / 2] * 2 + [1 / 4, 0] * 2),
            ("continue", [n / 8 for n in range(7, -1, -1)]),
        ],
        0,
    ),
)
def test_the_optimizers_rate_follows_the_chosen_clock(make_env, make_model, learn, clock, remaining):
    model = make_model(PPO, make_env(sequence={"cycles": 2}), learning_rate=linear, n_epochs=1, batch_size=32)
    rates = []
    model.policy.optimizer.register_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"]))
    run = learn(model, boundary={"learning_rate": clock})
    assert rates == pytest.approx([1e-3 * share for share in remaining])
    assert run.config["sb3"]["learning_rate"] == pytest.approx(np.linspace(1e-3, 0, 11))


@pytest.mark.parametrize(("epsilon", "rate"), [("restart", "continue"), ("continue", "restart")])
def test_epsilon_and_the_rate_keep_separate_clocks(make_env, make_model, learn, watch, epsilon, rate):
    model = make_model(DQN, make_env(), learning_rate=linear, exploration_fraction=1, exploration_final_eps=0)
    seen = []
    watcher = watch(lambda: seen.append((model.exploration_rate, model.policy.optimizer.param_groups[0]["lr"])))
    learn(model, watcher, boundary={"epsilon": epsilon, "learning_rate": rate})
    # The second task's first step, and the step after 32 of its 64.
    assert [seen[32][0], seen[48][0]] == ([1, 0.5] if epsilon == "restart" else [0.5, 0.25])
    assert seen[48][1] == pytest.approx(5e-4 if rate == "restart" else 2.5e-4)


@pytest.mark.parametrize(
    ("rule", "held", "updates"),
    slow_but([("clear", [0, 64], 24), ("keep", [128, 128], 30), ("per_task", [0, 128], 28)], 2),
)
def test_the_replay_buffer_does_as_chosen(make_env, make_model, learn, rule, held, updates):
    model = make_model(DQN, make_env(sequence={"cycles": 2}, task_identity="input"), n_steps=3)
    run = learn(model, boundary={"replay_buffer": rule})
    buffer = model.replay_buffer
    assert buffer.observations[:, :, 6:].sum((0, 1)).tolist() == held and buffer.n_steps == 3
    # Each visit has 8 rounds, and each new buffer spends 2 on its warm-up.
    assert model._n_updates == updates
    assert (run.results["costs"][0]["stored_bytes"] > 0) == (rule != "clear")


@pytest.mark.parametrize(
    ("algorithm", "rule", "steps"), slow_but([(PPO, "keep", 16), (PPO, "reset", 8), (SAC, "reset", 4)], 1)
)
def test_the_optimizer_is_kept_or_reset(make_env, make_model, learn, algorithm, rule, steps):
    model = make_model(algorithm, make_env(TASKS[algorithm]))
    learn(model, boundary={"optimizer": rule})
    sac = algorithm is SAC
    own = [model.actor.optimizer, model.critic.optimizer, model.ent_coef_optimizer] if sac else [model.policy.optimizer]
    assert {int(state["step"]) for optimizer in own for state in optimizer.state.values()} == {steps}


def test_a_warm_up_longer_than_the_task_is_warned_of(make_env, make_model, learn):
    run = learn(make_model(DQN, make_env(), learning_starts=64))
    assert any(warning.startswith("No update was made") for warning in run.results["warnings"])


def test_a_joint_run_has_one_segment(make_env, make_model, learn):
    run = learn(make_model(PPO, make_env(sequence={"joint": True})), methods="continual_backprop")
    assert (run.status, run.results["order"]) == ("complete", [[0, 1]])
    assert {"train/CartPole-v1/return", "train/Acrobot-v1/return"} <= set(run.scalars.tag)


@pytest.mark.slow
def test_a_loaded_model_continues_on_the_runs_own_step_axis(make_env, make_model, tmp_path):
    make_model(DQN, make_env()).learn(40).save(tmp_path / "old.zip")
    model = DQN.load(tmp_path / "old.zip", make_env(), seed=3)
    model.learn(128, ContinualCallback(tmp_path / "run", evaluation={"episodes": 1}), reset_num_timesteps=False)
    run = clrl.load_run(tmp_path / "run")
    assert (run.status, run.results["steps"], model.num_timesteps) == ("complete", 128, 168)
    assert run.config["sb3"]["pretrained"] and run.config["seed"] == 3


@pytest.mark.slow
def test_unseeded_runs_differ_only_in_their_seeds_and_say_so(make_env, make_model, learn):
    first, second = (learn(make_model(PPO, make_env(), seed=None, learning_rate=lambda x: x / 99)) for _ in range(2))
    assert first.config.pop("seed") != second.config.pop("seed")
    assert first.config == second.config and "cannot be repeated" in str(first.results["warnings"])


@pytest.mark.parametrize("ending", slow_but(["stop", "error", "interrupt", "borrowed env"], 1))
def test_a_run_that_ends_early_says_so_and_leaves_a_stock_model(make_env, make_model, learn, watch, tmp_path, ending):
    model = make_model(PPO, make_env())
    names = set(vars(model))

    def end():
        if model.num_timesteps < 120:
            return True
        if ending == "borrowed env":
            return model.env.reset()
        if ending != "stop":
            raise KeyboardInterrupt if ending == "interrupt" else RunError("the user's own")
        return False

    errors = {"stop": nullcontext(), "interrupt": pytest.raises(KeyboardInterrupt)}
    with errors.get(ending, pytest.raises(RunError, match=r"user's own|something else stepped")):
        learn(model, watch(end), methods="ewc")
    run = clrl.load_run(tmp_path / "run0")
    assert run.status == ("interrupted" if ending in errors else "failed") and run.metrics["final_score"] is None
    assert set(vars(model)) - names == {"_logger"} and model.max_grad_norm == 0.5
    assert model.learn(32).num_timesteps == 32


@pytest.mark.slow
def test_a_run_that_another_callback_broke_does_not_haunt_the_next_learn(make_env, make_model, learn, watch, tmp_path):
    model, broken = make_model(PPO, make_env()), watch(lambda: True)
    broken._on_training_start = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        learn(model, broken, methods="ewc")
    assert learn(model).status == "complete" and clrl.load_run(tmp_path / "run0").status == "interrupted"


def test_what_cannot_work_is_refused_before_a_folder_exists(make_env, make_model, tmp_path):
    class OwnPolicy(PPO.policy_aliases["MlpPolicy"]):
        pass

    def refused(message, model, steps=128, **options):
        with pytest.raises(ConfigError, match=message):
            model.learn(steps, ContinualCallback(tmp_path / "run", **options))
        assert not (tmp_path / "run").exists() and model._n_updates == 0

    refused("given 100 steps, and the sequence has 128", make_model(PPO, make_env()), 100)
    refused("must be a clrl.sb3.SequenceVecEnv", make_model(PPO, "CartPole-v1"))
    refused("not with A2C", A2C("MlpPolicy", make_env()))
    refused("OwnPolicy", make_model(PPO, make_env(), OwnPolicy))
    refused("VecFrameStack", make_model(PPO, VecFrameStack(make_env(), 2)))
    refused("identity", make_model(PPO, VecNormalize(make_env(task_identity="input"))))
    refused("greedy", make_model(SAC, make_env(PENDULUMS), use_sde=True))
    refused("train_freq", make_model(DQN, make_env(n_envs=1), train_freq=(2, "episode")))
    refused("unknown key 'epsilon'", make_model(PPO, make_env()), boundary={"epsilon": "restart"})
    refused("Did you mean 'episodes'", make_model(PPO, make_env()), evaluation={"episode": 1})
    refused("Did you mean 'ewc'", make_model(PPO, make_env()), methods="ewk")


def test_a_run_is_never_overwritten(make_env, make_model, learn):
    run = learn(make_model(PPO, make_env()))
    with pytest.raises(ConfigError, match="already holds a run"):
        ContinualCallback(run.path)


@pytest.mark.slow
def test_the_documented_example(tmp_path, monkeypatch):
    """As printed, but a local classic-mix of 2,048 steps a task stands in for the shipped one."""
    root = Path(__file__).parents[2]
    monkeypatch.chdir(tmp_path)
    Path("envs").mkdir()
    Path("envs/classic-mix.yaml").write_text(f"preset: {root / 'envs/classic-mix.yaml'}\nsteps_per_task: 2048\n")
    exec(re.search(r"```python\n(.*?)```", (root / "docs/sb3.md").read_text(), re.DOTALL)[1], {})
    run = clrl.load_run("runs/sb3")
    assert (run.status, run.results["steps"], np.shape(run.results["scores"])) == ("complete", 6144, (4, 3))
    assert set(run.scalars.query("tag == 'loss/pseudo_rehearsal'").step) == {3072, 4096, 5120, 6144}
    for command in (clrl.resume, clrl.evaluate):
        with pytest.raises(ConfigError, match="stable-baselines3"):
            command(run.path)
