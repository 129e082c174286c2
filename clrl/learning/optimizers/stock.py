"""Any `torch.optim.Optimizer`, held to the same promises as clrl's own."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from clrl.common.errors import ConfigError, RunError, located, unknown
from clrl.common.state import State, split_state
from clrl.learning.flat import FlatParameters
from clrl.learning.optimizers.base import Moments, Optimizer, OptimizerSettings
from clrl.learning.optimizers.registry import OPTIMIZERS
from clrl.nets.global_rngs import seeded_generators

Factory = Callable[[list[Tensor]], torch.optim.Optimizer]
# What torch's optimizers remember of each weight: directions start again at zero, and scales at their mean.
_DIRECTIONS = {"exp_avg", "momentum_buffer", "grad_avg", "prev", "ax", "summed_steps"}
_SCALES = {"exp_avg_sq", "max_exp_avg_sq", "square_avg", "sum", "exp_inf", "acc_delta", "step_size"}


def stock_factory(settings: OptimizerSettings) -> partial[torch.optim.Optimizer]:
    with located("agent.optimizer"):
        kind = OPTIMIZERS.find(settings.optimizer)
    signature = inspect.signature(kind).parameters
    is_open = any(each.kind is each.VAR_KEYWORD for each in signature.values())
    arguments: dict[str, Any] = {"lr": settings.learning_rate}
    if "betas" in signature:
        arguments |= {"betas": settings.betas} | ({"eps": settings.adam_eps} if "eps" in signature else {})
    if "weight_decay" in signature or (is_open and settings.weight_decay):
        arguments["weight_decay"] = settings.weight_decay
    for key in ("betas", "adam_eps", "weight_decay"):
        is_changed = getattr(settings, key) != type(settings).model_fields[key].default
        if is_changed and key.removeprefix("adam_") not in arguments:
            raise ConfigError(f"agent.{key}: {kind.__name__} would not read it. See agent.optimizer_kwargs.")
    for key, value in settings.optimizer_kwargs.items():
        if key == "lr":
            raise ConfigError("agent.optimizer_kwargs.lr: set agent.learning_rate, which the schedule follows")
        if key not in signature and not is_open:
            raise ConfigError(f"agent.optimizer_kwargs: {unknown(f'argument of {kind.__name__}', key, signature)}")
        arguments[key] = tuple(value) if isinstance(value, list) else value
    return partial(kind, **arguments)


def _trial_step(optimizer: torch.optim.Optimizer, weights: list[Tensor]) -> bool:
    """The last weight is idle. Returns whether the others and their gradients kept their memory."""
    for weight in weights[:-1]:
        weight.grad = (weight.detach() * 3).sin()
    before = [(weight, weight.detach(), weight.grad.detach()) for weight in weights if weight.grad is not None]
    # A run saves the global generators, so an optimizer may draw from them.
    with seeded_generators(0):
        optimizer.step()
    return all(
        weight.is_set_to(values) and weight.grad is not None and weight.grad.is_set_to(gradient)
        for weight, values, gradient in before
    )


def try_optimizer(build: Factory) -> str | None:
    """Step, save and restore one on stand-ins. Returns why it cannot forget single weights, if it cannot."""
    start = torch.linspace(-1, 2, 6)
    weights = [start.view(shape).clone().requires_grad_() for shape in ((2, 3), (6,), (6,))]
    try:
        optimizer = build(weights)
        in_place = [_trial_step(optimizer, weights) for _ in range(2)]
        twins = [weight.detach().clone().requires_grad_() for weight in weights]
        restored = build(twins)
        split_state(optimizer.state_dict(), [])
        restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        for pair in ((optimizer, weights), (restored, twins)):
            _trial_step(*pair)
    except Exception as error:
        raise ConfigError(
            "agent.optimizer: it must step dense weights and biases without a closure, skip those whose grad is None, "
            f"and save plain data. It raised {type(error).__name__}: {error}"
        ) from error
    name = type(optimizer).__name__
    if not all(in_place):
        raise ConfigError(
            f"agent.optimizer: {name} assigns to a weight's data or grad, which cuts it off from clrl's flat vectors. "
            "Change them in place, as with p.data.sub_(step)."
        )
    if not torch.equal(weights[-1], start):
        raise ConfigError(f"agent.optimizer: {name} moves a weight whose grad is None, so idle heads would drift")
    if not all(map(torch.equal, weights, twins)):
        raise ConfigError(f"agent.optimizer: {name} keeps state outside its state_dict, so a run could not resume")
    held = {key for state in optimizer.state.values() for key, value in state.items() if _is_array(value)}
    if strange := sorted(held - _DIRECTIONS - _SCALES):
        return f"clrl cannot tell what a reset weight's {strange[0]!r} in {name} should be"
    return None


def _is_array(value: object) -> bool:
    return isinstance(value, list | tuple | dict) or (isinstance(value, Tensor) and value.numel() > 1)


class StockOptimizer(Optimizer):
    def __init__(
        self,
        stock: torch.optim.Optimizer,
        parameters: FlatParameters,
        blocks: Sequence[Sequence[Tensor]],
        reset_fault: str | None,
    ) -> None:
        self._stock, self._parameters, self._blocks, self.reset_fault = stock, parameters, blocks, reset_fault
        self.learning_rate = stock.param_groups[0]["lr"]
        self._initial = copy.deepcopy(stock.state_dict())
        self.match_layout()

    @classmethod
    def built(cls, settings: OptimizerSettings, parameters: FlatParameters, blocks: Sequence[Sequence[Tensor]]) -> Self:
        reset_fault = try_optimizer(build := stock_factory(settings))
        return cls(build(parameters.order), parameters, blocks, reset_fault)

    def step(self, blocks: Sequence[int]) -> None:
        # Without a gradient, torch's optimizers leave a parameter and its history alone.
        idle = {each: each.grad for number, block in enumerate(self._blocks) if number not in blocks for each in block}
        for parameter in idle:
            parameter.grad = None
        for group in self._stock.param_groups:
            group["lr"] = self.learning_rate
        self._stock.step()
        for parameter, gradient in idle.items():
            parameter.grad = gradient

    def change_settings(self, settings: OptimizerSettings) -> None:
        arguments = stock_factory(settings).keywords
        for group in (*self._stock.param_groups, *self._initial["param_groups"]):
            group |= {key: value for key, value in arguments.items() if key in group}

    def _histories(self, parameter: Tensor) -> dict[str, Tensor]:
        state = self._stock.state.get(parameter, {})
        return {key: held for key, held in state.items() if isinstance(held, Tensor) and held.shape == parameter.shape}

    def match_layout(self) -> None:
        """Fused kernels take for granted that a parameter and its history lie alike in memory."""
        for parameter in self._parameters.order:
            for key, held in self._histories(parameter).items():
                self._stock.state[parameter][key] = torch.empty_like(parameter, requires_grad=False).copy_(held)

    def forget(self, indices: Tensor, moments: Moments) -> None:
        if self.reset_fault:
            raise RunError(f"a method reset some weights, and {self.reset_fault}")
        chosen = torch.zeros_like(self._parameters.values, dtype=torch.bool)
        chosen[indices] = True
        for parameter in self._parameters.order:
            own = self._parameters.view(chosen, parameter)
            for key, held in self._histories(parameter).items():
                held.masked_fill_(own, held.mean() if key in _SCALES and moments == "typical" else 0)

    def reset(self) -> None:
        self.load_state_dict(self._initial)

    def state_dict(self) -> State:
        return self._stock.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._stock.load_state_dict(copy.deepcopy(state))
        self.match_layout()
