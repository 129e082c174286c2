"""An update as one graph: the losses, the backward pass, the penalties, the clip and the step."""

import time
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from clrl.learning.costs import TRAINING_PASSES, Costs
from clrl.learning.flat import flattened, shaped
from clrl.learning.learner import Learner
from clrl.learning.method import Step, opts_in
from clrl.learning.metrics import UpdateMetrics
from clrl.learning.objective import Objective
from clrl.learning.optimizers.fused import FusedOptimizer
from clrl.nets.network import Prediction, has_modes
from clrl.nets.standard import StandardNetwork

_UNCHANGING = (".network", "._losses", "._layout", "._index")


def obstacle(learner: Learner) -> str | None:
    """Why this learner's updates cannot be compiled, if they cannot."""
    if not isinstance(learner.network, StandardNetwork) or has_modes(learner.network) or learner.frozen:
        return "the network has parts that are not clrl's own"
    if not isinstance(learner.optimizer, FusedOptimizer):
        return "the optimizer is not adam, adamw or sgd without further arguments"
    eager = [name for name, method in learner.methods.items() if not opts_in(method)]
    return f"the method {eager[0]} runs only eagerly" if eager else None


def compile_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    options: Any = {"cpp_wrapper": True, "guard_filter_fn": _worth_guarding}
    return torch.compile(function, fullgraph=True, dynamic=False, options=options)


def _worth_guarding(guards: Sequence[Any]) -> list[bool]:
    """Neither the code nor the network's form changes within a visit, and checking them takes as long as the update."""
    return [not (guard.is_global or any(part in guard.name for part in _UNCHANGING)) for guard in guards]


class _Losses(nn.Module):
    """As a module, so that `functional_call` swaps the weights under every pass that a loss makes."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.network, self._learner = learner.network, learner

    def forward(self, objective: Objective) -> Tensor:
        learner = self._learner
        prediction = learner.training_pass(objective)
        learner.step.predictions.append((objective.task, prediction))
        total = objective.loss(prediction.outputs)
        return sum((loss for loss in map(learner.method_loss, learner.methods) if loss is not None), total)


class CompiledUpdate:
    """Takes a learner's updates on one full batch. The others, such as a rollout's short last one, stay eager."""

    def __init__(self, learner: Learner, rows: int, on_compile: Callable[[], None] = lambda: None) -> None:
        self._learner, self._rows, self._on_compile = learner, rows, on_compile
        self._losses = _Losses(learner)
        names: dict[Tensor, str] = {each: name for name, each in self._losses.named_parameters()}
        self._layout = [(names[each], learner.parameters.span(each), each.shape) for each in learner.parameters.order]
        self._rate = torch.zeros((), device=learner.device)
        self._graph: Callable[..., Any] | None = None
        self.seconds = 0.0
        """Spent on the first update of each graph, which compiles it or loads it from torch's cache."""

    def takes(self, objectives: Sequence[Objective]) -> bool:
        methods = self._learner.methods.values()
        is_full = len(objectives) == 1 and objectives[0].observations.shape[0] == self._rows
        return is_full and all(opts_in(method) and method.has_fixed_shapes() for method in methods)

    def __call__(self, objective: Objective) -> None:
        learner = self._learner
        self._rate.fill_(learner.optimizer.learning_rate)
        metrics, costs = learner.metrics, learner.costs
        try:
            step, figures, rows = self._run(objective)
        finally:
            learner.metrics, learner.costs = metrics, costs
        learner.step = step
        metrics.record_all(figures)
        costs.add(rows * costs.forward)

    def _run(self, objective: Objective) -> Any:
        if self._graph is not None:
            return self._graph(self, objective)
        self._on_compile()
        started = time.perf_counter()
        # Dynamo gives up on a function after eight graphs, and counts them by its code, so each visit gets a copy.
        own = FunctionType(CompiledUpdate._update.__code__.replace(), globals())
        self._graph = compile_graph(own)
        result = self._graph(self, objective)
        self.seconds += time.perf_counter() - started
        return result

    def _update(self, objective: Objective) -> tuple[Step, dict[str, Tensor], int]:
        learner, values = self._learner, self._learner.parameters.values
        seen: list[tuple[int, Prediction]] = []

        def total(weights: dict[str, Tensor]) -> tuple[Tensor, Any]:
            # Whatever a loss records goes into objects of this graph's own. Longer-lived ones would change its guards.
            learner.metrics, learner.costs, learner.step = UpdateMetrics(), Costs(1), Step()
            loss = torch.func.functional_call(self._losses, weights, (objective,))
            seen.extend((*learner.step.predictions, *learner.step.rehearsed))
            tensors = [({name: out.raw for name, out in each.outputs.items()}, each.activations) for _, each in seen]
            return loss, (learner.metrics.latest, tensors)

        weights = {name: shaped(values[span], shape) for name, span, shape in self._layout}
        gradients, (figures, tensors) = torch.func.grad(total, has_aux=True)(weights)
        rows = learner.costs.operations + TRAINING_PASSES * self._rows
        predictions = [
            (task, Prediction({name: each.outputs[name].like(raw) for name, raw in raws.items()}, activations))
            for (task, each), (raws, activations) in zip(seen, tensors, strict=True)
        ]
        learner.metrics, learner.step = UpdateMetrics(), Step(predictions[:1], predictions[1:])
        gradient = torch.cat([flattened(gradients[name]) for name, _, _ in self._layout])
        blocks = learner.shape_gradient(gradient)
        assert isinstance(learner.optimizer, FusedOptimizer)
        learner.optimizer.step_by(gradient, blocks, self._rate)
        return learner.step, figures | learner.metrics.latest, rows
