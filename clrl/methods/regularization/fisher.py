"""The diagonal Fisher information, in the four variants of van de Ven 2025."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from clrl.learning.learner import TRAINING_PASSES, Learner
from clrl.learning.per_sample import gradient_moment
from clrl.nets.outputs import Outputs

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
    roots = {name: 1.0 if output.is_policy else math.sqrt(value_weight) for name, output in outputs.items()}
    roots = {name: root for name, root in roots.items() if root}

    def exact_terms(predicted: Outputs) -> Tensor:
        return torch.cat([root * predicted[name].fisher_terms() for name, root in roots.items()], 1)

    def log_likelihoods(predicted: Outputs, *labels: Tensor) -> Tensor:
        pairs = zip(roots.items(), labels, strict=True)
        return torch.stack([root * predicted[name].log_prob(label) for (name, root), label in pairs], 1)

    if variant == "exact":
        return gradient_moment(learner, observations, task, exact_terms, chunk=batch_size)
    # No value was ever observed, so a value head's label is always drawn.
    labels = [
        actions if variant != "sample" and outputs[name].is_policy else learner.tensor(outputs[name].sample(rng))
        for name in roots
    ]
    if variant != "batched":
        return gradient_moment(learner, observations, task, log_likelihoods, labels, chunk=batch_size)
    total = torch.zeros_like(learner.parameters.values)
    batches = list(zip(*(tensor.split(batch_size) for tensor in (observations, *labels)), strict=True))
    for states, *batch_labels in batches:
        for mean in log_likelihoods(learner.network(states, task).outputs, *batch_labels).mean(0):
            total += learner.gradient_of(mean).square()
    learner.operations += TRAINING_PASSES * len(observations) * learner.forward_operations
    return total / len(batches)
