import numpy as np
import pytest
import torch
from torch.distributions import Categorical as TorchCategorical
from torch.distributions import Independent, Normal, kl_divergence

from clrl.nets.outputs import Categorical, Gaussian, MultiCategorical, QValues


def raw(seed):
    return torch.randn(5, 4, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def reference(kind, values):
    if kind is Categorical:
        return TorchCategorical(logits=values)
    return Independent(Normal(values[:, :2], values[:, 2:].exp()), 1)


@pytest.mark.parametrize("kind", [Categorical, Gaussian])
def test_formulas_match_torch_distributions(kind):
    values, other = raw(0), raw(1)
    ours, theirs = kind(values.detach()), reference(kind, values)
    samples = torch.from_numpy(ours.sample(np.random.default_rng(0)))
    torch.testing.assert_close(ours.log_prob(samples), theirs.log_prob(samples))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    torch.testing.assert_close(ours.divergence(kind(other)), kl_divergence(reference(kind, other), theirs))


def test_several_choices_equal_one_choice_among_all_their_combinations():
    def combined(logits):
        return Categorical((logits[:, :2, None] + logits[:, None, 2:]).flatten(1))

    def fisher(output):
        return sum(
            torch.autograd.grad(term, values, retain_graph=True)[0] ** 2 for term in output.fisher_terms().sum(0)
        )

    values, other = torch.randn(2, 4, 5, generator=torch.Generator().manual_seed(0))
    ours, theirs = MultiCategorical(values.requires_grad_(), [2, 3]), combined(values)
    samples = torch.from_numpy(ours.sample(np.random.default_rng(0)))
    log_probs = theirs.log_prob(samples[:, 0] * 3 + samples[:, 1])
    torch.testing.assert_close(ours.log_prob(samples), log_probs)
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    torch.testing.assert_close(ours.divergence(ours.like(other), 2), theirs.divergence(combined(other), 2))
    torch.testing.assert_close(fisher(ours), fisher(theirs))
    np.testing.assert_array_equal(ours.mode() @ [3, 1], theirs.mode())
    drawn = ours.like(values[:1].expand(20_000, -1)).sample(np.random.default_rng(0)) @ [3, 1]
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, theirs.probs[0].detach(), atol=0.01)


def test_temperature_softens_both_sides():
    expected = 4 * kl_divergence(reference(Categorical, raw(1) / 2), reference(Categorical, raw(0) / 2))
    torch.testing.assert_close(Categorical(raw(0)).divergence(Categorical(raw(1)), temperature=2), expected)


def test_samples_follow_their_distributions():
    rng = np.random.default_rng(0)
    drawn = Categorical(torch.tensor([[0.1, 0.2, 0.7]]).log().expand(20_000, -1)).sample(rng)
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, [0.1, 0.2, 0.7], atol=0.01)
    drawn = Gaussian(torch.tensor([[3.0, np.log(2)]]).expand(20_000, -1)).sample(rng)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [3, 2], atol=0.05)
    drawn = QValues(torch.tensor([[0.0, 1.0, 0.0]]).expand(20_000, -1)).epsilon_greedy(0.3, rng)
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, [0.1, 0.8, 0.1], atol=0.01)


def test_q_divergence_does_not_depend_on_the_reward_scale():
    small = QValues(raw(0)).divergence(QValues(raw(1)))
    torch.testing.assert_close(QValues(100 * raw(0) + 7).divergence(QValues(100 * raw(1) + 7)), small)


@pytest.mark.parametrize("kind", [Categorical, Gaussian])
def test_reading_an_output_under_no_grad_first_leaves_its_gradient_whole(kind):
    values = raw(0)
    output = kind(values)
    with torch.no_grad():
        samples = torch.from_numpy(output.mode())
        output.entropy(), output.log_prob(samples)
    samples = samples + (kind is Gaussian)
    gradients = (
        torch.autograd.grad(each.log_prob(samples).sum(), values) for each in (output, reference(kind, values))
    )
    torch.testing.assert_close(*gradients)


def test_the_divergence_of_nearly_equal_gaussians_is_not_lost_in_rounding():
    teacher = raw(0).detach()
    student = teacher + 3e-4 * raw(1).detach()
    exact = kl_divergence(reference(Gaussian, teacher.double()), reference(Gaussian, student.double()))
    torch.testing.assert_close(Gaussian(student).divergence(Gaussian(teacher)).double(), exact, rtol=0.01, atol=0)
