"""Each fast path against plain autograd."""

import pytest
import torch

from clrl.learning.objective import Objective
from clrl.nets.direct import DirectPass
from clrl.nets.products import product
from tests.helpers import build, nudge, random_states, scramble, toy


@pytest.mark.parametrize("kernels", ["numpy", "torch", "onednn"])
@pytest.mark.parametrize(
    ("agent", "settings", "env"),
    [
        ("ppo", {"activation_fn": "tanh", "task_identity": "input", "identity_scale": 3}, None),
        ("ppo", {"share_features_extractor": True, "normalize_observations": True}, {"continuous": True}),
        ("dqn", {}, None),
        ("dqn", {"encoder": "mlp"}, {"image": [6, 6, 1]}),
        ("ppo", {"encoder": "mlp", "normalize_observations": True}, {"image": [6, 6, 1]}),
    ],
)
def test_the_written_out_mlp_pass_equals_autograd(agent, settings, env, kernels, request):
    rows = 7 if kernels == "numpy" else 9000
    if kernels == "onednn":
        request.getfixturevalue("onednn")
    learner = build(toy(agent, settings=settings | {"max_grad_norm": None, "learning_rate": 0}, env=env)).learner
    assert DirectPass.fits(learner.network)
    scramble(learner)
    states = random_states(learner, rows)
    learner.network.track(3.0 * states.numpy() + 1, 1)
    plain = learner.network(states, 1).outputs
    expected = learner.gradient_of(sum(output.raw.sin().sum() for output in plain.values()) / rows)
    for name, output in learner.infer(states, 1).outputs.items():
        torch.testing.assert_close(output.raw, plain[name].raw)
    learner.update([Objective(1, states, lambda outputs: sum(o.raw.sin().sum() for o in outputs.values()) / rows)])
    torch.testing.assert_close(learner.parameters.gradient, expected)


def test_onednn_is_given_no_slice(onednn, monkeypatch):
    left, right, bias = torch.rand(5, 8)[:, :4], torch.rand(4, 12)[:, :6], torch.rand(12)[::2]
    torch.testing.assert_close(product(left, right, bias), left @ right + bias)
    monkeypatch.setattr(torch.ops.mkldnn._linear_pointwise, "default", lambda left, weight, *_: weight)
    assert product(left, right).is_contiguous()


@pytest.mark.parametrize("activation", ["tanh", "elu"])
def test_torchs_hooks_act_whichever_pass_would_run(activation):
    learner = build(toy(settings={"activation_fn": activation})).learner
    first, second = learner.network.towers["actor"].layers
    before = first.weight.clone(), second.weight.clone()
    first.weight.register_hook(torch.zeros_like)
    nudge(learner)
    assert torch.equal(first.weight, before[0]) and not torch.equal(second.weight, before[1])
    second.register_forward_hook(lambda module, inputs, hidden: 0 * hidden)
    assert not learner.infer(random_states(learner, 3), 0).activations[second.name].any()
