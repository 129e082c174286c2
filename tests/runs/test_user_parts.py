"""Mistakes in a user's method, and methods that never act."""

import numpy as np
import pytest
import torch

import clrl
from tests.helpers import AGENTS, build, outcome, toy, train_until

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


class Aliased(Anchored):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.anchor = self.learner.parameters.values


class Hookless(clrl.Method):
    def regularize(self):
        return self.learner.parameters.values.square().sum()


class CountingSteps(Projected):
    kept, step = ("step",), 0

    def round_end(self):
        self.step += 1


class ListOfHeads(clrl.Method):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.heads = [torch.nn.Linear(4, 4)]

    def loss(self):
        return self.heads[0](torch.ones(4)).square().sum()


class Stepped(Projected):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.optimizer = torch.optim.Adam(self.projector.parameters())

    def loss(self):
        outputs = self.learner.predict(torch.ones(1, 4), 0).outputs["policy"].raw
        return (self.projector(torch.ones(4))[:3] - outputs).square().sum()

    def after_step(self, step):
        self.optimizer.step()
        self.optimizer.zero_grad()
        return []


class KeptStepped(Stepped):
    kept = ("projector", "optimizer")


class Mean:
    value = 0.0

    def push(self, value):
        self.value += (value - self.value) / 10


class Pushing(clrl.Method):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.mean = Mean()

    def penalize(self, gradient):
        self.mean.push(float(gradient.mean()))
        gradient -= self.mean.value


class Noisy(clrl.Method):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.noise = np.random.default_rng(0)

    def penalize(self, gradient):
        gradient += self.noise.normal()


class Annealed(clrl.Method):
    updates = 0

    def revise(self, objective):
        self.updates += 1
        return objective

    def penalize(self, gradient):
        gradient /= self.updates


class Remembering:
    def task_end(self, visit):
        self.anchor = self.learner.parameters.values.clone()

    def penalize(self, gradient):
        gradient -= getattr(self, "anchor", None) is not None and self.anchor


class Mixed(Remembering, clrl.Method):
    pass


class Tidy(clrl.Method):
    """Nothing here is lost by a resume, unless the run starts from other weights than its own."""

    def __init__(self, settings, learner, rng):
        super().__init__(settings, learner, rng)
        self.weights, self.noise = learner.parameters.values, rng
        self.remember()

    def remember(self):
        self.initial = self.learner.parameters.values.clone()

    def importances(self):
        return 1.0

    @property
    def strength(self):
        return self.importances() * self.noise.random()

    def penalize(self, gradient):
        self.pull = self.weights - self.initial
        gradient += self.strength * self.pull

    def round_end(self):
        self.weights.mul_(0.99)

    def scalars(self):
        return {"pull": self.size()}

    def size(self):
        return float(self.pull.norm())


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
        (Aliased, r"kept = \('anchor',\)"),
        (Hookless, "never uses 'regularize'"),
        (CountingSteps, r"nothing steps the weights of self\.projector"),
        (ListOfHeads, r"nothing steps the weights of self\.heads"),
        (Stepped, r"kept = \('optimizer', 'projector'\)"),
        (Pushing, r"kept = \('mean',\)"),
        (Noisy, r"kept = \('noise',\)"),
        (Annealed, r"kept = \('updates',\)"),
        (Mixed, r"kept = \('anchor',\)"),
    ],
)
def test_a_silent_mistake_is_refused_before_training(method, message):
    with pytest.raises(clrl.ConfigError, match=f"methods.mine: {method.__name__}: .*{message}"):
        build(using(method))


@pytest.mark.parametrize("method", [Counting, type("Cached", (Anchored,), {"caches": ("anchor",)})])
def test_what_is_only_logged_or_cached_need_not_be_kept(method):
    assert isinstance(build(using(method)).learner.methods["mine"], method)


class Logging:
    def scalars(self):
        return {"rate": self.learner.optimizer.learning_rate}


@pytest.mark.parametrize("agent", AGENTS)
def test_what_a_built_in_agent_trains_by_itself_is_no_fault_of_its_subclass(agent):
    clrl.register_agent("mine", type("Mine", (Logging, type(build(toy(agent)).agent)), {}))
    assert type(build(toy(agent, settings={"algorithm": "mine"})).agent).__name__ == "Mine"


def test_a_method_that_works_only_at_boundaries_needs_them():
    shrinking = type(
        "Shrinking", (clrl.Method,), {"task_end": lambda self, _: self.learner.parameters.values.mul_(0.5)}
    )
    with pytest.raises(clrl.ConfigError, match="needs task boundaries"):
        build(using(shrinking, sequence={"hide_boundaries": True}))


@pytest.mark.parametrize("method", [KeptAnchor, Tidy, pytest.param(KeptStepped, marks=pytest.mark.slow)])
def test_a_method_that_is_accepted_resumes_exactly(method, out):
    whole = clrl.train(using(method), out())
    train_until(using(method), broken := out(), 100)
    assert outcome(clrl.resume(broken).path) == outcome(whole.path)
    assert (whole.results["costs"][0]["stored_bytes"] > 0) == bool(method.kept)
    assert "never acted" not in str(whole.results["warnings"])


def test_a_copy_of_the_first_weights_must_be_kept_if_those_come_from_another_run(out):
    parent = str(clrl.train(toy(seed=1), out()).path)
    with pytest.raises(clrl.ConfigError, match=r"kept = \('initial',\)"):
        build(using(Tidy, init_from=parent))
    config = using(type("Kept", (Tidy,), {"kept": ("initial",)}), init_from=parent)
    train_until(config, broken := out(), 100)
    assert outcome(clrl.resume(broken).path) == outcome(clrl.train(config, out()).path)


def test_a_run_that_was_stored_before_such_a_refusal_can_still_be_played(out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("clrl.runs.user_parts._not_kept", lambda *_: ())
        run = clrl.train(using(Anchored), out())
    assert [each["return"] for each in clrl.evaluate(run.path)["tasks"].values()] == run.results["returns"][-1]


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
