"""The network that the agents use unless they are given another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box, MultiDiscrete
from torch import Tensor, nn

from clrl.envs.spaces.formats import ActionSpace, action_size
from clrl.nets.blueprint import Blueprint
from clrl.nets.encoders import ModuleEncoder, input_shape, is_module, layer_shapes, unpacked
from clrl.nets.layers import Affine, Hidden, Initializer
from clrl.nets.network import Network, Prediction, Units
from clrl.nets.normalizer import Normalizer, PixelNormalizer
from clrl.nets.outputs import BoundedGaussian, Categorical, Gaussian, MultiCategorical, Output, Outputs, QValues, Value

# A small policy head starts every action equally likely.
_HEAD_GAINS = {"policy": 0.01, "squashed_policy": 0.01, "value": 1.0, "q": 1.0}


def output_type(kind: str, actions: ActionSpace) -> type[Output]:
    discrete = MultiCategorical if isinstance(actions, MultiDiscrete) else Categorical
    policy = Gaussian if isinstance(actions, Box) else discrete
    return {"policy": policy, "squashed_policy": BoundedGaussian, "value": Value, "q": QValues}[kind]


def output_maker(kind: str, actions: ActionSpace) -> Callable[[Tensor], Output]:
    if kind == "policy" and isinstance(actions, MultiDiscrete):
        return partial(MultiCategorical, sizes=actions.nvec.tolist())
    return output_type(kind, actions)


class Head(Affine):
    def __init__(
        self, kind: str, inputs: int, actions: ActionSpace, blueprint: Blueprint, rng: np.random.Generator
    ) -> None:
        size = {"value": 1, "squashed_policy": 2 * action_size(actions)}.get(kind, action_size(actions))
        super().__init__(Initializer(blueprint.settings.init, (size, inputs), _HEAD_GAINS[kind]), rng)
        self.kind, log_std = output_maker(kind, actions), blueprint.settings.log_std_init
        self.log_std = nn.Parameter(torch.full((size,), log_std)) if self.kind is Gaussian else None
        if self.kind is BoundedGaussian:
            self.bias.data[size // 2 :] = log_std

    def forward(self, inputs: Tensor) -> Output:  # type: ignore[override]
        return as_output(self.kind, super().forward(inputs), self.log_std)


def as_output(kind: Callable[[Tensor], Output], values: Tensor, log_std: Tensor | None) -> Output:
    return kind(values if log_std is None else torch.cat((values, log_std.expand_as(values)), 1))


def head_numbers(blueprint: Blueprint) -> list[int]:
    """The head that each task uses. Unless each has its own, tasks that act alike share one."""
    if blueprint.identity == "head":
        return list(range(blueprint.n_tasks))
    distinct: list[ActionSpace] = []
    for actions in blueprint.actions:
        if actions not in distinct:
            distinct.append(actions)
    return [distinct.index(actions) for actions in blueprint.actions]


class Tower(nn.Module):
    """A stack of hidden layers and the heads that read it."""

    def __init__(
        self,
        name: str,
        outputs: tuple[str, ...],
        blueprint: Blueprint,
        rng: np.random.Generator,
        hidden: type[Hidden],
        head: type[Head],
    ) -> None:
        super().__init__()
        self.encoder = ModuleEncoder(name, blueprint, rng) if is_module(blueprint.settings.encoder) else None
        shapes, width = layer_shapes(blueprint, None if self.encoder is None else self.encoder.features)
        self.head_of = head_numbers(blueprint)
        self.layers: Any = nn.ModuleList(
            hidden(f"{name}.{layer}", shape, stride, blueprint, rng, position == 0, position == 0 and not self.encoder)
            for position, (layer, (shape, stride)) in enumerate(shapes.items())
        )
        spaces = dict(zip(self.head_of, blueprint.actions, strict=True)).values()
        self.heads: Any = nn.ModuleDict(
            {
                output: nn.ModuleList(
                    head(blueprint.kinds()[output], width, actions, blueprint, rng) for actions in spaces
                )
                for output in outputs
            }
        )

    def heads_for(self, task: int) -> dict[str, Head]:
        return {output: heads[self.head_of[task]] for output, heads in self.heads.items()}

    def outputs(self, features: Tensor, task: int) -> Outputs:
        return {output: head(features) for output, head in self.heads_for(task).items()}

    def units(self, on_top: Sequence[Affine] = ()) -> list[Units]:
        """`on_top` read the last layer in place of the heads."""
        last = on_top or [head for heads in self.heads.values() for head in heads]
        readers = [*([layer] for layer in self.layers[1:]), last]
        below = self.encoder.units() if self.encoder else []
        return below + [
            layer.units([each.weight for each in above], [each.bias for each in above])
            for layer, above in zip(self.layers, readers, strict=True)
        ]


def tower_layout(blueprint: Blueprint) -> dict[str, tuple[str, ...]]:
    """The outputs of each tower."""
    outputs, share = blueprint.outputs, blueprint.settings.share_features_extractor
    if blueprint.towers is not None:
        return dict(blueprint.towers)
    if len(outputs) == 1 or (len(input_shape(blueprint)) == 3 if share is None else share):
        return {"trunk": outputs}
    return {"actor": outputs[:1], "critic": outputs[1:]}


class StandardNetwork(Network):
    """An MLP or a CNN: one trunk for all outputs, or an actor and a critic."""

    layer_type: ClassVar[type[Hidden]] = Hidden
    head_type: ClassVar[type[Head]] = Head
    _is_in_bfloat16 = False

    def __init__(self, blueprint: Blueprint, rng: np.random.Generator) -> None:
        super().__init__()
        self.blueprint = blueprint
        settings, observations, layout = blueprint.settings, blueprint.inputs, tower_layout(blueprint)
        self.towers: Any = nn.ModuleDict(
            {name: Tower(name, own, blueprint, rng, self.layer_type, self.head_type) for name, own in layout.items()}
        )
        self._unpacks = input_shape(blueprint) != observations.shape
        self.fixed_statistics: set[int] = set()
        """Tasks whose observation statistics may no longer move."""
        self._has_task_statistics = blueprint.per_task_normalizers and blueprint.identity != "none"
        self.normalizer: Normalizer | None = None
        if settings.normalize_observations:
            slots = blueprint.n_tasks if self._has_task_statistics else 1
            self.normalizer = (
                PixelNormalizer(slots, observations)
                if observations.is_image
                else Normalizer(slots, *observations.shape)
            )

    def prepare(self, observations: Tensor, task: int) -> Tensor:
        """Raw observations as the first layer reads them."""
        inputs = observations if self.normalizer is None else self.normalizer(observations, task)
        return unpacked(inputs, self.blueprint.inputs.packed_image) if self._unpacks else inputs

    def hidden_layers(self) -> list[Hidden]:
        return [layer for tower in self.towers.values() for layer in tower.layers]

    def run_layer(self, layer: Hidden, inputs: Tensor, task: int) -> Tensor:
        """Subclasses gate, mask or perturb a layer here."""
        return layer(inputs, task)

    def forward(self, observations: Tensor, task: int) -> Prediction:
        return self.continue_from(0, [self.prepare(observations, task)] * len(self.towers), task)

    def continue_from(self, depth: int, inputs: Sequence[Tensor], task: int) -> Prediction:
        """The forward pass above the first `depth` layers, from an input for each tower."""
        prediction = Prediction({})
        for tower, hidden in zip(self.towers.values(), inputs, strict=True):
            prediction.outputs.update(tower.outputs(self.features(tower, hidden, task, prediction, depth), task))
        return prediction

    def features(self, tower: Tower, hidden: Tensor, task: int, prediction: Prediction, depth: int = 0) -> Tensor:
        """What a tower's heads read. Each layer's activations go into `prediction`."""
        if not self._is_in_bfloat16:
            return self._run_layers(tower, hidden, task, prediction.activations, depth)
        activations: dict[str, Tensor] = {}
        with torch.autocast(hidden.device.type, torch.bfloat16, cache_enabled=False):
            hidden = self._run_layers(tower, hidden, task, activations, depth)
        prediction.activations.update({name: each.float() for name, each in activations.items()})
        return hidden.float()

    def _run_layers(
        self, tower: Tower, hidden: Tensor, task: int, activations: dict[str, Tensor], depth: int
    ) -> Tensor:
        if tower.encoder is not None:
            hidden = tower.encoder(hidden, activations)
        for layer in islice(tower.layers, depth, None):
            hidden = activations[layer.name] = self.run_layer(layer, hidden, task)
        return hidden

    @contextmanager
    def in_bfloat16(self) -> Iterator[None]:
        """For the hidden layers' arithmetic alone. Whatever reads their results gets float32."""
        self._is_in_bfloat16 = True
        try:
            yield
        finally:
            self._is_in_bfloat16 = False

    def units(self) -> list[Units]:
        return [units for tower in self.towers.values() for units in tower.units()]

    def trainable(self, task: int) -> list[Tensor]:
        parameters: list[Tensor] = []
        for tower in self.towers.values():
            parameters += tower.encoder.parameters() if tower.encoder else []
            parameters += [parameter for layer in tower.layers for parameter in layer.of_task(task)]
            parameters += [parameter for head in tower.heads_for(task).values() for parameter in head.parameters()]
        return parameters

    def task_parts(self, task: int) -> list[tuple[str, int | None]]:
        own = [each[task] for layer in self.hidden_layers() for each in (layer.task_biases, layer.task_gains) if each]
        if self.blueprint.identity == "head":
            heads = (head for tower in self.towers.values() for head in tower.heads_for(task).values())
            own += [parameter for head in heads for parameter in head.parameters()]
        names = {parameter: name for name, parameter in self.named_parameters()}
        statistics = self.normalizer.state_dict() if self.normalizer and self._has_task_statistics else ()
        return [*((names[each], None) for each in own), *((f"normalizer.{key}", task) for key in statistics)]

    def track(self, observations: np.ndarray, task: int) -> None:
        if self.normalizer is not None and task not in self.fixed_statistics:
            self.normalizer.track(observations, task)
