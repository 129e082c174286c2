"""FROMP, iCaRL and brain-inspired replay: their formulas, and what they keep of old classes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal

import clrl
from clrl.agents.collector import Collector
from clrl.learning.method import Visit
from clrl.learning.objective import Objective
from clrl.methods.parts.fitness import Fitness
from clrl.methods.regularization.fromp import most_memorable
from tests.helpers import NEED_LABELS, build, outcome, toy, train_until
from tests.methods.cases import slow_but
from tests.toy_data import split

pytestmark = pytest.mark.usefixtures("no_pictures")
BIR = "brain_inspired_replay"
TINY_VAE = {"latent_size": 4, "batch_size": 16}


class Course:
    """Trains visit by visit, so that a test can look inside the method in between. A task has 40 examples."""

    def __init__(self, name, settings, scenario="class", **more):
        self.experiment = build(split(scenario, {name: settings}, steps=80, **more))
        self.learner, self.method = self.experiment.learner, self.experiment.learner.methods[name]

    def start(self, task):
        """Returns the visit's last pass."""
        experiment = self.experiment
        collector = Collector(experiment.agent, experiment.schedule, None, 0)
        collector.open(experiment.schedule.segments[task], 0)
        self.learner.start_visit(Visit(task, 80, False, examples=40))
        experiences = [each for _ in range(5) for each in collector.collect(16)]
        for experience in experiences:
            self.method.observe(experience)
            experiment.agent.learn([experience])
        return [
            torch.from_numpy(np.concatenate([getattr(e, key) for e in experiences])[40:])
            for key in ("observations", "actions")
        ]

    def finish(self, task):
        last_pass = self.start(task)
        self.learner.end_visit(Visit(task, 80, False, examples=40))
        return last_pass

    def logits(self, states, task=0):
        return self.learner.network(states, task).outputs["policy"].raw

    def features(self, states):
        return self.learner.network(states, 0).activations["trunk.dense2"]

    def jacobian(self, values):
        return (
            torch.stack([self.learner.gradient_of(value) for value in values.flatten()])
            .view(*values.shape, -1)
            .double()
        )


def test_the_most_memorable_are_the_most_uncertain_of_each_class():
    uncertainty, classes = np.array([0.1, 0.9, 0.8, 0.2, 0.7, 0.05]), np.array([1, 0, 0, 1, 0, 1])
    assert most_memorable(uncertainty, classes, 4).tolist() == [1, 3, 2, 0]


def test_fromp_adds_the_papers_gradient():
    course = Course("fromp", {"strength": 3, "memory_size": 12}, "domain")
    states, labels = course.finish(0)
    logits = course.logits(states)
    p, jacobian = logits.softmax(1).detach().double(), course.jacobian(logits)
    hessians = torch.diag_embed(p) - p[:, :, None] * p[:, None, :]
    fisher = torch.einsum("icw,icd,idw->w", jacobian, hessians, jacobian)
    doubt, memory = (p * (1 - p)).sum(1), course.method.anchors[0]["states"]
    chosen = torch.cat([states[labels == each][doubt[labels == each].topk(2).indices] for each in (0, 1)])
    assert torch.equal(memory.unique(dim=0), chosen.unique(dim=0))
    before = course.logits(memory).softmax(1)
    roots = course.jacobian(before).transpose(0, 1)
    kernels = roots / (fisher + 1e-3) @ roots.mT + 1e-6 * torch.eye(4)
    course.start(1)
    now = course.logits(memory).softmax(1)
    expected = 3 * torch.einsum(
        "ci,icw->w", torch.linalg.solve(kernels, (now - before).T.double()), course.jacobian(now)
    )
    ours = course.learner.gradient_of(course.method.loss())
    assert (ours - expected).norm() < 0.01 * expected.norm()
    course.method.project(ours.mul_(1e9))
    assert ours.norm().item() == pytest.approx(1)


@pytest.mark.parametrize(("held", "distinct"), [(1, 1), (80, 40)])
def test_lwf_distils_on_as_much_of_a_data_set_as_it_holds(held, distinct):
    course = Course("lwf", {"states": held, "batch_size": 1000})
    course.finish(0)
    course.start(1)
    assert len(course.method.lesson(0).states.unique(dim=0)) == distinct


def test_icarl_trains_on_exemplars_too_with_the_teachers_sigmoids_for_old_classes():
    course = Course("icarl", {"exemplars_per_class": 5})
    old_states, old_labels = course.finish(0)
    teacher, old = course.learner.copy(), old_labels.unique()
    states, labels = (each.repeat(50, *[1] * (each.dim() - 1)) for each in course.start(1))
    revised = course.method.revise(Objective(1, states, None, labels))
    assert torch.isin(revised.labels, old).float().mean().item() == pytest.approx(10 / 50, abs=0.03)
    label_of = {x.numpy().tobytes(): y for x, y in zip([*old_states, *states], [*old_labels, *labels], strict=True)}
    targets = torch.eye(6)[torch.stack([label_of[x.numpy().tobytes()] for x in revised.observations])]
    targets[:, old] = teacher.outputs(revised.observations, 0)["policy"].raw.sigmoid()[:, old]
    outputs = course.learner.network(revised.observations, 1).outputs
    p = outputs["policy"].raw.sigmoid()
    loss = -(targets * p.log() + (1 - targets) * (1 - p).log()).sum(1).mean()
    torch.testing.assert_close(revised.loss(outputs), loss)


def test_icarl_answers_with_the_nearest_mean_of_its_exemplars():
    course = Course("icarl", {"exemplars_per_class": 5})
    first, first_labels = course.finish(0)
    own = F.normalize(course.features(first[first_labels == first_labels.min()]))
    nearest = first[first_labels == first_labels.min()][(own - own.mean(0)).norm(dim=1).argmin()]
    assert np.array_equal(course.method.exemplars.observations[0], nearest)
    course.finish(1)
    store = course.method.exemplars
    labels = torch.from_numpy(store.task_of(store.used_slots()))
    exemplars, classes = F.normalize(course.features(torch.from_numpy(store.observations))), labels.unique()
    assert len(exemplars) == 20
    means = F.normalize(torch.stack([exemplars[labels == each].mean(0) for each in classes]))
    states = torch.randint(256, (200, 1, 4, 5), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    expected = classes[torch.cdist(F.normalize(course.features(states)), means).argmin(1)]
    assert course.experiment.agent.policy(0, True, 0)(states.numpy(), None).tolist() == expected.tolist()


def test_brain_inspired_replay_adds_the_bounds_and_the_distillation(monkeypatch):
    course = Course(BIR, TINY_VAE | {"gated": 0.25})
    old = torch.cat([course.finish(task)[1] for task in (0, 1)]).unique()
    teacher, feedback = course.learner.copy(), course.method.feedback
    states, labels = course.start(2)
    monkeypatch.setattr("clrl.methods.parts.feedback.normal", lambda _, shape, __: torch.full(shape, 0.5))
    drawn, generate = [], course.method.past_feedback.generate
    course.method.past_feedback.generate = lambda modes, *more: (
        drawn.extend((modes, generate(modes, *more))) or drawn[-1]
    )

    def bound(states, classes):
        mean, log_variance = feedback.posterior(course.features(states)).chunk(2, 1)
        posterior = Normal(mean, (log_variance / 2).exp())
        hidden = latents = mean + 0.5 * posterior.stddev
        modes = Normal(feedback.means, (feedback.log_variances / 2).exp())
        prior = (classes * modes.log_prob(latents[:, None]).sum(2).double().exp()).sum(1).log()
        for layer in feedback.layers:
            hidden = (layer(hidden) * (classes @ layer.gates)).relu()
        errors = F.binary_cross_entropy(feedback.writer(hidden).sigmoid(), states.flatten(1) / 255)
        return errors + (posterior.log_prob(latents).sum(1) - prior).mean() / 20

    course.method.revise(Objective(2, states, None, labels))
    ours, (modes, generated) = course.method.loss(), drawn
    soft = (teacher.outputs(generated, 0)["policy"].raw / 2).softmax(1)
    distillation = F.kl_div((course.logits(generated) / 2).log_softmax(1), soft, reduction="batchmean")
    expected = bound(states, torch.eye(6)[labels]) + 2 * (bound(generated, soft) + distillation)
    assert ours.item() == pytest.approx(expected.item(), rel=1e-4)
    assert (
        torch.isin(modes, old).all()
        and [(layer.gates == 0).sum(1).tolist() for layer in feedback.layers] == [[6] * 6] * 2
    )


@pytest.mark.slow
def test_fromp_keeps_old_classes(out):
    """Plain training keeps only the last of the three tasks."""
    methods = {"fromp": {"memory_size": 12, "strength": 10}}
    run = clrl.train(split("class", methods, steps=1600, agent={"learning_rate": 0.01}), out())
    assert run.results["metrics"]["final_score"] > 0.8


@pytest.mark.parametrize(
    ("scenario", "methods"),
    slow_but(
        [
            ("class", {"icarl": {"exemplars_per_class": 5}}),
            ("task", {BIR: TINY_VAE | {"replay": "features"}}),
            ("domain", {BIR: TINY_VAE | {"gate_by": "task"}}),
        ],
        0,
    ),
)
def test_a_resumed_run_equals_an_unbroken_one(scenario, methods, out):
    config, whole, broken = split(scenario, methods, steps=64, sequence={"cycles": 2}), out(), out()
    clrl.train(config, whole)
    train_until(config, broken, 170)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.parametrize("agent", ["ppo", "dqn", "pqn", "sac"])
@pytest.mark.parametrize("name", NEED_LABELS)
def test_an_rl_agent_is_refused(name, agent):
    with pytest.raises(clrl.ConfigError, match=f"methods.{name}: needs the labels of a data set"):
        build(toy(agent, [name]))


def test_icarl_refuses_a_head_for_each_task():
    with pytest.raises(clrl.ConfigError, match="hide_identity: true"):
        build(split("task", ["icarl"]))


@pytest.mark.parametrize("kwargs", [{"labels": "within_task"}, {"classes": None}])
def test_icarl_refuses_tasks_that_share_their_labels(kwargs):
    with pytest.raises(clrl.ConfigError, match="each task needs classes of its own"):
        build(split("class", {"icarl": {}}, task={"kwargs": kwargs}))


def test_icarl_takes_a_data_set_for_each_task(out):
    config = split("class", ["icarl"], steps=1600, agent={"learning_rate": 0.01})
    config["sequence"]["tasks"] = [f"tests.methods.cases:{name}" for name in ("low", "high")]
    assert clrl.train(config, out()).metrics["final_score"] > 0.9


@pytest.mark.parametrize("method", [{"icarl": {}}, {BIR: TINY_VAE}])
def test_a_method_that_revises_the_objective_trains_with_c_chain_and_the_default_labels(method, out):
    config = split("class", method | {"c_chain": {}})
    del config["sequence"]["tasks"][0]["kwargs"]["labels"]
    assert "loss/agent" in set(clrl.train(config, out()).scalars["tag"])


def test_a_paths_fitness_on_a_data_set_is_its_accuracy():
    experiment = build(split("task", {}))
    collector, fitness = Collector(experiment.agent, experiment.schedule, None, 0), Fitness()
    collector.open(experiment.schedule.segments[0], 0)
    (batch,) = collector.collect(16)
    fitness.add(batch, experiment.learner)
    guesses = experiment.learner.network(torch.from_numpy(batch.observations), 0).outputs["policy"].raw.argmax(1)
    assert 1 > fitness.estimate() * 1.01 == pytest.approx((guesses.numpy() == batch.actions).mean())
