from dataclasses import replace

import pytest
import torch

from clrl import Edit, Method, RunError, Settings
from tests.helpers import build, nudge, random_states, toy


@pytest.mark.parametrize(("kind", "reference"), [("adam", torch.optim.Adam), ("sgd", torch.optim.SGD)])
def test_the_optimizer_matches_torchs(kind, reference):
    settings = {"optimizer": kind, "weight_decay": 0.1, "betas": [0.8, 0.9], "adam_eps": 1e-8}
    learner = build(toy(tasks=1, settings=settings)).learner
    twin = learner.parameters.values.clone().requires_grad_()
    optimizer = reference([twin], lr=3e-3, weight_decay=0.1, **({"betas": (0.8, 0.9)} if kind == "adam" else {}))
    for seed in range(5):
        nudge(learner, seed=seed)
        twin.grad = learner.parameters.gradient.clone()
        optimizer.step()
    torch.testing.assert_close(learner.parameters.values, twin.detach())


def test_an_idle_head_stays_still_and_a_new_one_starts_with_normal_steps():
    learner = build(toy("dqn", settings={"weight_decay": 0.1})).learner
    old, new = (head.weight for head in learner.network.towers["trunk"].heads["q"])
    untouched = new.clone()
    for seed in range(150):
        nudge(learner, 0, seed)
    assert torch.equal(new, untouched)
    finished = old.clone()
    nudge(learner, 1)
    assert torch.equal(old, finished)
    assert (new - untouched).abs().max().item() == pytest.approx(3e-3, rel=0.01)


def test_a_penalty_is_clipped_with_the_rest():
    class Heavy(Method):
        def penalize(self, gradient):
            gradient.add_(1000)

    learner = build(toy()).learner
    learner.attach("heavy", Heavy(Settings(), learner, None))
    nudge(learner)
    assert learner.parameters.gradient.norm().item() == pytest.approx(0.5, rel=1e-4)


def test_frozen_weights_resist_momentum_decay_and_edits():
    learner = build(toy(tasks=1, settings={"weight_decay": 0.1})).learner
    nudge(learner)
    values = learner.parameters.values
    free = (torch.arange(len(values)) % 2).float()

    class Freezer(Method):
        def mobility(self):
            return free

    learner.attach("freezer", Freezer(Settings(), learner, None))
    before = values.clone()
    nudge(learner, seed=1)
    learner.apply([Edit(torch.arange(4), torch.full((4,), 9.0))])
    assert torch.equal(values[::2], before[::2]) and values[1] == values[3] == 9


def test_the_first_figure_that_is_not_finite_is_named():
    class Broken(Method):
        def loss(self):
            return self.learner.predict(self.learner.blank(), 0).outputs["value"].raw.sum() * float("nan")

    learner = build(toy()).learner
    learner.attach("broken", Broken(Settings(), learner, None))
    nudge(learner)
    with pytest.raises(RunError, match="loss/broken is NaN"):
        learner.metrics.settle()


@pytest.mark.parametrize("is_reset", [True, False])
def test_an_edit_spares_frozen_weights_and_listeners_hear_only_of_real_changes(is_reset, monkeypatch):
    learner, heard = build(toy()).learner, []
    values, before = learner.parameters.values, learner.parameters.values.clone()
    monkeypatch.setattr(learner, "mobility", lambda: (torch.arange(len(values)) != 1).float())
    learner.attach("listener", Method(None, learner, None))
    learner.methods["listener"].on_edit = heard.append
    learner.apply([Edit(torch.arange(3), torch.full((3,), 7.0), is_reset)])
    assert values[:3].tolist() == [7, before[1].item(), 7]
    (edit,) = heard
    assert torch.equal(edit.values, values[edit.indices]) and not (is_reset and 1 in edit.indices)


def test_a_loss_that_predicts_another_task_moves_that_tasks_head():
    learner = build(toy("dqn")).learner
    other, states = learner.network.towers["trunk"].heads["q"][0].weight, random_states(learner, 4)
    before = other.clone()
    learner.minimize(states, 1, lambda _: learner.predict(states, 0).outputs["q"].raw.square().mean())
    assert not torch.equal(other, before)


def test_a_users_revised_loss_reaches_the_weights_by_autograd():
    norms = []

    class Measuring(Method):
        def revise(self, objective):
            def loss(outputs):
                norms.append(self.learner.gradient_of(value := objective.loss(outputs)).norm())
                return value

            return replace(objective, loss=loss)

    learner = build(toy()).learner
    learner.attach("measuring", Measuring(Settings(), learner, None))
    nudge(learner)
    assert norms[0].item() == pytest.approx(learner.scalars()["train/gradient_norm"])
