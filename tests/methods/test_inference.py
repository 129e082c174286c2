import numpy as np
import pytest
import torch
from scipy.stats import dirichlet_multinomial, multinomial
from torch.distributions import Normal, kl_divergence

import clrl
from clrl.config.resolve import resolve_config
from clrl.evaluation.inference import score_inference
from clrl.methods.inference.forget_me_not import log_evidence, pooled_log_evidence
from clrl.runs.start.restoring import restore
from clrl.runs.storage.checkpoints import Checkpoints
from tests.helpers import METHODS, build, digest, outcome, small, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
QUICK = {"forget_me_not": {"warm_up": 64}, "curl": {"warm_up": 150, "buffer_size": 16, "opening_updates": 30}}


def unlabelled(agent="ppo", methods=(), *, offsets=(3, -3), steps=160, method="forget_me_not", inference=(), **more):
    config = toy(agent, methods, tasks=len(offsets), steps=steps, **more)
    for task, offset in zip(config["sequence"]["tasks"], offsets, strict=True):
        task["kwargs"] |= {"offset": offset, "size": 12}
    config["sequence"] |= {"hide_identity": True, "hide_boundaries": True}
    return config | {"task_inference": {"method": method, "max_tasks": 3, **QUICK[method], **dict(inference)}}


def test_the_evidence_is_the_dirichlet_multinomials():
    rng = np.random.default_rng(0)
    counts, frames = rng.multinomial([[7], [0]], [0.2, 0.3, 0.5], (2, 5)), rng.integers(3, size=(4, 5))
    tallies = (frames[..., None] == np.arange(3)).sum(0)
    # scipy gives the probability of the tallies, in any order of the frames.
    orders = multinomial.logpmf(tallies, 4, np.ones(3) / 3) + 4 * np.log(3)
    expected = (dirichlet_multinomial.logpmf(tallies, counts + 0.3, 4) - orders).sum(1)
    np.testing.assert_allclose(log_evidence(counts, frames, 0.3), expected)


def test_the_pooled_evidence_is_that_of_one_pixel_seen_many_times():
    frames = np.random.default_rng(0).integers(2, size=(4, 5))
    expected = log_evidence(np.zeros((1, 1, 2)), frames.reshape(-1, 1), 0.3)[0]
    assert pooled_log_evidence(frames, 0.3) == pytest.approx(expected)


def test_curls_loss_is_the_negative_bound_under_one_component():
    mixture = build(unlabelled(method="curl")).learner.methods["task_inference"].mixture
    mixture.priors.data.uniform_(0.5, 2, generator=torch.Generator().manual_seed(0))
    inputs = torch.linspace(-1, 1, 24).view(2, 12)
    mean, log_variance = mixture.posteriors(mixture.encoder(inputs))[:, 32:64].chunk(2, 1)
    posterior, prior = Normal(mean, (log_variance / 2).exp()), Normal(mixture.priors[1, 0], mixture.priors[1, 1].sqrt())
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((2, 16), np.float32))
    likelihood = Normal(mixture.decoder(mean + posterior.scale * noise), 0.1)
    fit = (likelihood.log_prob(inputs) - likelihood.log_prob(likelihood.mean)).sum(1)
    losses = mixture.losses(inputs, torch.tensor([1, 1]), np.random.default_rng(0))
    torch.testing.assert_close(losses, kl_divergence(posterior, prior).sum(1) - fit)


def test_the_score_of_a_worked_example():
    true = [(0, 5), (100, 2), (200, 5), (300, 7)]
    score = score_inference(true, [(0, 0), (110, 1), (150, 2), (160, 1), (230, 0)], 350)
    assert score.accuracy == (100 + 80 + 70) / 350
    assert (score.true_task_of, score.delays, score.false_alarms) == ([5, 2, None], [10, 30, None], 2)


def test_a_task_that_returns_to_a_stale_guess_is_not_detected():
    score = score_inference([(0, 0), (100, 1), (200, 0), (300, 1)], [(0, 0)], 350)
    assert (score.delays, score.false_alarms) == ([None, None, None], 0)


@pytest.mark.parametrize("method", ["forget_me_not", pytest.param("curl", marks=pytest.mark.slow)])
@pytest.mark.parametrize("agent", ["ppo", pytest.param("dqn", marks=pytest.mark.slow)])
def test_new_tasks_are_opened_returning_ones_recognised_and_the_run_resumes(method, agent, out):
    config = unlabelled(agent, ["ewc", "pseudo_rehearsal"], method=method, steps=320, sequence={"cycles": 2})
    whole, broken = out(), out()
    run = clrl.train(config | {"log_every": 40}, whole)
    inference = run.results["inference"]
    assert [task for _, task in inference["changes"]] == [0, 1, 0, 1] and inference["false_alarms"] == 0
    assert run.metrics["inference_accuracy"] == pytest.approx(1 - sum(inference["delays"]) / 1280)
    assert max(inference["delays"]) <= 20 and "sequence/inferred_task" in set(run.scalars["tag"])
    assert [task["return"] for task in clrl.evaluate(whole)["tasks"].values()] == run.results["returns"][-1]
    train_until(config | {"log_every": 40}, broken, 322)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


def test_sparse_binary_tasks_are_told_apart_and_envs_in_step_raise_no_alarm():
    pytest.importorskip("minatar")
    config = {"preset": "minatar-no-labels", "task_inference": {"warm_up": 400}}
    inferrer, rng = build(config).learner.methods["task_inference"], np.random.default_rng(0)
    for channel, distinct in ((0, 4), (1, 4), (0, 1), (1, 4)):
        for _ in range(150):
            frames = np.zeros((4, *inferrer.layout.shape), np.uint8)
            frames[:, channel] = rng.random((distinct, 10, 10)) < 0.06
            inferrer.watch(frames, may_change=True)
    assert [task for _, task in inferrer.changes] == [0, 1, 0, 1]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return digest(unlabelled(steps=96), tmp_path_factory.mktemp("base"))


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_acts_on_inferred_tasks(name, baseline, out):
    config = unlabelled(methods=small(name), steps=96)
    if name in ("packnet", "hat", "pathnet", "den"):
        with pytest.raises(clrl.ConfigError, match=r"give task_inference\.expected_steps"):
            clrl.train(config, out())
        config["task_inference"] = config["task_inference"] | {"expected_steps": 96}
    run = clrl.train(config, out())
    assert run.results["inference"]["tasks_found"] == 2 and run.results["weights_sha256"] != baseline


@pytest.mark.usefixtures("own_registries")
def test_a_boundary_that_cannot_be_seen_never_reaches_the_agent(out):
    notes = []

    class Witness(clrl.Method):
        def task_start(self, visit):
            notes.append("start")

        def after_step(self, step):
            notes.append((self.learner.optimizer.learning_rate, *self.learner.batch_tasks))
            return []

    clrl.register_method("witness", Witness)
    settings = {"learning_rate_end_factor": 0, "learning_starts": 100, "boundary": {"replay_buffer": "per_task"}}
    run = clrl.train(unlabelled("dqn", ["witness"], offsets=(3, 3), settings=settings), out())
    start, *updates = notes
    rates, tasks = zip(*updates, strict=True)
    # A new buffer would have waited for learning_starts again.
    assert start == "start" and len(updates) == (320 - 96) // 8 and set(tasks) == {0}
    assert (np.diff(rates) < 0).all()
    assert run.metrics["inference_accuracy"] == 0.5 and run.results["inference"]["delays"] == [None]


def test_in_evaluation_each_episode_is_played_under_the_task_that_it_has_looked_like(out):
    clrl.train(unlabelled(evaluation={"greedy": True}), folder := out())
    experiment = restore(folder)[0]
    for task, head in enumerate(experiment.learner.network.towers["actor"].heads["policy"]):
        head.bias.data[task] = 100
    policy = experiment.policy(experiment.sequence.tasks[0])
    first, second, third = np.random.default_rng(0).spawn(3)

    def played(means, episodes):
        return policy(np.outer(means, np.ones(12)).astype(np.float32), episodes).tolist()

    assert [played([3, -3], [first, second]) for _ in range(5)] == [[0, 1]] * 5
    assert played([3, 3, -3], [second, third, first]) == [1, 0, 0]


@pytest.mark.slow
def test_curls_mixture_generates_each_tasks_states_for_rehearsal(out):
    methods = {"pseudo_rehearsal": {"generator": "curl", "generator_states": 8}}
    config, whole, broken = unlabelled(methods=methods, method="curl", steps=640, sequence={"cycles": 2}), out(), out()
    clrl.train(config, whole)
    rehearsal = restore(whole)[0].learner.methods["pseudo_rehearsal"]
    means = [rehearsal.samples(task, 100, np.random.default_rng(0)).mean() for task in (0, 1)]
    assert means == pytest.approx([3, -3], abs=0.6)
    train_until(config, broken, 900)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)
    with pytest.raises(clrl.ConfigError, match="needs task_inference: curl"):
        build(unlabelled(methods=methods))


def test_without_room_a_new_task_joins_an_old_one_with_a_warning(out):
    run = clrl.train(unlabelled(offsets=(3, -3, 30), inference={"max_tasks": 2}), out())
    assert run.results["inference"]["tasks_found"] == 2
    assert any("max_tasks were in use" in warning for warning in run.results["warnings"])


def test_the_short_form_takes_overrides_and_bad_input_is_refused():
    config = toy() | {"task_inference": "curl"}
    assert resolve_config(config, ["task_inference.latent_size=3"]).task_inference.latent_size == 3
    with pytest.raises(clrl.ConfigError, match="Did you mean 'forget_me_not'"):
        resolve_config(config, ["task_inference=forget-me-not"])
    with pytest.raises(clrl.ConfigError, match="one task at a time"):
        build(toy(sequence={"joint": True}) | {"task_inference": "curl"})


@pytest.mark.usefixtures("own_registries")
def test_scores_and_probes_from_training_follow_the_true_visit(out):
    clrl.register_probe("mean", lambda network, observations, task: observations.mean())
    evaluation = {"probe_states": 64, "probes": ["mean"]}
    config = unlabelled(inference={"max_tasks": 1}, evaluation=evaluation, steps=96)
    for task in config["sequence"]["tasks"]:
        task["measure"] = "training_reward"
    run = clrl.train(config, folder := out())
    assert run.scalars.query("tag == 'probe/mean'")["value"].tolist() == pytest.approx([3, -3], abs=0.3)
    assert list(Checkpoints(folder / "checkpoints").newest()["evaluator"]["training"]["sums"]) == [1]


def test_curl_opens_a_task_only_on_a_full_buffer_however_impatient():
    inferrer = build(unlabelled(method="curl", inference={"patience": 1, "warm_up": 0})).learner.methods[
        "task_inference"
    ]
    noise = np.random.default_rng(0).normal(size=(4, 12)).astype(np.float32)
    assert not any(inferrer.watch(3 + noise, True) for _ in range(150))
    # Four time steps fill the buffer of 16.
    assert [inferrer.watch(noise - 300, True) for _ in range(5)] == [False] * 4 + [True]


def test_init_from_gives_each_task_the_head_that_was_inferred_for_it(out):
    def heads(experiment):
        return [head.weight for head in experiment.learner.network.towers["actor"].heads["policy"]]

    config = unlabelled(inference={"max_tasks": 3})
    config["sequence"]["tasks"].reverse()
    clrl.train(config, folder := out())
    stored, start = heads(restore(folder)[0]), {"init_from": str(folder)}
    torch.testing.assert_close(heads(build(toy(env={"size": 12}) | start)), [stored[1], stored[0]])
    config["sequence"]["tasks"].reverse()
    torch.testing.assert_close(heads(build(config | start)), stored)


def test_by_default_there_is_room_for_every_task_of_the_sequence(out):
    config = unlabelled(offsets=range(9), steps=96)
    del config["task_inference"]["max_tasks"]
    for number, task in enumerate(config["sequence"]["tasks"]):
        task |= {
            "env": "tests.toys:Counter-v0",
            "kwargs": {"label": 0.05 * np.sinh(number - 4).item()},
            "max_episode_steps": 1,
        }
    run = clrl.train(config | {"evaluation": {"episodes": 1, "every": 0, "tasks": "current"}}, out())
    assert (run.config["task_inference"]["max_tasks"], run.results["inference"]["tasks_found"]) == (18, 9)


def test_the_rate_does_not_stay_at_zero_in_a_visit_that_outlasts_the_guess(out):
    config = unlabelled(
        "pqn", offsets=(3,), inference={"expected_steps": 64}, settings={"learning_rate": 0.01}, log_every=32
    )
    rates = clrl.train(config, out()).scalars.query("tag == 'train/learning_rate'")["value"]
    assert rates.tolist() == pytest.approx([0.01, 0.005, 0.001, 0.001, 0.001])
