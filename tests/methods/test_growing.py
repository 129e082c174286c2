"""PathNet and DEN, which change their structure in the middle of a visit."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import clrl
from clrl.learning.method import Visit
from clrl.methods.parts.fitness import Fitness
from clrl.methods.structure.den import SETTLE
from clrl.methods.structure.pathnet import mutated
from tests.helpers import IMAGE, build, nudge, random_experience, random_states, scramble, toy

pytestmark = pytest.mark.usefixtures("no_pictures")


def play(learner, steps, reward=0.0):
    (method,) = learner.methods.values()
    method.observe(replace(random_experience(learner, steps), rewards=np.full(steps, reward)))
    method.round_end()


def outputs(learner, task):
    return torch.cat([each.raw for each in learner.infer(random_states(learner, 8), task).outputs.values()], 1)


@pytest.mark.parametrize(
    ("agent", "env"), [("ppo", {"continuous": True}), ("dqn", {}), ("ppo", IMAGE)], ids=["ppo", "dqn", "cnn"]
)
@pytest.mark.parametrize("methods", [{"pathnet": {"modules": 5}}, {"den": {"max_drift": 0}}], ids=["pathnet", "den"])
def test_a_finished_tasks_outputs_never_change_by_a_bit(methods, agent, env):
    settings = {"weight_decay": 0.01, "task_gains": agent == "dqn"}
    learner, learned = build(toy(agent, methods, tasks=3, env=env, settings=settings)).learner, []
    for task in range(3):
        learner.start_visit(Visit(task, 80, is_last=False))
        untrained = outputs(learner, task)
        for seed in range(10):
            nudge(learner, task, seed)
            play(learner, 8)
        learner.end_visit(Visit(task, 80, is_last=False))
        learned.append(outputs(learner, task))
        assert not torch.equal(untrained, learned[-1])
    learner.start_visit(Visit(0, 80, is_last=True))
    nudge(learner, 0)
    assert [torch.equal(outputs(learner, task), learned[task]) for task in range(3)] == [False, True, True]


def test_fitness_prefers_long_episodes_only_where_steps_are_rewarded():
    assert Fitness(1000, 40, 1000).estimate() == 20 < Fitness(1000, 0, 1000).estimate() == 100
    assert Fitness(-1000, 0, 1000).estimate() < Fitness(-1000, 40, 1000).estimate()
    assert Fitness(500, 20, 500).estimate() == 20


def test_a_layer_is_the_mean_of_the_distinct_modules_on_the_path():
    learner = build(toy("dqn", ["pathnet"])).learner
    scramble(learner)
    network, states = learner.network, random_states(learner, 4)
    network.paths[1] = torch.tensor([[2, 0], [1, 1]])
    first, second = network.hidden_layers()
    run = lambda module, inputs: (inputs @ module.weight.T + module.bias).relu()  # noqa: E731
    expected = run(second.siblings[0], (run(first, states) + run(first.siblings[1], states)) / 2)
    torch.testing.assert_close(network(states, 1).activations[second.name], expected)


def test_a_gene_mutates_by_up_to_two_at_one_over_the_number_of_genes():
    rng = np.random.default_rng(0)
    genes = np.stack([mutated(np.zeros((2, 3), int), 10, rng) for _ in range(3000)])
    shares = np.bincount(genes.ravel(), minlength=10) / genes.size
    np.testing.assert_allclose(shares, [1 - 4 / 30, 1 / 30, 1 / 30, 0, 0, 0, 0, 0, 1 / 30, 1 / 30], atol=0.006)


@pytest.mark.parametrize("winner", [0, 1])
def test_the_fitter_path_replaces_its_rival_and_is_kept(winner, monkeypatch):
    monkeypatch.setattr("clrl.methods.structure.pathnet.mutated", lambda path, *_: path)
    learner = build(toy("dqn", {"pathnet": {"population": 2, "tournaments": 1, "search": 0.5}})).learner
    learner.start_visit(Visit(0, 40, is_last=False))
    played = []
    for turn in (0, 1):
        played.append(learner.network.paths[0].tolist())
        for _ in range(2):
            assert learner.network.paths[0].tolist() == played[-1]
            play(learner, 5, reward=turn == winner)
    play(learner, 20)
    assert played[0] != played[1] and learner.network.paths[0].tolist() == played[winner]
    assert learner.methods["pathnet"].population.tolist() == [played[winner]] * 2


def test_only_the_path_trains_and_the_other_modules_are_drawn_again():
    learner = build(toy("dqn", ["pathnet"], settings={"weight_decay": 0.1})).learner
    modules = learner.network.all_modules()

    def changed_by(action):
        before = [module.weight.clone() for module in modules]
        action()
        return {
            module for module, weight in zip(modules, before, strict=True) if not torch.equal(module.weight, weight)
        }

    learner.start_visit(Visit(0, 8, is_last=False))
    path = set(learner.network.path_modules(0))
    assert changed_by(lambda: nudge(learner)) == path
    learner.end_visit(Visit(0, 8, is_last=False))
    assert changed_by(lambda: learner.start_visit(Visit(1, 8, is_last=True))) == set(modules) - path


def den_on_its_second_task(**settings):
    """The first task has units 0 to 7 of each layer."""
    learner = build(toy("dqn", {"den": settings}, settings={"activation_fn": "tanh"})).learner
    learner.start_visit(Visit(0, 100, is_last=False))
    scramble(learner)
    learner.end_visit(Visit(0, 100, is_last=False))
    learner.start_visit(Visit(1, 100, is_last=True))
    return learner, *learner.network.hidden_layers()


def units(mask):
    return mask.nonzero().ravel().tolist()


def test_den_retrains_only_the_units_that_feed_the_new_head():
    learner, first, second = den_on_its_second_task(stiffness=3)
    head, method = learner.network.towers["trunk"].heads["q"][1], learner.methods["den"]
    torch.testing.assert_close(method.loss(), 1e-5 * head.weight.abs().sum())
    head.weight.data.fill_(0.01)[0, [2, 12]] = 1
    second.weight.data[2] = 0.01
    second.weight.data[2, [1, 5]] = -1
    play(learner, 10)
    before = first.weight.clone(), second.weight.clone()
    nudge(learner, 1)
    assert units((first.weight != before[0]).any(1)) == [1, 5] and units((second.weight != before[1]).any(1)) == [2]
    method.penalize(pull := torch.zeros_like(learner.parameters.values))
    torch.testing.assert_close(learner.parameters.view(pull, first.weight), 2 * 3 * (first.weight - before[0]))


@pytest.mark.parametrize(("reward", "last"), [(0, 16), (1, 10)])
def test_den_splits_what_drifted_and_grows_unless_the_return_suffices(reward, last):
    learner, first, second = den_on_its_second_task(cutoff=0, max_drift=0.5, sufficient_return=50)
    old, kept = outputs(learner, 0), first.weight.detach().clone()
    play(learner, 10)
    first.weight.data[[3, 6]] += 1
    second.bias.data[[0, 1]] -= 1
    drifted = outputs(learner, 1)
    play(learner, 20, reward)
    assert units(first.reads[1]) == [0, 1, 2, 4, 5, 7, *range(8, last)] and units(first.reads[0]) == list(range(8))
    assert units(second.reads[1]) == list(range(2, last)) and torch.equal(first.weight[:8], kept[:8])
    torch.testing.assert_close((outputs(learner, 0), outputs(learner, 1)), (old, drifted))


def test_den_prunes_the_new_units_that_the_group_lasso_has_shrunk():
    learner, first, second = den_on_its_second_task(group_sparsity=2)
    play(learner, 30)
    method = learner.methods["den"]
    sizes = [(layer.weight[8:].square().sum(1) + layer.bias[8:] ** 2).sqrt().sum() for layer in (first, second)]
    torch.testing.assert_close(method.loss(), 2 * sum(sizes))
    first.weight.data[[2, 9]] *= 0.01
    first.bias.data[2] = 0
    play(learner, 40)
    assert method.phase == SETTLE and units(~first.reads[1]) == [9] and method.capacity_in_use() == 31 / 32


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (toy("ppo", ["den"], tasks=3, settings={"net_arch": [2]}), "2 units for 3 tasks"),
        (toy("ppo", {"pathnet": {"modules": 2}}), "path_width must not exceed modules"),
    ],
)
def test_what_cannot_work_is_refused_at_load_time(config, message):
    with pytest.raises(clrl.ConfigError, match=message):
        build(config)
