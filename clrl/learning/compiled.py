"""An update as one graph: the losses, the backward pass, the penalties, the clip and the step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from clrl.learning.flat import flattened
from clrl.learning.graph import Graph
from clrl.learning.learner import Learner
from clrl.learning.learners import Learners
from clrl.learning.method import Step, opts_in
from clrl.learning.metrics import UpdateMetrics
from clrl.learning.objective import Objective
from clrl.learning.optimizers.fused import FusedOptimizer
from clrl.nets.network import Prediction
from clrl.nets.outputs import Outputs
from clrl.nets.standard import StandardNetwork

Compiling = Callable[[], AbstractContextManager[None]]
"""Entered while a graph is compiled, or loaded from torch's cache."""


def obstacle(learner: Learner) -> str | None:
    """Why this learner's updates cannot be compiled, if they cannot."""
    if not isinstance(learner.network, StandardNetwork) or learner.has_modes or learner.frozen:
        return "the network has parts that are frozen, or not clrl's own"
    eager = [name for name, method in learner.methods.items() if not opts_in(method)]
    return f"the method {eager[0]} runs only eagerly" if eager else None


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


def _tensors_of(prediction: Prediction) -> list[Tensor]:
    return [
        each.detach() for each in (*(out.raw for out in prediction.outputs.values()), *prediction.activations.values())
    ]


def _refilled(prediction: Prediction, tensors: Iterator[Tensor]) -> Prediction:
    outputs = {name: output.like(next(tensors)) for name, output in prediction.outputs.items()}
    return Prediction(outputs, {name: next(tensors) for name in prediction.activations})


class BatchForm(NamedTuple):
    """What a graph is traced for."""

    task: int
    rows: int
    length: int
    """Of the runs of successive steps that a recurrent network reads."""


class CompiledUpdate:
    """Takes a visit's updates on one batch of the usual form. Others, such as a rollout's short last, stay eager."""

    def __init__(self, learner: Learner, learners: Learners, form: BatchForm, compiling: Compiling) -> None:
        self._learner, self._learners, self._form, self._compiling = learner, learners, form, compiling
        self._rate = torch.zeros((), device=learner.device)
        self._graph: Graph | None = None
        # What the trace found, for a replay to hand on.
        self._figures: list[tuple[UpdateMetrics, str]] = []
        self._predictions: list[tuple[int, Prediction]] = []
        self._blocks: list[int] = []
        self._operations = 0

    def takes(self, objectives: Sequence[Objective]) -> bool:
        forms = [(each.task, each.observations.shape[0], each.length) for each in objectives]
        methods = self._learner.methods.values()
        return forms == [self._form] and all(opts_in(each) and each.has_fixed_shapes() for each in methods)

    def __call__(self, objective: Objective, mobility: Tensor | None) -> None:
        learner = self._learner
        inputs = [*objective.inputs, *(drawn for method in learner.methods.values() for drawn in method.drawn())]
        inputs += [] if mobility is None else [mobility]
        if self._graph is None:
            self._learners.settle()
            with self._compiling():
                self._graph = Graph(lambda: self._trace(objective), inputs)
        self._rate.fill_(learner.optimizer.learning_rate)
        results = iter(self._graph(inputs))
        for metrics, name in self._figures:
            metrics.record(name, next(results))
        learner.costs.add(self._operations)
        predictions = [(task, _refilled(prediction, results)) for task, prediction in self._predictions]
        learner.step = Step(predictions[:1], predictions[1:])
        if not isinstance(learner.optimizer, FusedOptimizer):
            learner.optimizer.step(self._blocks)

    def _trace(self, objective: Objective) -> list[Tensor]:
        """Notes what a replay must do in Python's place, and returns the tensors that it needs for that."""
        learner, before = self._learner, self._learner.costs.operations
        self._update(objective)
        self._operations, learner.costs.operations = learner.costs.operations - before, before
        figures = [(each.metrics, *figure) for each in self._learners for figure in each.metrics.withdraw()]
        self._figures = [(metrics, name) for metrics, name, _ in figures]
        self._predictions = learner.step.predictions + learner.step.rehearsed if learner.methods else []
        return [value for *_, value in figures] + [each for _, seen in self._predictions for each in _tensors_of(seen)]

    def _update(self, objective: Objective) -> None:
        learner, parameters, losses = self._learner, self._learner.parameters, _Losses(self._learner)
        # Made inside the graph, whose arguments must not share memory.
        weights = {each: parameters.view(parameters.values, each).requires_grad_() for each in parameters.order}
        named = {name: weights[each] for name, each in losses.named_parameters()}
        loss = torch.func.functional_call(losses, named, (objective,))
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        gradient = torch.cat([flattened(each) for each in gradients])
        self._blocks = learner.shape_gradient(gradient)
        if isinstance(learner.optimizer, FusedOptimizer):
            learner.optimizer.step_by(gradient, self._blocks, self._rate)
        else:
            parameters.gradient.copy_(gradient)


class CompiledActing:
    """The forward pass on a step of all a visit's training envs. A budget's last step may be short, and stays eager."""

    def __init__(self, learner: Learner, task: int, rows: int, compiling: Compiling) -> None:
        self._learner, self._task, self._rows, self._compiling = learner, task, rows, compiling
        self._graph: Graph | None = None
        self._prediction = Prediction({})

    def __call__(self, observations: Tensor, task: int) -> Outputs:
        if (task, observations.shape[0]) != (self._task, self._rows):
            return self._learner.infer(observations, task).outputs
        if self._graph is None:
            with self._compiling(), torch.no_grad():
                self._graph = Graph(lambda: self._trace(observations), [observations])
        return _refilled(self._prediction, iter(self._graph([observations]))).outputs

    def _trace(self, observations: Tensor) -> list[Tensor]:
        self._prediction = Prediction(self._learner.network(observations, self._task).outputs)
        return _tensors_of(self._prediction)
