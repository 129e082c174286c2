"""The diagonal Fisher information, in the four variants of van de Ven 2025."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.learner import Learner
from clrl.learning.per_sample import gradient_moment
from clrl.nets.outputs import Categorical, Outputs, QValues, Value

Variant = Literal["exact", "sample", "empirical", "batched"]
QReading = Literal["gaps", "values"]
"""Q-values as a softmax in units of their typical gap, or as a plain softmax and as the means of unit Gaussians."""


def _in_units_of(gap: Tensor, q_values: Tensor) -> Categorical:
    """The gaps alone decide the actions. Holding the far larger values too would leave the next task no room."""
    return Categorical(q_values / gap)


def diagonal_fisher(
    learner: Learner,
    task: int,
    observations: Tensor,
    actions: Tensor,
    rng: np.random.Generator,
    variant: Variant = "exact",
    value_weight: float = 0.0,
    batch_size: int = 64,
    q_values: QReading = "values",
) -> Tensor:
    """The policy's Fisher, plus `value_weight` times that of any value head, as a flat vector."""
    # Each part is an output, the likelihood that it is read under, and the root of its weight.
    parts: list[Any] = []
    outputs = learner.outputs(observations, task)
    for name, output in outputs.items():
        if isinstance(output, QValues) and q_values == "gaps":
            parts.append((name, partial(_in_units_of, output.typical_gap()), 1.0))
        elif output.is_policy:
            parts.append((name, output.like, 1.0))
    for name, output in outputs.items():
        weight = 1.0 if isinstance(output, QValues) and q_values == "values" else value_weight
        if output.holds_values and weight:
            parts.append((name, Value, math.sqrt(weight)))

    def exact_terms(predicted: Outputs) -> Tensor:
        return torch.cat([root * kind(predicted[name].raw).fisher_terms() for name, kind, root in parts], 1)

    def log_likelihoods(predicted: Outputs, *labels: Tensor) -> Tensor:
        pairs = zip(parts, labels, strict=True)
        return torch.stack([root * kind(predicted[name].raw).log_prob(y) for (name, kind, root), y in pairs], 1)

    if variant == "exact":
        return gradient_moment(learner, observations, task, exact_terms, chunk=batch_size)
    # Only actions were ever observed, so any other label is drawn.
    likelihoods = (kind(outputs[name].raw) for name, kind, _ in parts)
    labels = [
        learner.tensor(each.sample(rng)) if variant == "sample" or isinstance(each, Value) else actions
        for each in likelihoods
    ]
    if variant != "batched":
        return gradient_moment(learner, observations, task, log_likelihoods, labels, chunk=batch_size)
    total = torch.zeros_like(learner.parameters.values)
    batches = list(zip(*(tensor.split(batch_size) for tensor in (observations, *labels)), strict=True))
    for states, *batch_labels in batches:
        for mean in log_likelihoods(learner.network(states, task).outputs, *batch_labels).mean(0):
            total += learner.gradient_of(mean).square()
    learner.costs.add_passes(len(observations), TRAINING_PASSES)
    return total / len(batches)
