"""What the tests of many methods share."""

import gymnasium as gym
import numpy as np
import pytest

from clrl.learning.method import Method
from clrl.methods.registry import find_method
from tests.toy_data import blobs
from tests.toys import SavedDrift

_HOOKS = (
    *("task_start", "task_end", "round_start", "observe", "round_end", "revise", "draw_batches", "loss"),
    *("penalize", "project", "mobility", "after_step", "on_edit", "importance", "deployed"),
)
low, high = (
    {half: (inputs[labels // 3 == part], labels[labels // 3 == part]) for half, (inputs, labels) in blobs.items()}
    for part in (0, 1)
)
"""Two data sets, with the labels 0 to 2 and 3 to 5."""


class Forbidding(SavedDrift):
    """One of the three actions is illegal, and raises."""

    def action_masks(self):
        return np.arange(3) != self.time % 3

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


if "Forbidding-v0" not in gym.registry:
    gym.register("Forbidding-v0", Forbidding)


def disable_hooks(name, monkeypatch):
    """All that take part in training. A network of the method's own stays."""
    for hook in _HOOKS:
        monkeypatch.setattr(find_method(name), hook, getattr(Method, hook))


def slow_but(cases, *quick):
    """Parameters that are all marked slow, but for the representatives that `quick` names by their place or id."""
    cases = [
        each if hasattr(each, "marks") else pytest.param(*each if isinstance(each, tuple) else [each]) for each in cases
    ]
    return [
        each
        if place in quick or each.id in quick or (isinstance(each.values[0], str) and each.values[0] in quick)
        else pytest.param(*each.values, id=each.id, marks=pytest.mark.slow)
        for place, each in enumerate(cases)
    ]
