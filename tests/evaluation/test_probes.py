import numpy as np
import pytest
import torch

from clrl.evaluation import probes
from tests.helpers import IMAGE, build, random_states, scramble, toy


def test_formulas_on_literal_values():
    assert probes.dormant_share(np.array([0, 0.01, 0.011, 1])) == 0.5
    assert probes.tau_dormant_share(np.array([0.02, 0.03, 1.95, 2])) == 0.25
    assert probes.stable_rank(np.array([0.5, 90, 8, 1.5])) == 3
    assert probes.effective_rank(np.array([2.0, 2, 2, 0])) == pytest.approx(3)
    assert probes.stable_rank(np.zeros(3)) == probes.effective_rank(np.zeros(3)) == 0


@pytest.mark.parametrize("env", [None, IMAGE], ids=["dense", "convolution"])
def test_a_layers_probes_equal_those_of_its_whole_activation_matrix(env):
    learner = build(toy("dqn", env=env)).learner
    scramble(learner)
    layer, states = learner.network.hidden_layers()[0], random_states(learner, 600)
    layer.bias.data[:4] = -1000
    hidden = learner.infer(states, 0).activations[layer.name].movedim(1, -1).reshape(-1, 16).double()
    singular = torch.linalg.svdvals(hidden)
    shares = singular / singular.sum()
    found = {
        tag.split("/")[1]: value for tag, value in probes.probe(learner, states.numpy(), 0).items() if layer.name in tag
    }
    assert found == pytest.approx(
        {
            "dormant": ((hidden > 0).double().mean(0) <= 0.01).double().mean().item(),
            "tau_dormant": (hidden.mean(0) / hidden.mean() <= 0.025).double().mean().item(),
            "stable_rank": int((shares.cumsum(0) < 0.99).sum()) + 1,
            "effective_rank": torch.special.entr(shares).sum().exp().item(),
            "weight_magnitude": layer.weight.abs().mean().item(),
        },
        rel=1e-4,
    )
    assert found["dormant"] >= 0.25


def test_a_saturated_tanh_unit_counts_as_dormant():
    learner = build(toy("dqn", settings={"activation_fn": "tanh"})).learner
    learner.network.hidden_layers()[0].bias.data[:2] = torch.tensor([50.0, -50])
    assert probes.probe(learner, random_states(learner, 200).numpy(), 0)["plasticity/dormant/trunk.dense1"] == 2 / 16
