"""Whole runs, against the faults that users report in other tools."""

import numpy as np
import pytest
import torch

import clrl
from clrl.runs.start.restoring import restore
from tests.helpers import AGENTS, build, digest, outcome, toy

pytestmark = pytest.mark.usefixtures("no_pictures")
every_agent = pytest.mark.parametrize(
    "agent", [name if name == "ppo" else pytest.param(name, marks=pytest.mark.slow) for name in AGENTS]
)
discrete_agents = pytest.mark.parametrize("agent", ["ppo", "dqn", "pqn"])


def counters(*labels, **keys):
    task = {"env": "tests.toys:Counter-v0", "max_episode_steps": 5, "low": 0, **keys}
    return {"tasks": [task | {"name": f"c{label}", "kwargs": {"label": label}} for label in labels]}


def curve(run, tag):
    return dict(run.scalars.query("tag == @tag")[["step", "value"]].itertuples(index=False))


@pytest.fixture
def seen(monkeypatch):
    """Each round's experience, and the learning rate of each update, from the method `witness`."""
    notes = {"experience": [], "rates": [], "tasks": []}

    class Witness(clrl.Method):
        def observe(self, experience):
            notes["experience"].append(experience)

        def after_step(self, step):
            notes["rates"].append(self.learner.optimizer.learning_rate)
            notes["tasks"].append({task for task, _ in step.predictions})
            return []

    monkeypatch.setattr("clrl.methods.registry.METHODS.registered", {"witness": Witness})
    return notes


@discrete_agents
def test_a_budget_holds_exactly_and_nothing_leaks_across_a_switch(agent, seen, out):
    run = clrl.train(toy(agent, ["witness"], sequence=counters(1, 2), steps=37), out())
    for task in (0, 1):
        rounds = [experience for experience in seen["experience"] if experience.task == task]
        states = np.concatenate([experience.observations for experience in rounds])
        assert len(states) == 37 and (states[:, 0] == task + 1).all() and not states[:4, 1].any()
    assert (run.results["steps"], run.results["boundaries"]) == (74, [37, 74])
    assert curve(run, "train/c2/return") == {74: 5} and curve(run, "sequence/task") == {37: 0, 74: 1}


def test_a_fault_in_the_last_task_is_found_before_training(out):
    config, folder = toy(sequence={"tasks": ["CartPole-v1", {"env": "CartPole-v1", "kwargs": {"gravvity": 1}}]}), out()
    with pytest.raises(clrl.ConfigError, match=r"tasks\.1.*gravvity"):
        clrl.train(config, folder)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("clock", "shares"),
    [("restart", [0, 4, 0, 4] * 2), ("per_task", [0, 2, 0, 2, 4, 6, 4, 6]), ("continue", range(8))],
)
def test_the_optimizers_actual_rate_follows_its_clock(clock, shares, seen, out):
    settings = {"learning_rate": 0.08, "learning_rate_end_factor": 0, "n_epochs": 1, "batch_size": 32}
    config = toy(
        "ppo", ["witness"], steps=64, sequence={"cycles": 2}, settings=settings | {"boundary": {"learning_rate": clock}}
    )
    clrl.train(config, out())
    assert seen["rates"] == pytest.approx([0.08 - 0.01 * share for share in shares])


@pytest.mark.parametrize(("clock", "second_start"), [("restart", 1.0), ("continue", 0.5)])
def test_epsilon_follows_its_clock(clock, second_start, out):
    settings = {"exploration_fraction": 1, "exploration_final_eps": 0, "boundary": {"epsilon": clock}}
    epsilon = curve(clrl.train(toy("dqn", steps=64, settings=settings, log_every=8), out()), "train/epsilon")
    assert (epsilon[8], epsilon[72]) == (1.0, second_start)


@pytest.mark.parametrize(
    ("rule", "rehearses", "keeps"), [(None, False, False), ("keep", True, True), ("per_task", False, True)]
)
def test_dqn_rehearses_from_its_old_buffer_only_when_asked(rule, rehearses, keeps, seen, out):
    run = clrl.train(toy("dqn", ["witness"], settings={"boundary": {"replay_buffer": rule}} if rule else None), out())
    assert ({0, 1} in seen["tasks"]) == rehearses
    assert (run.results["costs"][0]["stored_bytes"] > 0) == keeps


CHANGES = {
    "both": {
        **{
            "learning_rate": 1e-2,
            "learning_rate_end_factor": 0,
            "betas": [0.5, 0.6],
            "adam_eps": 0.1,
            "weight_decay": 0.1,
        },
        **{"max_grad_norm": 0.01, "optimizer": "sgd", "gamma": 0.5, "batch_size": 8, "n_envs": 2, "n_steps": 3},
        **{"net_arch": [8], "activation_fn": "tanh", "layer_norm": True, "init": "lecun_uniform", "task_gains": True},
        **{"task_identity": "input", "normalize_observations": True, "normalize_rewards": True},
        **{"bootstrap_time_limits": False, "boundary": {"optimizer": "reset"}},
        "optimizer_kwargs": {"maximize": True},
        "first_fan_in": 100,
    },
    "ppo": {
        **{"n_epochs": 3, "gae_lambda": 0.1, "clip_range": 1e-4, "ent_coef": 1, "vf_coef": 5},
        **{"normalize_advantage": "rollout", "share_features_extractor": True, "target_kl": 1e-6},
    },
    "pqn": {
        **{"n_epochs": 3, "q_lambda": 0.1, "layer_norm": False, "init": "torch", "learning_rate_end_factor": 1},
        **{"exploration_fraction": 1, "exploration_initial_eps": 0, "exploration_final_eps": 1},
    },
    "sac": {
        **{"buffer_size": 30, "learning_starts": 40, "train_freq": 2, "gradient_steps": 2, "tau": 0.1},
        **{"ent_coef": 0.1, "target_entropy": 10},
    },
    "dqn": {
        **{
            "buffer_size": 30,
            "learning_starts": 40,
            "train_freq": 1,
            "gradient_steps": 2,
            "double_q": False,
            "tau": 0.1,
        },
        **{
            "target_update_interval": 60,
            "exploration_fraction": 1,
            "exploration_initial_eps": 0,
            "exploration_final_eps": 1,
        },
    },
}


@every_agent
@pytest.mark.slow
def test_every_agent_setting_is_read(agent, out):
    changes, baseline = CHANGES["both"] | CHANGES[agent], digest(toy(agent), out())
    assert [key for key, value in changes.items() if digest(toy(agent, settings={key: value}), out()) == baseline] == []
    tested_elsewhere = {
        "algorithm",
        "description",
        "network",
        "encoder",
        "identity_scale",
        "log_std_init",
        "clip_actions",
        "recurrent",
        "bptt_steps",
        "encoder_kwargs",
        "precision",
    }
    unlisted = type(build(toy(agent)).config.agent).model_fields.keys() - changes.keys() - tested_elsewhere
    assert unlisted <= {"share_features_extractor"}


@pytest.mark.slow
def test_continuous_actions_are_clipped_only_when_asked(out):
    config = toy(env={"continuous": True}, settings={"log_std_init": 2})
    assert (
        restore(clrl.train(config, out()).path)[0].learner.network.towers["actor"].heads["policy"][0].log_std.min()
        > 1.5
    )
    with pytest.raises(clrl.RunError, match=r"action_space\.contains"):
        clrl.train(config, out(), overrides={"agent.clip_actions": False})


@every_agent
def test_weights_do_not_depend_on_evaluation_checkpoints_workers_or_global_generators(agent, out):
    methods, settings = ["ewc", "pseudo_rehearsal", "continual_backprop"], {"normalize_observations": True}
    plain = digest(toy(agent, methods, settings=settings), out())
    torch.manual_seed(5), np.random.seed(5)
    torch_state = torch.get_rng_state()
    busy = {
        "evaluation": {"every": 16, "episodes": 3, "probe_states": 50},
        "checkpoint": {"every": 8},
        "env_workers": 2,
    }
    assert digest(toy(agent, methods, settings=settings, log_every=8, **busy), out()) == plain
    assert torch.equal(torch.get_rng_state(), torch_state) and np.random.random() == np.random.RandomState(5).random()
    assert digest(toy(agent, methods, settings=settings, seed=1), out()) != plain


def test_an_unchanged_policy_gets_an_unchanged_score_from_its_own_statistics(out):
    run = clrl.train(
        toy("ppo", ["separate"], settings={"normalize_observations": True}, evaluation={"episodes": 20}), out()
    )
    returns = run.evaluations.query("task == 't0'").groupby("segment")["return"].apply(list)
    assert returns[1] == returns[2] != returns[0]


@pytest.mark.parametrize(("rule", "means"), [("per_task", [0, 1]), ("shared", [0.5])])
def test_each_task_keeps_its_own_observation_statistics(rule, means, out):
    config = toy(steps=200, settings={"normalize_observations": True, "boundary": {"normalizers": rule}})
    normalizer = restore(clrl.train(config, out()).path)[0].learner.network.normalizer
    np.testing.assert_allclose(normalizer.mean.mean(1), means, atol=0.15)


def test_an_endless_episode_is_capped_and_marked(out):
    run = clrl.train(toy(sequence=counters(1, max_episode_steps=None), evaluation={"max_episode_steps": 9}), out())
    assert run.evaluations["capped"].all() and (run.evaluations["return"] == 9).all()
    assert sum("max_episode_steps" in warning for warning in run.results["warnings"]) == 1


def test_scores_are_raw_whatever_the_agent_learns_from(seen, out):
    task = {
        "env": "tests.toys:Drift-v0",
        "kwargs": {"pay": 7},
        "clip_rewards": True,
        "reward_scale": 0.5,
        "low": 10,
        "high": 30,
    }
    run = clrl.train(toy("ppo", ["witness"], sequence={"tasks": [task]}), out())
    assert set(seen["experience"][0].rewards) == {0, 0.5}
    episodes = run.evaluations.query("segment == 1")
    assert (episodes["return"] % 7 == 0).all() and episodes["return"].any()
    assert run.results["scores"][1] == pytest.approx([(episodes["return"].mean() - 10) / 20])


def test_without_a_high_scores_are_raw_and_a_task_that_was_not_learned_is_named(out):
    results = clrl.train(toy(sequence=counters(1, low=None)), out()).results
    assert (results["score_scale"], results["scores"], results["low"]) == ("raw", [[5], [5]], [5])
    assert "c1" in results["score_note"] and results["retention"] == [None]
    assert any("'c1' was never learned" in warning for warning in results["warnings"])


def test_a_sure_gain_that_is_small_for_its_range_is_warned_of_with_that_reason(out):
    results = clrl.train(toy(sequence=counters(1, low=0, high=1000)), out()).results
    assert (results["returns"][1], results["standard_errors"][1], results["retention"]) == ([5], [0], [None])
    assert any("'c1' was never learned" in each and "a twentieth of the range" in each for each in results["warnings"])


@every_agent
def test_the_agent_learns_and_retention_is_reported(agent, out):
    settings = {"gamma": 0} | {"pqn": {"optimizer": "adam"}, "sac": {"ent_coef": 0.01}}.get(agent, {})
    results = clrl.train(toy(agent, tasks=1, steps=1000, settings=settings, evaluation={"episodes": 30}), out()).results
    untrained, learned = np.ravel(results["returns"])
    assert learned > 1.4 * untrained and results["retention"] == [1]


@every_agent
def test_a_joint_run_trains_on_all_tasks_in_each_update(agent, seen, out):
    run = clrl.train(toy(agent, ["witness"], sequence={"joint": True}, steps=64), out())
    assert all(tasks == {0, 1} for tasks in seen["tasks"]) and run.results["order"] == [[0, 1]]
    assert [sum(len(e) for e in seen["experience"] if e.task == task) for task in (0, 1)] == [64, 64]


def test_discrete_and_continuous_tasks_share_a_run_through_their_heads(out):
    tasks = [{"env": name, "max_episode_steps": 10} for name in ("CartPole-v1", "Pendulum-v1")]
    assert clrl.train(toy("ppo", ["ewc", "rehearsal", "clear"], sequence={"tasks": tasks}), out()).status == "complete"
    with pytest.raises(clrl.ConfigError, match=r"DQN needs discrete actions.*Pendulum"):
        build(toy("dqn", sequence={"tasks": tasks}))


def test_the_stored_config_repeats_the_run(out):
    first, second = clrl.train(toy("dqn", ["ewc"], seed=4), out()), out()
    clrl.train(first.path / "config.yaml", second)
    assert outcome(second) == outcome(first.path)


@pytest.mark.slow
def test_evaluate_repeats_the_last_row_and_changes_nothing(out):
    run = clrl.train(toy("ppo", ["repr"]), out())
    before = outcome(run.path)
    assert [task["return"] for task in clrl.evaluate(run.path)["tasks"].values()] == run.results["returns"][-1]
    assert len(clrl.evaluate(run.path, episodes=19)["tasks"]["t0"]["returns"]) == 19
    assert outcome(run.path) == before


@pytest.mark.parametrize("source", [".", "weights/segment-002.safetensors", "checkpoints/000002-step-140"])
@pytest.mark.slow
def test_a_run_can_start_from_anothers_weights(source, out):
    first = clrl.train(toy(), out())
    start = str(first.path / source)
    assert build(toy(init_from=start)).learner.parameters.digest() == first.results["weights_sha256"]
    with pytest.raises(clrl.ConfigError, match=r"\(16, 4\).*\(8, 4\)"):
        build(toy(init_from=start, settings={"net_arch": [8, 8]}))


@pytest.mark.slow
def test_a_network_of_the_users_own_trains_with_methods(out):
    config = toy("dqn", ["ewc"], settings={"network": "tests.toy_network:Linear"})
    assert digest(config, out()) != digest(config | {"methods": {}}, out())
    with pytest.raises(clrl.ConfigError, match="units"):
        build(config | {"methods": {"redo": {}}})


def test_the_random_baseline_does_not_depend_on_padded_actions(out):
    sequence = {"tasks": ["CartPole-v1", {"env": "tests.toys:Drift-v0", "kwargs": {"actions": 6}}]}
    runs = (clrl.train(toy(sequence=sequence, settings={"task_identity": told}), out()) for told in ("head", "none"))
    assert next(runs).results["low"] == next(runs).results["low"]


def test_each_visit_is_priced_at_its_own_networks_cost(out):
    costs = clrl.train(toy("ppo", ["progressive"], sequence={"cycles": 2}), out()).results["costs"]
    first, second, *again = np.diff([0, *(cost["one_pass_operations"] for cost in costs)])
    assert first < second and again == [first, second]


def test_a_run_that_makes_no_update_says_so(out):
    run = clrl.train(toy("dqn", settings={"learning_starts": 1000}), out())
    assert any("learning_starts" in warning for warning in run.results["warnings"])
