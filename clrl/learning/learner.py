"""The one place where the agent's network is updated."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from operator import is_not
from typing import NoReturn, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from clrl.common.errors import RunError
from clrl.common.state import State
from clrl.data.batch import Batch
from clrl.learning.activity import Activity
from clrl.learning.blocks import BlockIndex
from clrl.learning.clip import clip_norm
from clrl.learning.costs import TRAINING_PASSES, Costs
from clrl.learning.method import Edit, Method, Step, Visit, opts_in
from clrl.learning.metrics import UpdateMetrics
from clrl.learning.model import Model
from clrl.learning.objective import Objective
from clrl.learning.optimizers.base import Optimizer, OptimizerSettings
from clrl.learning.optimizers.fused import FusedOptimizer
from clrl.learning.optimizers.stock import StockOptimizer
from clrl.learning.stateful import is_own
from clrl.nets.blueprint import Blueprint
from clrl.nets.direct import DirectPass
from clrl.nets.masks import obey_masks
from clrl.nets.network import Network, Prediction, training_mode
from clrl.nets.outputs import Outputs
from clrl.nets.standard import StandardNetwork
from clrl.nets.tracing import count_multiplications

NetworkFactory = Callable[[np.random.Generator], Network]
ReplayLoss = Callable[[Batch, Outputs], Tensor]


def _not_offered(*_: object) -> NoReturn:
    raise NotImplementedError("this learner does not offer that; a method declares what it calls in `needs`")


class Compiled(Protocol):
    def takes(self, objectives: Sequence[Objective]) -> bool: ...

    def __call__(self, objective: Objective, mobility: Tensor | None) -> None:
        """Everything from the losses to the optimizer's step."""


class Learner(Model):
    """A network, its optimizer and the methods that are attached to it."""

    def __init__(
        self,
        network: Network,
        blueprint: Blueprint,
        settings: OptimizerSettings,
        device: torch.device,
        fresh_network: NetworkFactory = _not_offered,
        replay_loss: ReplayLoss = _not_offered,
    ) -> None:
        self.frozen = frozen = {name: each for name, each in network.named_parameters() if not each.requires_grad}
        """The parameters that came without `requires_grad`, which nothing may train."""
        super().__init__(network, blueprint, device, trained=True)
        self._build_network = fresh_network
        self.replay_loss = replay_loss
        """The agent's off-policy loss on each stored transition, given the present outputs on its observation."""
        span = self.parameters.span
        self._spans = [slice(span(block[0]).start, span(block[-1]).stop) for block in self.blocks.values()]
        self._unfrozen = 1 - self.parameters.mask(frozen.values()) if frozen else None
        self._reads_only_outputs = False
        self._index = BlockIndex(self.blocks, self._spans, blueprint.n_tasks)
        self._max_grad_norm = settings.max_grad_norm
        self._unclipped: Tensor | None = None
        self.optimizer = self._build_optimizer(settings)
        self.methods: dict[str, Method] = {}
        self.activity = Activity(device)
        self.name = ""
        """Tells an agent's further learners, such as SAC's `critic`, from the one that acts."""
        self._sharing_resets: list[Model] = []
        self.metrics = UpdateMetrics()
        self.updates = 0
        self.costs = Costs(self._forward_operations(0))
        self.trained_tasks: set[int] = set()
        self.step = Step()
        """The update in progress, or else the last."""
        self._step_mobility: Tensor | None = None
        self._before = self.parameters.values
        self._reads_step = False
        self.compiled: Compiled | None = None
        self.compiled_acting: Callable[[Tensor, int], Outputs] | None = None
        self.uses_bfloat16 = False

    def _build_optimizer(self, settings: OptimizerSettings) -> Optimizer:
        if FusedOptimizer.fits(settings):
            return FusedOptimizer(settings, self.parameters, self._spans)
        return StockOptimizer.built(settings, self.parameters, list(self.blocks.values()))

    def change_settings(self, settings: OptimizerSettings) -> None:
        """For a visit that has its own. The optimizer keeps its kind and its history."""
        self._max_grad_norm = settings.max_grad_norm
        self.optimizer.change_settings(settings)

    def _forward_operations(self, task: int) -> int:
        return count_multiplications(lambda: self.network(self.blank(), task))

    def attach(self, name: str, method: Method) -> None:
        # Sums of floats depend on their order, so the order of a config must not reach them.
        self.methods = dict(sorted((self.methods | {name: method}).items()))
        self._reads_step |= method.reads_step
        self.activity.watch(name)

    @property
    def acted(self) -> set[str]:
        """The methods that have changed an update so far."""
        self.metrics.settle()
        holding = {name for name, method in self.methods.items() if method.mobility() is not None}
        return (
            self.activity.seen() | holding | {name for name in self.methods if f"loss/{name}" in self.metrics.nonzero}
        )

    def share_resets(self, target: Model) -> Model:
        """Make each reset in a target network too, which would otherwise go on teaching the unit's old job."""
        self._sharing_resets.append(target)
        return target

    def exempt_from_clip(self, parameters: Iterable[Tensor]) -> None:
        """For gradients that are magnified on purpose, and would otherwise shrink all the others."""
        self._unclipped = self.parameters.mask(parameters).nonzero()[:, 0]

    def start_visit(self, visit: Visit) -> None:
        # A network that grows costs more on a later task.
        self.costs.forward = self._forward_operations(visit.task)
        for method in self.methods.values():
            method.task_start(visit)

    def end_visit(self, visit: Visit) -> None:
        self.activity.settle(self.acted)
        for method in self.methods.values():
            method.task_end(visit)
        self.metrics.settle()

    def scalars(self) -> dict[str, float]:
        """The means since the last call, and the methods' figures."""
        values = self.metrics.take_means()
        for method in self.methods.values():
            values |= method.scalars()
        return values

    def fresh_network(self, rng: np.random.Generator) -> Network:
        """An untrained network like this one."""
        obey_masks(network := self._build_network(rng), self.blueprint)
        return network

    def fresh_values(self, rng: np.random.Generator) -> Tensor:
        """A new initialisation, as a flat vector."""
        return Model(self.fresh_network(rng), self.blueprint, self.device).parameters.values

    def parameters_used_by(self, tasks: Iterable[int]) -> int:
        spans = (self._spans[block] for block in self._index.used(tasks))
        return sum(span.stop - span.start for span in spans)

    @property
    def batch_tasks(self) -> set[int]:
        """The tasks of the agent's own batch, in the update in progress."""
        return {task for task, _ in self.step.predictions}

    @property
    def batch_rows(self) -> int:
        """How many states the agent's own batch holds, in the update in progress."""
        return sum(len(next(iter(prediction.outputs.values())).raw) for _, prediction in self.step.predictions)

    def acting_outputs(self, observations: Tensor, task: int) -> Outputs:
        """For a step of the training envs. Outputs other than the one that acts may be left out."""
        if self.compiled_acting is not None:
            return self.compiled_acting(observations, task)
        return self.infer(observations, task, self.blueprint.outputs[0]).outputs

    def predict(
        self, observations: Tensor, task: int, forward: Callable[[Tensor, int], Prediction] | None = None
    ) -> Prediction:
        """Predict with gradients, inside a method's `loss`. This update may then move that task's head."""
        direct = self._direct_pass(task) if self._reads_only_outputs else None
        with self._in_precision():
            prediction = (forward or (direct.forward_to_leaves if direct else self.network))(observations, task)
        self.step.rehearsed.append((task, prediction))
        self.costs.add_passes(len(observations), TRAINING_PASSES)
        return prediction

    def through(self, inputs: Tensor, task: int) -> Prediction:
        """Predict for another learner's loss: its gradient reaches the inputs, and none of these weights."""
        return self.predict_with({each: each.detach() for each in self.parameters.order}, inputs, task)

    def gradient_of(self, scalar: Tensor) -> Tensor:
        """A scalar's gradient as a new flat vector. The gradient of the update in progress is left alone."""
        flat, parameters = torch.zeros_like(self.parameters.values), self.parameters.order
        gradients = torch.autograd.grad(scalar, parameters, retain_graph=True, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                self.parameters.view(flat, parameter).copy_(gradient)
        return flat

    def minimize(self, observations: Tensor, task: int, loss: Callable[[Outputs], Tensor]) -> None:
        """One update on a plain loss of the network's outputs, with every attached method taking part."""

        def recorded(outputs: Outputs) -> Tensor:
            self.metrics.record("loss/agent", value := loss(outputs))
            return value

        self.update([Objective(task, observations, recorded)], reads_weights=True)

    def update(self, objectives: Sequence[Objective], reads_weights: bool = False) -> None:
        """One step down the sum of the losses. Say `reads_weights` if one uses more than its outputs."""
        for name, method in self.methods.items():
            given, objectives = objectives, [method.revise(objective) for objective in objectives]
            if any(map(is_not, given, objectives)):
                self.activity.note(name)
                reads_weights |= not is_own(type(method))
        self.step = Step()
        if self.compiled is not None and self.compiled.takes(objectives):
            self._begin_step([objectives[0].task])
            self.compiled(objectives[0], self._step_mobility)
        else:
            self.parameters.gradient.zero_()
            predictions = [(each.task, self._backward(each, reads_weights)) for each in objectives]
            self.optimizer.step(self.complete_gradient(predictions, self.step.rehearsed))
        self.optimizer.after_step()
        self.finish_step()

    def _begin_step(self, tasks: Iterable[int]) -> None:
        self.trained_tasks.update(tasks)
        for method in self.methods.values():
            method.draw_batches()
        self._step_mobility = self.mobility()
        if self._reads_step or self._step_mobility is not None:
            self._before = self.parameters.values.clone()

    def complete_gradient(
        self, predictions: list[tuple[int, Prediction]], rehearsed: Sequence[tuple[int, Prediction]] = ()
    ) -> list[int]:
        """Given the objectives' gradient, add the methods' parts, mask and clip. Returns the blocks to step."""
        gradient = self.parameters.gradient
        self.step = Step(predictions, list(rehearsed), gradient.clone() if self._reads_step else None)
        self._begin_step(task for task, _ in predictions)
        for name, method in self.methods.items():
            # clrl's own distillation reads nothing but the outputs.
            self._reads_only_outputs = opts_in(method) and not self.uses_bfloat16
            if (loss := self.method_loss(name)) is None:
                continue
            if not loss.requires_grad:
                raise RunError(f"the loss of {name} has no gradient. Compute it from learner.predict, or use penalize.")
            loss.backward()
        self._reads_only_outputs = False
        if self._direct:
            self._direct.backward()
        return self.shape_gradient(gradient)

    def method_loss(self, name: str) -> Tensor | None:
        if (loss := self.methods[name].loss()) is not None:
            self.metrics.record(f"loss/{name}", loss)
        return loss

    def shape_gradient(self, gradient: Tensor) -> list[int]:
        """Penalise, project, mask and clip, in place. Returns the blocks to step."""
        for hook in ("penalize", "project"):
            for name, method in self.methods.items():
                if getattr(type(method), hook) is not getattr(Method, hook):
                    self.activity.run(name, getattr(method, hook), gradient)
        blocks = self._index.used([task for task, _ in (*self.step.predictions, *self.step.rehearsed)])
        for span in self._index.idle_spans(blocks) if self.methods else ():
            gradient[span] = 0
        if self._step_mobility is not None:
            gradient.mul_(self._step_mobility.sign())
        self.metrics.record("train/gradient_norm", clip_norm(gradient, self._max_grad_norm, self._unclipped))
        return blocks

    def finish_step(self) -> None:
        """Once the optimizer has stepped: hold back frozen weights, then make the methods' edits."""
        step, values = self.step, self.parameters.values
        if self._step_mobility is not None:
            # Momentum and weight decay move a weight that has no gradient, so the step itself is scaled.
            torch.lerp(self._before, values, self._step_mobility, out=values)
        if self._reads_step:
            step.change = values - self._before
        self.updates += 1
        edits = []
        for name, method in self.methods.items():
            edits += (own := method.after_step(step) or [])
            if any(len(edit.indices) for edit in own):
                self.activity.note(name)
        # Resets go last: any other edit was worked out from the weights before them, and would undo them.
        self.apply(sorted(edits, key=lambda edit: edit.is_reset))

    def apply(self, edits: Iterable[Edit]) -> None:
        """Make the edits, except to frozen weights, and tell everything that holds per-weight state."""
        for edit in edits:
            if (mobility := self.mobility()) is not None:
                free = mobility[edit.indices] >= 0.5
                if edit.is_reset:
                    edit = replace(edit, indices=edit.indices[free], values=edit.values[free])
                else:
                    # This may come at every update, and selecting by a mask would wait for a GPU.
                    edit = replace(edit, values=edit.values.where(free, self.parameters.values[edit.indices]))
            self.parameters.values[edit.indices] = edit.values
            if edit.is_reset and edit.moments != "keep":
                self.optimizer.forget(edit.indices, edit.moments)
            if edit.is_reset if edit.in_targets is None else edit.in_targets:
                for target in self._sharing_resets:
                    target.parameters.values[edit.indices] = edit.values
            for method in self.methods.values():
                method.on_edit(edit)

    def deployed_model(self) -> Model:
        return next(filter(None, (method.deployed() for method in self.methods.values())), self)

    def _backward(self, objective: Objective, reads_weights: bool) -> Prediction:
        direct = None if reads_weights or self.uses_bfloat16 else self._direct_pass(objective.task)
        prediction = self.training_pass(objective, direct)
        objective.loss(prediction.outputs).backward()
        if direct:
            direct.backward()
        return prediction

    def training_pass(self, objective: Objective, direct: DirectPass | None = None) -> Prediction:
        """The only pass in training mode, so nothing else moves a BatchNorm's statistics or meets dropout."""
        rows, runs = objective.observations.shape[0], (objective.length,) if objective.length > 1 else ()
        self.costs.add_passes(rows, TRAINING_PASSES)
        if direct:
            return direct.forward_to_leaves(objective.observations, objective.task)
        mode = training_mode(self.network, self.frozen) if self.has_modes and rows > 1 else nullcontext()
        with mode, self._in_precision():
            return self.network(objective.observations, objective.task, *runs)

    def _in_precision(self) -> AbstractContextManager[None]:
        return cast(StandardNetwork, self.network).in_bfloat16() if self.uses_bfloat16 else nullcontext()

    def mobility(self) -> Tensor | None:
        product = self._unfrozen
        for method in self.methods.values():
            if (mobility := method.mobility()) is not None:
                product = mobility if product is None else product * mobility
        return product

    def state_dict(self) -> State:
        return super().state_dict() | {
            "optimizer": self.optimizer.state_dict(),
            "metrics": self.metrics.state_dict(),
            "updates": self.updates,
            "acted": sorted(self.acted),
            **self.costs.state_dict(),
            "trained_tasks": sorted(self.trained_tasks),
            "methods": {
                name: {"rng": method.rng.bit_generator.state, "state": method.state_dict()}
                for name, method in self.methods.items()
            },
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.optimizer.load_state_dict(state["optimizer"])
        self.metrics.load_state_dict(state["metrics"])
        for name, method in self.methods.items():
            method.load_state_dict(state["methods"][name]["state"])
            method.rng.bit_generator.state = state["methods"][name]["rng"]
        self.costs.load_state_dict(state)
        self.activity.settle(state["acted"])
        self.updates, self.trained_tasks = state["updates"], set(state["trained_tasks"])
