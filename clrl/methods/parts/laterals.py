"""Sideways connections into a column, from the layer below in frozen ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from clrl.nets.layers import Affine
from clrl.nets.network import Prediction
from clrl.nets.standard import StandardNetwork, as_output


def lateral_into(target: Affine, sources: int, rng: np.random.Generator) -> Affine:
    """Reads the layer below `target` in that many columns, side by side. It starts at zero."""
    outputs, inputs, *kernel = target.weight.shape
    initializer = replace(target.initializer, kind="torch", shape=(outputs, sources * inputs, *kernel))
    lateral = Affine(initializer, rng, target.stride)
    nn.init.zeros_(lateral.weight)
    return lateral


def linked_pass(
    column: StandardNetwork, inputs: Tensor, task: int, sideways: Callable[[Any, int], Tensor]
) -> Prediction:
    """`sideways` is given each layer but the first, heads included, and the place of the activation below it."""
    prediction = Prediction({})
    for tower in column.towers.values():
        hidden = inputs
        for depth, layer in enumerate(tower.layers):
            lateral = sideways(layer, len(prediction.activations) - 1) if depth else None
            hidden = prediction.activations[layer.name] = layer(hidden, task, lateral=lateral)
        for output, head in tower.heads_for(task).items():
            values = head.affine(hidden, head.weight, head.bias) + sideways(head, len(prediction.activations) - 1)
            prediction.outputs[output] = as_output(head.kind, values, head.log_std)
    return prediction
