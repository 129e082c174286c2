"""Moments and inner products of per-sample gradients, without ever holding a full gradient for each sample."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from clrl.learning.learner import Learner
from clrl.nets.outputs import Outputs
from clrl.nets.tracing import Product, Trace

Terms = Callable[..., Tensor]
"""Maps outputs, and any per-state tensors, to a matrix: a row for each state, a column for each term."""

# How many floats the per-sample gradients of one chunk may take.
_BUDGET = 2**24


def gradient_moment(
    learner: Learner,
    observations: Tensor,
    task: int,
    terms: Terms,
    extras: Sequence[Tensor] = (),
    power: int = 2,
    chunk: int = 64,
) -> Tensor:
    """The flat vector mean over states of Σ_terms |∂term/∂θ|^power."""
    total = torch.zeros_like(learner.parameters.values)
    # A trace cannot see into TorchScript.
    hides_uses = any(isinstance(module, torch.jit.ScriptModule) for module in learner.network.modules())
    for states, *parts in zip(*(tensor.split(chunk) for tensor in (observations, *extras)), strict=True):
        with Trace() as trace:
            outputs: Outputs = learner.network(states, task).outputs
        columns = terms(outputs, *parts)
        learner.costs.add_passes(len(states), 1 + 2 * columns.shape[1])
        layers = [product for product in trace.products if _is_plain(product, trace, len(states))]
        covered = {parameter for layer in layers for parameter in _own_parameters(layer, trace)}
        _add_layers(total, learner, layers, covered, columns, power)
        if rest := [
            parameter
            for parameter in learner.network.trainable(task)
            if (trace.uses[parameter] or hides_uses) and parameter not in covered
        ]:
            try:
                total = _add_by_vmap(total.clone(), learner, rest, (states, *parts), task, terms, power)
            except RuntimeError:
                # vmap cannot follow every layer: not PReLU, nor one that branches on its input.
                _add_one_by_one(total, learner, rest, columns, power)
    return total / len(observations)


def gradient_kernels(
    learner: Learner, states: Tensor, task: int, terms: Terms, variances: Tensor
) -> tuple[Tensor, Tensor]:
    """The terms, and for each J diag(variances) Jᵀ, where a row of J is the term's gradient on one state alone."""
    rows, passes = [], []
    for state in states.split(1):
        with Trace() as trace:
            rows.append(terms(learner.network(state, task).outputs)[0])
        plain = (product for product in trace.products if _is_plain(product, trace, 1))
        passes.append({product.weight: product for product in plain if product.function is F.linear})
    dense = [weight for weight in passes[0] if all(weight in layers for layers in passes)]
    rest, view = [each for each in learner.parameters.order if each not in set(dense)], learner.parameters.view
    spread = torch.cat([view(variances, each).flatten() for each in rest]).sqrt()
    shape = (len(rows[0]), len(states))
    kernels, jacobian = spread.new_empty(*shape, len(states)), spread.new_empty(len(states), len(spread))
    deltas = [spread.new_empty(*shape, len(weight)) for weight in dense]
    for term, kernel in enumerate(kernels):
        for number, (row, layers) in enumerate(zip(rows, passes, strict=True)):
            wanted = [*(layers[weight].result for weight in dense), *rest]
            gradients = torch.autograd.grad(row[term], wanted, retain_graph=True, materialize_grads=True)
            for delta, gradient in zip(deltas, gradients, strict=False):
                delta[term, number] = gradient[0]
            torch.cat([each.flatten() for each in gradients[len(dense) :]], out=jacobian[number]).mul_(spread)
        torch.mm(jacobian, jacobian.T, out=kernel)
    for weight, delta in zip(dense, deltas, strict=True):
        inputs = torch.cat([layers[weight].inputs.detach() for layers in passes])
        _add_dense_kernels(kernels, inputs, delta, view(variances, weight))
    learner.costs.add_passes(len(states), 1 + 2 * len(kernels))
    learner.costs.add(len(states) * (len(kernels) * jacobian.numel() + len(states) * (len(variances) - len(spread))))
    return torch.stack(rows).detach(), kernels


def _add_dense_kernels(kernels: Tensor, inputs: Tensor, deltas: Tensor, variances: Tensor) -> None:
    """A unit's gradient is its δ times the inputs, so all the terms share the large product of those."""
    for delta, variance in zip(deltas.unbind(2), variances, strict=True):
        kernels.addcmul_(delta[:, :, None] * delta[:, None], (inputs * variance) @ inputs.T)


def _own_parameters(product: Product, trace: Trace) -> list[Tensor]:
    return [tensor for tensor in (product.weight, product.bias) if tensor is not None and trace.uses[tensor] == 1]


def _is_plain(product: Product, trace: Trace, batch: int) -> bool:
    """Whether a sample's gradient is just its inputs times the gradient at its results."""
    dense = product.function is F.linear and product.inputs.dim() == 2
    grouped = product.inputs.shape[1] != product.weight.shape[1]
    convolution = product.function is F.conv2d and not grouped and not any(isinstance(o, str) for o in product.options)
    once = len(product.inputs) == batch and trace.uses[product.weight] == 1
    return (dense or convolution) and once and product.result.requires_grad


def _patches(product: Product) -> Tensor:
    """A convolution's inputs as (samples, positions, weights of one filter)."""
    stride, padding, dilation = (*product.options, *(1, 0, 1)[len(product.options) :])[:3]
    return F.unfold(product.inputs.detach(), product.weight.shape[2:], dilation, padding, stride).mT


def _add_layers(
    total: Tensor, learner: Learner, layers: list[Product], covered: set[Tensor], columns: Tensor, power: int
) -> None:
    if not layers:
        return
    view = learner.parameters.view
    patches = {id(layer): _patches(layer) for layer in layers if layer.function is F.conv2d}
    # A dense layer's moment is linear in |δ|^power, so its one big product can wait until all terms are in.
    deltas = [layer.result.new_zeros(layer.result.shape[:2]) for layer in layers]
    for column in columns.sum(0):
        results = [layer.result for layer in layers]
        gradients = torch.autograd.grad(column, results, retain_graph=True, allow_unused=True)
        for layer, delta, gradient in zip(layers, deltas, gradients, strict=True):
            if gradient is None:
                continue
            if layer.function is F.conv2d:
                per_sample = gradient.flatten(2).bmm(patches[id(layer)])
                view(total, layer.weight).add_(per_sample.abs_().pow_(power).sum(0).view(layer.weight.shape))
                gradient = gradient.sum((2, 3))
            delta.add_(gradient.abs().pow(power))
    for layer, delta in zip(layers, deltas, strict=True):
        if layer.function is F.linear:
            view(total, layer.weight).addmm_(delta.T, layer.inputs.detach().abs().pow(power))
        if layer.bias is not None and layer.bias in covered:
            view(total, layer.bias).add_(delta.sum(0))


def _add_by_vmap(
    total: Tensor, learner: Learner, rest: list[Tensor], rows: tuple[Tensor, ...], task: int, terms: Terms, power: int
) -> Tensor:
    """Any other parameter, such as a gain or a log standard deviation, gets its gradients sample by sample."""
    names: dict[Tensor, str] = {parameter: name for name, parameter in learner.network.named_parameters()}

    def one_state(chosen: dict[str, Tensor], state: Tensor, *parts: Tensor) -> Tensor:
        prediction: Any = torch.func.functional_call(learner.network, chosen, (state.unsqueeze(0), task))
        return terms(prediction.outputs, *(part.unsqueeze(0) for part in parts))[0]

    chosen = {names[parameter]: parameter.detach() for parameter in rest}
    jacobians = torch.func.vmap(torch.func.jacrev(one_state), (None, *(0 for _ in rows)), randomness="same")
    size = max(1, min(16, _BUDGET // (32 * sum(parameter.numel() for parameter in rest))))
    with torch.no_grad():
        for part in zip(*(tensor.split(size) for tensor in rows), strict=True):
            gradients = jacobians(chosen, *part)
            for parameter in rest:
                moment = gradients[names[parameter]].abs().pow(power).sum((0, 1))
                learner.parameters.view(total, parameter).add_(moment)
    return total


def _add_one_by_one(total: Tensor, learner: Learner, rest: list[Tensor], columns: Tensor, power: int) -> None:
    for term in columns.flatten():
        gradients = torch.autograd.grad(term, rest, retain_graph=True, materialize_grads=True)
        for parameter, gradient in zip(rest, gradients, strict=True):
            learner.parameters.view(total, parameter).add_(gradient.abs().pow(power))
