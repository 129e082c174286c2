"""Mistakes in a user's method, and methods that never act."""

import pytest
import torch

import clrl
from tests.helpers import build, outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures", "own_registries")


class Misnamed(clrl.Method):
    def on_task_end(self, visit):
        pass


class Misspelt(clrl.Method):
    def penalty(self, gradient):
        gradient += 1


class Miscalled(clrl.Method):
    def task_end(self):
        pass


class Misdeclared(clrl.Method):
    needs = frozenset({"boundary"})


class Anchored(clrl.Method):
    anchor = None

    def task_end(self, visit):
        self.anchor = self.learner.parameters.values.clone()

    def penalize(self, gradient):
        if self.anchor is not None:
            gradient += self.pull()

    def pull(self):
        return self.learner.parameters.values - self.anchor


class Appending(clrl.Method):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.memory = {0: [], 1: []}

    def observe(self, experience):
        self.memory[experience.task].append(experience.observations[0])

    def loss(self):
        return self.learner.predict(torch.tensor(self.memory[0][-1:]), 0).outputs["policy"].entropy().mean()


class OnlySaving(Anchored):
    def state_dict(self):
        return {"anchor": self.anchor}


class Projected(clrl.Method):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.projector = torch.nn.Linear(4, 4)

    def loss(self):
        return self.projector(torch.ones(4)).square().sum()


class KeptAnchor(Anchored):
    kept = ("anchor",)


class HalfKept(Anchored):
    kept, visits = ("visits",), 0


class HalfSaved(Anchored):
    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class Counting(clrl.Method):
    rounds = 0

    def round_end(self):
        self.rounds += 1

    def scalars(self):
        return {"rounds": self.rounds}


def using(method, **more):
    clrl.register_method("mine", method)
    return toy(methods=["mine"], **more)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Misnamed, "never uses 'on_task_end'. Did you mean 'task_end'"),
        (Misspelt, "never uses 'penalty'. Did you mean 'penalize'"),
        (Miscalled, r"must be task_end\(self, visit\)"),
        (Misdeclared, "Did you mean 'boundaries'"),
        (Anchored, r"kept = \('anchor',\)"),
        (Appending, r"kept = \('memory',\)"),
        (HalfKept, r"self\.anchor"),
        (HalfSaved, r"self\.anchor"),
        (OnlySaving, "no load_state_dict"),
        (Projected, r"nothing steps the weights of self\.projector"),
    ],
)
def test_a_silent_mistake_is_refused_before_training(method, message):
    with pytest.raises(clrl.ConfigError, match=f"methods.mine: {method.__name__}: .*{message}"):
        build(using(method))


@pytest.mark.parametrize("method", [Counting, type("Cached", (Anchored,), {"caches": ("anchor",)})])
def test_what_is_only_logged_or_cached_need_not_be_kept(method):
    assert isinstance(build(using(method)).learner.methods["mine"], method)


def test_a_method_that_works_only_at_boundaries_needs_them():
    shrinking = type(
        "Shrinking", (clrl.Method,), {"task_end": lambda self, _: self.learner.parameters.values.mul_(0.5)}
    )
    with pytest.raises(clrl.ConfigError, match="needs task boundaries"):
        build(using(shrinking, sequence={"hide_boundaries": True}))


def test_the_remedy_for_lost_state_works(out):
    whole = clrl.train(using(KeptAnchor), out())
    train_until(using(KeptAnchor), broken := out(), 100)
    assert outcome(clrl.resume(broken).path) == outcome(whole.path)
    assert whole.results["costs"][0]["stored_bytes"] > 0 and "never acted" not in str(whole.results["warnings"])


@pytest.mark.parametrize(
    ("changes", "idle"),
    [
        ({}, []),
        ({"tasks": 1}, ["ewc", "rehearsal"]),
        ({"methods": {"redo": {"every": 10_000}, "l2_init": {}}}, ["redo"]),
        ({"methods": ["ewc"], "task_inference": "forget_me_not"}, ["ewc"]),
    ],
)
def test_a_method_that_never_acted_is_named(changes, idle, out):
    warnings = clrl.train(toy(**{"methods": ["ewc", "rehearsal"]} | changes), out()).results["warnings"]
    assert [each.split()[2] for each in warnings if "never acted" in each] == idle
