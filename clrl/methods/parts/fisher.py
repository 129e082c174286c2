"""The diagonal Fisher information, in the four variants of van de Ven 2025."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from clrl.learning.costs import TRAINING_PASSES
from clrl.learning.learner import Learner
from clrl.learning.per_sample import gradient_moment
from clrl.nets.outputs import Outputs, Value

Variant = Literal["exact", "sample", "empirical", "batched"]


def diagonal_fisher(
    learner: Learner,
    task: int,
    observations: Tensor,
    actions: Tensor,
    rng: np.random.Generator,
    variant: Variant = "exact",
    value_weight: float = 0.0,
    batch_size: int = 64,
) -> Tensor:
    """The policy's Fisher, plus `value_weight` times that of any value head, as a flat vector."""
    outputs = learner.outputs(observations, task)
    # Each part is an output, the likelihood that it is read under, and the root of its weight.
    parts: list[Any] = [(name, output.like, 1.0) for name, output in outputs.items() if output.is_policy]
    for name, output in outputs.items():
        # A softmax sees only the gaps between Q-values, which say too little of the features behind them.
        if output.holds_values and (weight := 1.0 if output.is_policy else value_weight):
            parts.append((name, Value, math.sqrt(weight)))

    def exact_terms(predicted: Outputs) -> Tensor:
        return torch.cat([root * kind(predicted[name].raw).fisher_terms() for name, kind, root in parts], 1)

    def log_likelihoods(predicted: Outputs, *labels: Tensor) -> Tensor:
        pairs = zip(parts, labels, strict=True)
        return torch.stack([root * kind(predicted[name].raw).log_prob(y) for (name, kind, root), y in pairs], 1)

    if variant == "exact":
        return gradient_moment(learner, observations, task, exact_terms, chunk=batch_size)
    # No value was ever observed, so a value's label is always drawn.
    labels = [
        actions if variant != "sample" and kind is not Value else learner.tensor(kind(outputs[name].raw).sample(rng))
        for name, kind, _ in parts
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
