"""Counting the work of learning, in multiply-accumulates."""

from clrl.common.state import State

TRAINING_PASSES = 3
"""A forward and a backward pass together cost about three forward passes."""


class Costs:
    def __init__(self, forward: int) -> None:
        self.forward = forward
        """Of one state's forward pass through the agent's network."""
        self.operations = 0
        self.one_pass = 0
        """What training once on every state so far would have taken."""
        self._steps = 0

    def add_passes(self, states: int, passes: int = 1) -> None:
        self.add(states * passes * self.forward)

    def add(self, operations: int) -> None:
        self.operations += operations

    def reach(self, steps: int) -> None:
        self.one_pass += (steps - self._steps) * TRAINING_PASSES * self.forward
        self._steps = steps

    def state_dict(self) -> State:
        return {
            "operations": self.operations,
            "forward_operations": self.forward,
            "one_pass": [self.one_pass, self._steps],
        }

    def load_state_dict(self, state: State) -> None:
        self.operations, self.forward = state["operations"], state["forward_operations"]
        self.one_pass, self._steps = state["one_pass"]
