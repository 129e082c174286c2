import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.helpers import build, random_states, scramble, toy


def first_layer(**settings):
    learner = build(toy("dqn", tasks=3, settings=settings)).learner
    scramble(learner)
    states = random_states(learner, 5)
    return learner.network.hidden_layers()[0], states, learner.network(states, 2).activations["trunk.dense1"]


def test_per_task_gains_and_biases_follow_kirkpatrick():
    layer, states, hidden = first_layer(task_gains=True)
    expected = (states @ layer.weight.T + layer.bias + layer.task_biases[2]) * layer.task_gains[2]
    torch.testing.assert_close(hidden, expected.relu())


def test_the_identity_input_equals_a_one_hot_column():
    layer, states, hidden = first_layer(task_identity="input", identity_scale=3)
    inputs = torch.cat((states, torch.tensor([0.0, 0, 3]).expand(5, -1)), 1)
    weight = torch.cat((layer.weight, torch.stack(list(layer.task_biases), 1)), 1)
    torch.testing.assert_close(hidden, F.linear(inputs, weight, layer.bias).relu())


def test_layer_norm_comes_before_the_activation():
    layer, states, hidden = first_layer(layer_norm=True)
    summed = F.linear(states, layer.weight, layer.bias)
    torch.testing.assert_close(hidden, F.layer_norm(summed, (16,), layer.norm.weight, layer.norm.bias).relu())


@pytest.mark.parametrize(("identity", "told"), [("head", True), ("input", True), ("none", False)])
def test_outputs_depend_on_the_task_only_if_it_is_told(identity, told):
    learner = build(toy("dqn", settings={"task_identity": identity})).learner
    first, second = (learner.infer(random_states(learner, 4), task).outputs["q"].raw for task in (0, 1))
    assert torch.equal(first, second) != told


def test_the_nature_cnn_has_its_published_size():
    config = toy("dqn", tasks=1, env={"image": [4, 84, 84], "actions": 18}, settings={"net_arch": None})
    assert len(build(config).learner.parameters.values) == 8224 + 32832 + 36928 + 1606144 + 9234


def test_the_normalizer_holds_each_tasks_own_moments():
    network = build(toy(settings={"normalize_observations": True})).learner.network
    data = np.random.default_rng(0).normal(5, 3, (300, 4)).astype(np.float32)
    for part in np.array_split(data, 7):
        network.track(part, 1)
    expected = torch.from_numpy((data - data.mean(0)) / data.std(0))
    torch.testing.assert_close(network.prepare(torch.from_numpy(data), 1), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(network.prepare(torch.ones(1, 4), 0), torch.ones(1, 4))
