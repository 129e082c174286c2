"""The networks that one agent trains, which pass through boundaries and checkpoints together."""

from clrl.common.state import State
from clrl.learning.learner import Learner
from clrl.learning.method import Visit


class Learners(list[Learner]):
    """The one that acts comes first."""

    def start_visit(self, visit: Visit) -> None:
        for learner in self:
            learner.start_visit(visit)

    def end_visit(self, visit: Visit) -> None:
        for learner in self:
            learner.end_visit(visit)

    def load_state(self, states: list[State]) -> None:
        for learner, state in zip(self, states, strict=True):
            learner.load_state_dict(state)

    def settle(self) -> None:
        """Raise if any figure of the latest updates was not finite. A critic's would be the cause of its actor's."""
        for learner in reversed(self):
            learner.metrics.settle()

    def scalars(self) -> dict[str, float]:
        """The means since the last call, and the methods' figures."""
        return {
            f"{learner.name}/{tag}" if learner.name else tag: value
            for learner in self
            for tag, value in learner.scalars().items()
        }

    def totals(self, steps: int, kept_bytes: int = 0) -> State:
        """The raw quantities behind the cost metrics, after `steps` env steps. Call at each boundary."""
        layout = self[0].blueprint.inputs
        for learner in self:
            learner.costs.reach(steps)
        return {
            "parameters": sum(each.parameters_used_by(each.trained_tasks or [0]) for each in self),
            "stored_bytes": kept_bytes + sum(m.stored_bytes() for each in self for m in each.methods.values()),
            "experience_bytes": steps * layout.nbytes // layout.frame_stack,
            "updates": self[0].updates,
            "operations": sum(each.costs.operations for each in self),
            "one_pass_operations": sum(each.costs.one_pass for each in self),
        }
