"""Declared state, as users declare it."""

from collections import Counter

import numpy as np
import pytest
import torch

import clrl
from clrl.common.state import join_state, split_state
from tests.helpers import build, scramble, toy


class Keeper(clrl.Method):
    kept = ("first", "second", "later", "anchor")

    def __init__(self, settings, learner, rng):
        super().__init__(settings, learner, rng)
        self.device = learner.device
        self.first = self.second = torch.zeros(2)
        self.later, self.anchor = {}, learner.parameters.values


def restored(method):
    arrays, new = [], Keeper(None, build(toy()).learner, None)
    new.load_state_dict(join_state(split_state(method.state_dict(), arrays), arrays, torch.from_numpy))
    return new


def test_what_is_kept_comes_back_with_its_values_and_its_types():
    old = Keeper(None, build(toy()).learner, None)
    scramble(old.learner)
    old.first, old.second = torch.ones(2), torch.full((2,), 2.0)
    old.later = {0: {3, 4}, 1: np.random.default_rng(5), 2: Counter(a=2), 3: old.learner.copy()}
    new = restored(old)
    assert (new.first.tolist(), new.second.tolist()) == ([1, 1], [2, 2])
    assert new.later[0] == {3, 4} and new.later[1].random() == old.later[1].random() and new.later[2]["b"] == 0
    assert torch.equal(new.later[3].parameters.values, old.anchor) and torch.equal(new.anchor, old.anchor)
    assert not torch.equal(new.learner.parameters.values, old.anchor)


def test_a_module_that_a_new_part_lacks_is_named():
    old = Keeper(None, build(toy()).learner, None)
    old.later = {0: torch.nn.Linear(1, 1)}
    with pytest.raises(clrl.RunError, match="a kept Linear cannot be restored"):
        restored(old)


def test_a_name_that_would_share_its_key_with_a_base_classs_is_refused():
    class Clashing(clrl.PPO):
        kept = ("memories",)

    with pytest.raises(clrl.ConfigError, match="rename 'memories'"):
        Clashing._kept_keys()
