"""What the tests of rehearsal share."""

import numpy as np
from torch.distributions import Categorical

from clrl.learning.method import Visit
from tests.helpers import random_experience, scramble


def visit(learner, task, steps=32, end=True):
    experience = random_experience(learner, steps, task, seed=task)
    learner.start_visit(Visit(task, steps, is_last=False))
    for method in learner.methods.values():
        method.observe(experience)
    scramble(learner, 0.2, seed=task)
    if end:
        learner.end_visit(Visit(task, steps, is_last=False))
    return experience


def policy(model, states, task, temperature=1):
    return Categorical(logits=model.network(states, task).outputs["policy"].raw / temperature)


def rows_among(rows, states):
    return {row.tobytes() for row in np.asarray(rows)} <= {row.tobytes() for row in states}
