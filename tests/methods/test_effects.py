"""Each method does what it is for, and no longer does once its training hooks are disabled."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import clrl
from clrl.data.experience import Experience
from clrl.learning.method import Edit, Visit
from tests.helpers import METHODS, NEED_LABELS, SMALL, build, random_states, toy
from tests.methods.cases import disable_hooks
from tests.toy_data import split

pytestmark = pytest.mark.usefixtures("no_pictures")
ROUNDS, UPDATES, ROWS = 10, 6, 64


class Course:
    """Two tasks with one head, unless the method brings more. Their states overlap, and their answers differ."""

    def __init__(self, name=None, settings=None, **agent):
        methods = {name: SMALL.get(name, {}) | (settings or {})} if name else {}
        agent = {"learning_rate": 0.02, "max_grad_norm": None, "task_identity": "input"} | agent
        self.learner = build(toy("ppo", methods, settings=agent)).learner
        self.method = self.learner.methods.get(name)

    def examples(self, task, seed):
        states = random_states(self.learner, ROWS, seed)
        return states, states[:, :3].argmax(1) if task == 0 else states[:, 1:].argmin(1)

    def visit(self, task):
        learner, visit = self.learner, Visit(task, ROUNDS * ROWS, is_last=False)
        learner.start_visit(visit)
        for seed in range(ROUNDS):
            states, labels = self.examples(task, seed)
            rows, never = states.numpy(), np.zeros(ROWS, bool)
            for method in learner.methods.values():
                method.observe(Experience(task, 1, rows, labels.numpy(), np.zeros(ROWS, "f"), rows, never, never))
            for _ in range(UPDATES):
                learner.minimize(states, task, lambda outputs, y=labels: F.cross_entropy(outputs["policy"].raw, y))
            for method in learner.methods.values():
                method.round_end()
        learner.end_visit(visit)
        return self

    def policy(self, task):
        return self.learner.deployed_model().infer(self.examples(task, 99)[0], task).outputs["policy"]

    def accuracy(self, task):
        return (self.policy(task).mode() == self.examples(task, 99)[1].numpy()).mean()

    def weights(self):
        return [layer.weight.detach() for layer in self.learner.network.hidden_layers()[:2]]


def forgetting(course):
    before = course.visit(0).policy(0)
    assert course.accuracy(0) > 0.75
    return course.visit(1).policy(0).divergence(before).mean().item()


@functools.cache
def without_a_method(measure, **agent):
    return measure(Course(**agent))


def lowers(measure, share, agent=None, **settings):
    """The figure falls below that share of plain training's."""

    def check(name):
        course = Course(name, settings, **agent or {})
        assert measure(course) < share * without_a_method(measure, **agent or {})
        return course

    return check


def retains(share=0.4, agent=None, **settings):
    def check(name):
        assert lowers(forgetting, share, agent, **settings)(name).accuracy(1) > 0.45, "chance is a third"

    return check


def isolates(tolerance=0.0, **settings):
    """A finished task is safe from the next one, and even from another method that rewrites every weight."""

    def check(name):
        course = Course(name, settings).visit(0)
        before, learner = course.policy(0).probs, course.learner
        assert course.accuracy(0) > 0.75 and course.visit(1).accuracy(1) > 0.6
        learner.start_visit(Visit(1, ROWS, is_last=True))
        values = learner.parameters.values
        learner.apply([Edit(torch.arange(len(values)), 0.5 * values, is_reset=False)])
        assert (course.policy(0).probs - before).abs().mean() <= tolerance

    return check


def dormant_units(course):
    first = course.learner.network.hidden_layers()[0]
    first.bias.data[:8] = -100
    activations = course.visit(0).learner.infer(course.examples(0, 99)[0], 0).activations
    return (~activations[first.name].any(0)).sum().item()


def growth(course):
    return course.visit(0).weights()[1].norm().item() - Course().weights()[1].norm().item()


def skew(course):
    weight = course.visit(0).weights()[1]
    return (weight @ weight.T - 2 * torch.eye(len(weight))).norm().item()


def churn(course):
    """Under a batch of noise, as an agent's gradient mostly is."""
    course.visit(0).learner.start_visit(Visit(0, ROWS, is_last=True))
    learner, (states, labels), steps = course.learner, course.examples(0, 0), []
    for method in learner.methods.values():
        method.observe(Experience(0, 1, states.numpy(), labels.numpy(), *[np.zeros(ROWS)] * 4))
    for seed in range(40):
        before, noise = course.policy(0), course.examples(0, 100 + seed)[1]
        learner.minimize(states, 0, lambda outputs, y=noise: F.cross_entropy(outputs["policy"].raw, y))
        steps.append(course.policy(0).divergence(before).mean().item())
    return np.mean(steps)


def gates(name):
    retains(gated=0.5)(name)
    course = Course(name, {"gated": 0.75})
    used = [course.visit(task).method.scalars()["capacity/in_use"] for task in (0, 1)]
    assert used[0] == 0.25 < used[1] <= 0.5


def keeps_classes(**settings):
    """Plain training keeps only the last of the three tasks."""

    def check(name):
        run = clrl.train(split("class", {name: settings}, steps=1600, agent={"learning_rate": 0.01}), "run")
        assert run.metrics["final_score"] > 0.8

    return check


HEADS = {"task_identity": "head"}
TRANSFER = {"transfer_steps": 100, "learning_rate": 0.02}
MEMORY = {"memory_size": 256}
EFFECTS = {
    **dict.fromkeys(("ewc", "si", "mas", "imm"), retains(agent=HEADS)),
    "l2": retains(agent=HEADS, strength=1),
    "fromp": retains(agent=HEADS, strength=0.1, memory_size=32, candidates=128, batch_size=32),
    **dict.fromkeys(("lwf", "ebll"), retains()),
    "pseudo_rehearsal": retains(generator="noise", pool_size=256, batch_size=64),
    "repr": retains(generator="noise", generator_states=256, **TRANSFER),
    "dmc": retains(states=256, **TRANSFER),
    "gdumb": retains(**MEMORY, **TRANSFER),
    **dict.fromkeys(("rehearsal", "gem"), retains(**MEMORY)),
    # Adam rescales each entry of the gradient, which undoes much of a single projection.
    "agem": retains(0.6, {"optimizer": "sgd", "learning_rate": 0.2}, **MEMORY),
    "clear": retains(policy_cloning=10, **MEMORY),
    "progress_compress": retains(agent=HEADS, states=64, **TRANSFER),
    "vcl": retains(agent=HEADS),
    "xdg": gates,
    **dict.fromkeys(("separate", "progressive", "packnet"), isolates()),
    "pathnet": isolates(modules=5),
    "den": isolates(max_drift=0),
    "hat": isolates(0.02),
    **dict.fromkeys(("continual_backprop", "redo"), lowers(dormant_units, 0.5)),
    "shrink_perturb": lowers(growth, 0.5, shrink=0.9),
    "l2_init": lowers(growth, 0.5, strength=0.1),
    "normalize_project": lowers(growth, 0.01),
    "parseval": lowers(skew, 0.3),
    "c_chain": lowers(churn, 0.7, strength=1),
    "icarl": keeps_classes(),
    "brain_inspired_replay": keeps_classes(latent_size=4, batch_size=16, learning_rate=0.01),
}


@pytest.fixture(params=METHODS + NEED_LABELS)
def name(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


def test_a_method_has_its_effect(name):
    EFFECTS[name](name)


@pytest.mark.slow
def test_without_its_training_hooks_it_has_none(name, monkeypatch):
    """A network of its own stays, so a method cannot pass merely by having other weights."""
    disable_hooks(name, monkeypatch)
    with pytest.raises(AssertionError):
        EFFECTS[name](name)
