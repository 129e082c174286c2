"""The supervised agent, on the three scenarios."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clrl
from clrl.agents.collector import Collector
from tests.helpers import AGENTS, METHODS, build, digest, outcome, small, toy, train_until
from tests.toy_data import blobs, idx_files, split

pytestmark = pytest.mark.usefixtures("no_pictures")
QUICK = {"learning_rate": 0.01}


@pytest.mark.parametrize("data", ["blobs", "vectors"])
@pytest.mark.parametrize(("scenario", "joint"), [("class", False), ("class", True), ("task", True)])
def test_each_batch_is_one_step_on_the_mean_cross_entropy(scenario, joint, data):
    agent = {"optimizer": "sgd", "learning_rate": 0.5, "n_steps": 2}
    config = split(scenario, data=data, agent=agent, sequence={"joint": joint})
    ours, reference = build(config), build(config).learner
    collector = Collector(ours.agent, ours.schedule, None, 0)
    collector.open(ours.schedule.segments[0], 0)
    experiences = collector.collect(100)
    ours.agent.learn(experiences)
    for half in (0, 1):
        logits, labels = [], []
        for each in experiences:
            inputs = torch.from_numpy(each.observations).chunk(2)[half]
            logits.append(reference.network(inputs, each.task).outputs["policy"].raw)
            labels.append(torch.from_numpy(each.actions).chunk(2)[half])
        reference.parameters.values -= 0.5 * reference.gradient_of(
            F.cross_entropy(torch.cat(logits), torch.cat(labels))
        )
    assert torch.allclose(ours.learner.parameters.values, reference.parameters.values, atol=1e-6)


def test_the_score_is_the_accuracy_on_the_test_set(out):
    run = clrl.train(split(steps=48, task={"repeat": 1, "kwargs": {"classes": None}}), out())
    inputs, labels = blobs["test"]
    guesses = run.network()(torch.from_numpy(inputs[:, None]), 0).outputs["policy"].raw.argmax(1).numpy()
    assert 0 < run.results["metrics"]["final_score"] == np.mean(guesses == labels) < 1


def test_old_classes_are_forgotten_unless_their_labels_are_rehearsed(out):
    def scores(methods=None, **more):
        return clrl.train(split("class", methods, steps=1280, agent=QUICK, **more), out()).results["scores"][-1]

    assert scores()[:2] == [0, 0]
    assert scores(sequence={"joint": True}) == [1, 1, 1]
    assert scores({"rehearsal": {"targets": "labels", "memory_size": 30}}) == [1, 1, 1]


@pytest.mark.parametrize("selection", ["reservoir", "herding"])
def test_rehearsing_labels_is_their_cross_entropy(selection):
    settings = {"targets": "labels", "selection": selection, "memory_size": 8}
    experiment = build(split("class", {"rehearsal": settings}))
    learner, collector = experiment.learner, Collector(experiment.agent, experiment.schedule, None, 0)
    collector.open(experiment.schedule.segments[0], 0)
    exemplars = learner.methods["rehearsal"].exemplars
    exemplars.observe(collector.collect(16)[0])
    exemplars.close_task(0)
    lesson, label_of = exemplars.lesson(0), {x.tobytes(): y for x, y in zip(*blobs["train"], strict=True)}
    labels = torch.tensor([label_of[state.numpy().tobytes()] for state in lesson.states])
    policy = learner.outputs(lesson.states, 0)["policy"]
    expected = F.cross_entropy(policy.raw, labels, reduction="none")
    assert torch.allclose(policy.divergence(policy.like(lesson.targets["policy"])), expected)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_serves_a_classifier(name, out):
    assert digest(split("task", small(name), steps=48), out()) != digest(split("task", steps=48), out())


@pytest.mark.parametrize("joint", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(joint, out):
    methods = {} if joint else {"ewc": {"states": 16}, "rehearsal": {"targets": "labels", "memory_size": 24}}
    config = split("domain", methods, sequence={"joint": joint, "cycles": 2}, agent={"n_steps": 2}, log_every=90)
    whole, broken = out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 130)
    train_until(None, broken, 350)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


def test_a_run_reaches_tensorboard_and_the_report(out):
    run = clrl.train(split("task", steps=320, agent=QUICK, evaluation={"probe_states": 50}), out())
    events = EventAccumulator(str(run.path)).Reload()
    assert events.Scalars("eval/blobs-3/score")[-1].value == run.results["scores"][-1][2] == 1
    assert 0.5 < events.Scalars("train/return")[-1].value < 1
    assert "blobs-3" in clrl.report([run.path]).path.read_text()


def test_an_rl_agent_plays_a_data_set_for_reward(out):
    config = split("task", steps=600, task={"repeat": 1}) | {"agent": AGENTS["ppo"] | {"encoder": "mlp"}}
    assert clrl.train(config, out()).results["scores"][-1] == [1]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (toy() | {"agent": {"algorithm": "supervised"}}, "task 't0' is not a data set"),
        (toy(methods={"rehearsal": {"targets": "labels"}}), "needs the labels of a data set, which PPO is not given"),
        (split(agent={"gamma": 0.9}), "gamma has no effect"),
        (split(task_inference="curl"), "a supervised agent steps none"),
    ],
)
def test_what_cannot_work_is_refused(config, message):
    with pytest.raises(clrl.ConfigError, match=message):
        build(config)


@pytest.mark.parametrize(
    ("name", "tasks", "outputs", "told"),
    [
        ("split-mnist-task", 5, 2, True),
        ("split-mnist-domain", 5, 2, False),
        ("split-mnist-class", 5, 10, False),
        ("permuted-mnist", 100, 10, False),
    ],
)
def test_the_presets_are_their_scenarios(name, tasks, outputs, told, tmp_path, monkeypatch):
    (tmp_path / "mnist").mkdir()
    for file, content in idx_files().items():
        (tmp_path / "mnist" / file).write_bytes(content)
    monkeypatch.setenv("CLRL_DATA", str(tmp_path))
    experiment = build({"preset": name})
    assert [task.actions.n for task in experiment.sequence.tasks] == [outputs] * tasks
    assert experiment.schedule.tells_identity == told
