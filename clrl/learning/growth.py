"""Moving weights, and what a learner holds beside them, to a network that is alike but has other tasks."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.optimizers.fused import FusedOptimizer

Parts = Sequence[tuple[str, int | None]]
"""What `Network.task_parts` gives."""


def carried(
    stored: Mapping[str, Tensor], fresh: Mapping[str, Tensor], tasks: Sequence[tuple[Parts, Parts]], left: Parts = ()
) -> State:
    """`fresh`, with the stored shared weights, and with each task's parts taken from those that are paired with them.

    A new task is paired with none. `left` are the parts of stored tasks that no task takes.
    """
    weights = {key: values.clone() for key, values in fresh.items()}
    owned = {key for _, own in tasks for key, _ in own}
    moves: list[tuple[tuple[str, int | None], ...]] = [((key, None),) * 2 for key in fresh if key not in owned]
    moves += [move for old, own in tasks for move in zip(old, own, strict=False)]
    for source, target in moves:
        values, place = _part(stored, *source), _part(weights, *target)
        if values is None or place is None or values.shape != place.shape:
            raise _misfit(source[0], stored.get(source[0]), weights[target[0]])
        place.copy_(values)
    # A head that is left may be of a kind that has more parameters than `left` lists.
    modules_left = {key.rpartition(".")[0] for key, row in left if row is None}
    for key in sorted(stored.keys() - {key for (key, _), _ in moves}):
        if key.rpartition(".")[0] not in modules_left:
            raise _misfit(key, stored[key], None)
    return weights


def _part(weights: Mapping[str, Tensor], key: str, row: int | None) -> Tensor | None:
    if key not in weights or row is None:
        return weights.get(key)
    return weights[key][row] if row < len(weights[key]) else None


def _misfit(key: str, *sides: Tensor | None) -> ConfigError:
    there, here = ("absent" if each is None else tuple(each.shape) for each in sides)
    return ConfigError(f"the layer {key} is {there} in the stored network and {here} in this one")


def _extended(old: Tensor, fresh: object) -> Tensor:
    """A method's tensor with a row for each task keeps its old rows, and takes the new tasks' from `fresh`."""
    if isinstance(fresh, Tensor) and old.dim() == fresh.dim() > 0 and old.shape[1:] == fresh.shape[1:]:
        return torch.cat((old.to(fresh.device), fresh[len(old) :]))
    return old.clone()


class Growth:
    """To a learner with more tasks. Methods need not know of it, since their state is matched by its form."""

    def __init__(self, old: Learner, new: Learner) -> None:
        self._old, self._new = old, new
        self._fresh = {name: values.clone() for name, values in new.network.state_dict().items()}
        self._names = old.network.state_dict().keys()
        self._tasks = [
            (old.network.task_parts(task) if task < old.blueprint.n_tasks else [], new.network.task_parts(task))
            for task in range(new.blueprint.n_tasks)
        ]
        try:
            self.weights(old.network.state_dict())
        except ConfigError as error:
            hint = ". A network must list what belongs to each task in task_parts" * bool(
                new.blueprint.settings.network
            )
            raise ConfigError(f"{error}{hint}") from None
        heirs = dict(new.network.named_parameters())
        self._heirs: dict[Tensor, Tensor] = {
            parameter: heirs[name] for name, parameter in old.network.named_parameters()
        }

    def weights(self, old: State) -> State:
        return carried(old, self._fresh, self._tasks)

    def state(self, old: Any, fresh: Any = None) -> Any:
        """Any state of the old learner's, given that of a newly built counterpart to fill the gaps from."""
        if isinstance(old, Tensor):
            if old.shape == self._old.parameters.values.shape:
                return self._flat(old, fresh)
            return _extended(old, fresh)
        if isinstance(old, list | tuple):
            spares = list(fresh) if isinstance(fresh, list | tuple) else []
            padded = spares + [None] * len(old)
            grown = [self.state(each, spare) for each, spare in zip(old, padded, strict=False)]
            # One with an entry for each task takes the new tasks' too.
            return type(old)(grown + (spares[len(old) :] if len(old) == self._old.blueprint.n_tasks else []))
        if not isinstance(old, dict):
            return copy.copy(old)
        if old and old.keys() == self._names:
            return self.weights(old)
        fresh = fresh if isinstance(fresh, dict) else {}
        # A torch optimizer's groups list its parameters and its settings, which are the new run's.
        return fresh | {key: self.state(value, fresh.get(key)) for key, value in old.items() if key != "param_groups"}

    def _flat(self, old: Tensor, fresh: object) -> Tensor:
        before, after = self._old.parameters, self._new.parameters
        is_flat = isinstance(fresh, Tensor) and fresh.shape == after.values.shape
        vector = fresh.clone() if isinstance(fresh, Tensor) and is_flat else old.new_zeros(len(after.values))
        for parameter, heir in self._heirs.items():
            rows = after.view(vector, heir)
            (rows[: len(parameter)] if parameter.dim() else rows).copy_(before.view(old, parameter))
        return vector

    def optimizer(self) -> State:
        old, fresh = self._old.optimizer.state_dict(), self._new.optimizer.state_dict()
        if isinstance(self._old.optimizer, FusedOptimizer):
            # Each block of parameters counts its own steps, and more tasks divide them into other blocks.
            blocks = zip(self._old.blocks.values(), old["counts"].tolist(), strict=True)
            counts = {self._heirs[parameter]: count for block, count in blocks for parameter in block}
            regrouped = [counts.get(block[0], 0.0) for block in self._new.blocks.values()]
            return self.state(old, fresh) | {"counts": torch.tensor(regrouped)}
        places = {parameter: place for place, parameter in enumerate(self._new.parameters.order)}
        order = self._old.parameters.order
        kept = {place: self._heirs[order[place]] for place in old["state"]}
        kept = {place: heir for place, heir in kept.items() if heir.shape == order[place].shape}
        return fresh | {"state": fresh["state"] | {places[heir]: old["state"][place] for place, heir in kept.items()}}

    def learner(self, methods: set[str], keep_optimizer: bool) -> State:
        """The new learner's state, with that of the named methods. Any other method starts afresh."""
        old, fresh = self._old.state_dict(), self._new.state_dict()
        state = old | {"network": self.weights(old["network"])}
        state["optimizer"] = self.optimizer() if keep_optimizer else fresh["optimizer"]
        state["methods"] = {
            name: self.state(old["methods"][name], own) if name in methods else own
            for name, own in fresh["methods"].items()
        }
        return state
