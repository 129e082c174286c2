"""Each fast path against plain autograd."""

import pytest
import torch
import torch.nn.functional as F

from clrl.learning.objective import Objective
from clrl.nets.convolution import convolve
from clrl.nets.direct import DirectPass
from clrl.runs.machine import torch_threads
from tests.helpers import build, random_states, scramble, toy


@pytest.mark.parametrize("rows", [7, 9000], ids=["numpy", "torch"])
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
def test_the_written_out_mlp_pass_equals_autograd(agent, settings, env, rows):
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


@pytest.mark.parametrize(
    ("size", "kernel", "stride"), [(84, 8, 4), (30, 8, 4), (84, 5, 5), (20, 4, 2), (9, 3, 1), (21, 4, 2)]
)
@pytest.mark.parametrize("as_bytes", [True, False])
def test_the_rearranged_convolution_equals_the_plain_one(size, kernel, stride, as_bytes):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (19, 3, size, size), generator=generator, dtype=torch.uint8)
    weight, bias = (
        torch.randn(shape, generator=generator).requires_grad_() for shape in ((5, 3, kernel, kernel), (5,))
    )
    floats = images.float().requires_grad_()
    leaves = [weight, bias] if as_bytes else [weight, bias, floats]
    ours = convolve(images if as_bytes else floats, weight, bias, stride, peak=255)
    plain = F.conv2d(floats / 255, weight, bias, stride)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(result.square().mean(), leaves) for result in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("rows", "threads"), [(19, 1), (19, 2), (18, 2), (18, 4)])
@pytest.mark.parametrize(("kernel", "stride"), [(4, 2), (3, 1)])
def test_a_large_filters_gradient_is_right_however_the_batch_divides_among_threads(rows, threads, kernel, stride):
    generator = torch.Generator().manual_seed(0)
    shapes = (rows, 16, 9, 9), (5, 16, kernel, kernel), (5,)
    leaves = [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]
    expected = torch.autograd.grad(F.conv2d(*leaves, stride).square().mean(), leaves)
    with torch_threads(threads):
        ours = torch.autograd.grad(convolve(*leaves, stride).square().mean(), leaves)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)
