import copy

import numpy as np
import pytest
import torch
from scipy.integrate import quad

import clrl
from clrl.learning.method import Edit
from clrl.learning.optimizers.trac import TRAC
from tests.helpers import build, nudge, outcome, toy, train_until

CHOICES = {
    "adamw": (torch.optim.AdamW, {}),
    "rmsprop": (torch.optim.RMSprop, {"momentum": 0.5}),
    "radam": (torch.optim.RAdam, {}),
    "sgd": (torch.optim.SGD, {"momentum": 0.9}),
    "torch.optim.NAdam": (torch.optim.NAdam, {}),
    "Adagrad": (torch.optim.Adagrad, {}),
}
every_optimizer = pytest.mark.parametrize("name", CHOICES)


class Perturbed(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def step(self):
        for weight in self.param_groups[0]["params"]:
            self.move(weight, self.param_groups[0]["lr"])

    def move(self, weight, rate):
        if weight.grad is not None:
            weight.data.sub_(rate * (weight.grad + torch.randn_like(weight)))


class Rebinding(Perturbed):
    def move(self, weight, rate):
        if weight.grad is not None:
            weight.data = weight.data - rate * weight.grad


class Careless(Perturbed):
    def move(self, weight, rate):
        weight.data.sub_(rate * weight.grad)


class Shrinking(Perturbed):
    def move(self, weight, rate):
        weight.data.mul_(1 - rate)


def config(name, methods=()):
    settings = {"optimizer": name, "optimizer_kwargs": CHOICES[name][1], "weight_decay": 0.1, "max_grad_norm": None}
    return toy("dqn", methods, settings=settings)


@every_optimizer
def test_steps_as_torchs_class_does_and_leaves_an_idle_head_alone(name):
    learner = build(config(name)).learner
    used = learner.network.trainable(0)
    idle = [each for each in learner.network.trainable(1) if not any(each is other for other in used)]
    nudge(learner, task=1)
    learner.optimizer.reset()
    twins, before = [each.detach().clone() for each in used], [each.detach().clone() for each in idle]
    reference = CHOICES[name][0](twins, lr=3e-3, weight_decay=0.1, **CHOICES[name][1])
    for seed in range(7):
        nudge(learner, seed=seed)
        for twin, parameter in zip(twins, used, strict=True):
            twin.grad = parameter.grad.clone()
        reference.step()
    torch.testing.assert_close(used, twins)
    assert idle and all(map(torch.equal, idle, before))


@every_optimizer
def test_a_frozen_weight_stays_still(name, monkeypatch):
    learner = build(config(name)).learner
    nudge(learner)
    values, before = learner.parameters.values, learner.parameters.values.clone()
    monkeypatch.setattr(learner, "mobility", lambda: (torch.arange(len(values)) >= 10).float())
    nudge(learner, seed=1)
    assert torch.equal(values[:10], before[:10]) and (values[10:20] != before[10:20]).all()


@pytest.mark.parametrize("name", [name for name in CHOICES if name != "Adagrad"])
def test_a_reset_weight_loses_its_momentum(name):
    learner = build(config(name)).learner
    for seed in range(3):
        nudge(learner, seed=seed)
    learner.apply([Edit(torch.arange(4), torch.zeros(4))])
    learner.parameters.gradient.zero_()
    before = copy.deepcopy(learner.parameters.values)
    learner.optimizer.step([0])
    assert not learner.parameters.values[:4].any() and (learner.parameters.values != before)[4:8].all()


@pytest.mark.usefixtures("no_pictures")
@every_optimizer
def test_resumes_exactly(name, out):
    chosen, whole, broken = config(name, ["continual_backprop", "ewc"]), out(), out()
    clrl.train(chosen, whole)
    train_until(chosen, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.usefixtures("no_pictures", "own_registries")
def test_a_users_optimizer_may_draw_noise_and_wins_over_a_built_in_of_its_name(out):
    clrl.register_optimizer("AdamW", Perturbed)
    assert type(build(toy(settings={"optimizer": "AdamW"})).learner.optimizer._stock) is Perturbed
    clrl.register_optimizer("perturbed", Perturbed)
    chosen, whole, broken = toy("dqn", settings={"optimizer": "perturbed"}), out(), out()
    clrl.train(chosen, whole)
    train_until(chosen, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


def test_trac_follows_its_definition_and_reaches_the_minimum():
    def erfi(x):
        return 2 / np.sqrt(np.pi) * quad(lambda t: np.exp(t * t), 0, x)[0]

    start, goal = torch.tensor([[1.0, -2, 0], [2, 1, -1]], dtype=torch.float64)
    ours, base = start.clone().requires_grad_(), start.clone().requires_grad_()
    trac, adam = TRAC([ours], 0.05), torch.optim.Adam([base], 0.05)
    tuners = dict.fromkeys((0.9, 0.99, 0.999, 0.9999, 0.99999, 0.999999), (1e-08, 0.0))
    for _ in range(150):
        ours.grad, base.grad = ours.detach() - goal, ours.detach() - goal
        slope = float(base.grad @ (base.detach() - start))
        tuners = {b: (b * total - slope, b * b * square + slope**2) for b, (total, square) in tuners.items()}
        scale = sum(1e-8 * erfi(total / (np.sqrt(2 * square) + 1e-8)) for total, square in tuners.values())
        for optimizer in (trac, adam):
            optimizer.step()
        torch.testing.assert_close(ours, start + max(0, scale / erfi(0.5**0.5)) * (base - start))
    assert (ours - goal).norm() < 0.1 * (start - goal).norm()


# The toy runs are too short for a scale of 1e-8 to grow.
QUICK_TRAC = {"optimizer": "trac", "optimizer_kwargs": {"initial_scale": 0.1}}


def test_trac_leaves_idle_heads_and_reset_weights_where_they_are():
    learner = build(toy("dqn", settings=QUICK_TRAC)).learner
    head = learner.network.towers["trunk"].heads["q"][1].weight
    for task in (1, 1, 1, 0):
        idle = head.detach().clone()
        nudge(learner, task)
    learner.apply([Edit(torch.arange(4), torch.ones(4))])
    learner.parameters.gradient.zero_()
    before = learner.parameters.values.clone()
    learner.optimizer.step([0])
    assert torch.equal(head, idle) and (learner.parameters.values != before)[:8].tolist() == [False] * 4 + [True] * 4


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(("agent", "rule"), [("ppo", "reset"), ("dqn", "keep"), ("pqn", "keep"), ("sac", "keep")])
def test_trac_trains_every_agent_and_resumes_exactly(agent, rule, out):
    chosen = toy(agent, ["continual_backprop"], settings=QUICK_TRAC | {"boundary": {"optimizer": rule}})
    whole, broken = out(), out()
    clrl.train(chosen, whole)
    train_until(chosen, broken, 100)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.parametrize(
    ("settings", "methods", "message"),
    [
        ({"optimizer": "LBFGS"}, [], "without a closure"),
        ({"optimizer": "Adafactor"}, ["redo"], "methods.redo: resets weights"),
        ({"optimizer": "trac", "optimizer_kwargs": {"discounts": [2]}}, [], "discounts must lie"),
        ({"optimizer": "adamm"}, [], "Did you mean 'adam"),
        ({"optimizer": "rmsprop", "betas": [0.5, 0.9]}, [], "RMSprop would not read it"),
        ({"optimizer_kwargs": {"amsgrd": True}}, [], "Did you mean 'amsgrad'"),
        ({"optimizer": {"name": "adamw"}}, [], "arguments go under agent.optimizer_kwargs"),
        ({"optimizer": f"{__name__}:Rebinding"}, [], "Change them in place"),
        ({"optimizer": f"{__name__}:Careless"}, [], "skip those whose grad is None"),
        ({"optimizer": f"{__name__}:Shrinking"}, [], "idle heads would drift"),
        ({"optimizer_kwargs": {"lr": 1}}, [], "set agent.learning_rate"),
    ],
)
def test_refusals_give_the_reason(settings, methods, message):
    with pytest.raises(clrl.ConfigError, match=message):
        build(toy("dqn", methods, settings=settings))
