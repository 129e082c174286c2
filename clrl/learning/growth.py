"""Moving what a learner holds to one that is alike, but has parameters for more tasks."""

from typing import Any

import torch
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.optimizers.fused import FusedOptimizer


def _extended(old: Tensor, fresh: Tensor) -> Tensor:
    """Whatever has a row for each task keeps its old rows, and takes the new tasks' from `fresh`."""
    return old if old.shape == fresh.shape else torch.cat((old.to(fresh.device), fresh[len(old) :]))


def _extends(old: Tensor, fresh: object) -> bool:
    if not isinstance(fresh, Tensor) or old.dim() != fresh.dim():
        return False
    return old.shape == fresh.shape or (old.shape[1:] == fresh.shape[1:] and len(old) < len(fresh))


class Growth:
    """Parameters are matched by name. Methods need not know of it, since their state is matched by its form."""

    def __init__(self, old: Learner, new: Learner) -> None:
        self._old, self._new = old, new
        self._fresh = {name: values.clone() for name, values in new.network.state_dict().items()}
        self._names = old.network.state_dict().keys()
        for name, values in old.network.state_dict().items():
            if not _extends(values, fresh := self._fresh.get(name)):
                here = "absent" if fresh is None else tuple(fresh.shape)
                raise ConfigError(f"{name} is {tuple(values.shape)} in the earlier network, and {here} in this one")
        heirs = dict(new.network.named_parameters())
        self._heirs: dict[Tensor, Tensor] = {
            parameter: heirs[name] for name, parameter in old.network.named_parameters()
        }

    def weights(self, old: State) -> State:
        return self._fresh | {name: _extended(values, self._fresh[name]) for name, values in old.items()}

    def state(self, old: Any, fresh: Any = None) -> Any:
        """Any state of the old learner's, given that of a newly built counterpart to fill the gaps from."""
        if isinstance(old, Tensor):
            if old.shape == self._old.parameters.values.shape:
                return self._flat(old, fresh)
            return _extended(old, fresh) if _extends(old, fresh) else old
        if isinstance(old, list | tuple):
            spares = list(fresh) if isinstance(fresh, list | tuple) else []
            padded = spares + [None] * len(old)
            return type(old)([self.state(each, spare) for each, spare in zip(old, padded, strict=False)])
        if not isinstance(old, dict):
            return old
        if old.keys() == self._names:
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
