"""Tensor code that is traced once, compiled, and then replayed without Python."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from clrl.nets.products import product, suits_onednn

Flat = Callable[..., Sequence[Tensor]]
_WARM_UP_CALLS = 3
_COPY_OF_LITERAL = torch.ops.aten.lift_fresh_copy.default

# The compiler takes oneDNN's own operator only with weights that never change.
torch.library.define("clrl::product", "(Tensor left, Tensor right, Tensor? bias) -> Tensor")
torch.library.impl("clrl::product", "cpu", product)
torch.library.register_fake("clrl::product", lambda left, right, bias: left @ right)


def _quicker_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Any:
    return torch.ops.clrl.product(left, right, bias) if suits_onednn(left, right) else NotImplemented


_PRODUCTS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.mm.default: _quicker_product,
    torch.ops.aten.addmm.default: lambda bias, left, right: _quicker_product(left, right, bias),
}


def compile_graph(graph: torch.fx.GraphModule, arguments: list[Tensor]) -> Flat:
    """torch.compile would check and rebuild Python objects at every call, which takes as long as a small update."""
    # Importing the compiler takes seconds.
    from torch._inductor import compile as inductor

    with torch.no_grad():
        compiled: Any = inductor(graph, [*arguments], {"cpp_wrapper": arguments[0].is_cpu})
    return compiled


class Graph:
    """Each call brings new `inputs`, which are only read. Any other tensor is read and changed where it lies.

    Tracing runs the Python once, on tensors without values. So the code may neither branch on a value nor draw a
    number, and whatever else it reads must stay as it was, or change only in place.
    """

    def __init__(self, code: Callable[[], list[Tensor]], inputs: Sequence[Tensor]) -> None:
        from torch.fx.experimental.proxy_tensor import make_fx

        traced = make_fx(code, _PRODUCTS, tracing_mode="fake", _allow_non_fake_inputs=True)()
        self._held = _take_as_arguments(traced, inputs)
        self._run = compile_graph(torch.fx.GraphModule({}, traced.graph), [*inputs, *self._held])
        if inputs[0].is_cuda:
            self._run = _CudaGraph(self._run, len(inputs))

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return self._run(*inputs, *self._held)


def _take_as_arguments(traced: torch.fx.GraphModule, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The compiler would fix a captured tensor's values for good. Returns those that follow the inputs."""
    graph, captured = traced.graph, traced.graph.find_nodes(op="get_attr")
    tensors = {id(each): each for each in (*inputs, *(getattr(traced, str(node.target)) for node in captured))}
    with graph.inserting_before(next(iter(graph.nodes))):
        arguments = {key: graph.placeholder(f"argument{place}") for place, key in enumerate(tensors)}
    for node in captured:
        node.replace_all_uses_with(arguments[id(getattr(traced, str(node.target)))])
        graph.erase_node(node)
    # A literal, as in `x[span] = 0`, is traced as a tensor on the CPU, which a CUDA graph cannot read.
    literals = {node.args[0] for node in graph.find_nodes(op="call_function", target=_COPY_OF_LITERAL)}
    held = [each.to(inputs[0].device) if arguments[key] in literals else each for key, each in tensors.items()]
    return [each.detach() for each in held[len(inputs) :]]


class _CudaGraph:
    """Launches all the kernels at once. The first calls are plain ones, in which CUDA's libraries set themselves up."""

    def __init__(self, run: Flat, n_inputs: int) -> None:
        self._run, self._n_inputs, self._calls = run, n_inputs, 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor]:
        inputs, held = arguments[: self._n_inputs], arguments[self._n_inputs :]
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._run(*arguments)
        if self._calls == _WARM_UP_CALLS + 1:
            self._inputs = [each.clone() for each in inputs]
            with torch.cuda.graph(self._graph):
                self._outputs = self._run(*self._inputs, *held)
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given)
        self._graph.replay()
        return [each.clone() for each in self._outputs]
