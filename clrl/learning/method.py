"""The hooks through which a continual-learning method takes part in training."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from torch import Tensor

from clrl.common.settings import Settings
from clrl.data.experience import Experience
from clrl.learning.model import Model
from clrl.learning.objective import Objective
from clrl.learning.optimizers.base import Moments
from clrl.learning.stateful import Stateful, is_own, state_bytes
from clrl.nets.blueprint import Blueprint
from clrl.nets.network import Network, Prediction

if TYPE_CHECKING:
    from clrl.learning.learner import Learner

Need = Literal[
    "boundaries",
    "identity",
    "labels",
    "whole_visits",
    "own_network",
    "own_model",
    "earlier_tasks",
    "tasks_in_turn",
    "units",
    "fresh_network",
    "replay_loss",
    "standard_network",
    "plain_layers",
    "resets",
    "layer_norm",
    "agent_loss",
    "visit_length",
    "original_labels",
]
Trait = Literal["multiple_models", "episodic_memory", "generative", "uncertainty", "online"]
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Visit:
    """One stretch of training on a task."""

    task: int
    """If the agent is not told the task, every visit has a new number."""
    steps: int
    is_last: bool
    """Nothing is trained after this visit."""
    is_guess: bool = False
    """Under task inference or `until`, `steps` is only a guess until the visit has ended."""
    examples: int | None = None
    """The size of the task's training set, if it is a data set."""
    is_repeat: bool = False
    """It was ended before as a run's last, and that run is now continued. Do only what `is_last` left undone."""

    def steps_before_last(self, count: int) -> int:
        """Before the visit's last `count` steps, or before its last pass through a data set if that is shorter."""
        return 0 if self.is_guess else max(0, self.steps - min(count, self.examples or count))


@dataclass(frozen=True)
class Edit:
    """New values for some entries of the flat parameter vector."""

    indices: Tensor
    values: Tensor
    is_reset: bool = True
    """The entries start afresh, so whatever holds a history of them should drop it."""
    moments: Moments = "typical"
    """What a reset does to the optimizer's history of the entries."""
    in_targets: bool | None = None
    """Whether target networks take the values too. By default they take those of a reset."""


@dataclass
class Step:
    """What happened in one update."""

    predictions: list[tuple[int, Prediction]] = field(default_factory=list)
    """Each task and prediction of the agent's own batch."""
    rehearsed: list[tuple[int, Prediction]] = field(default_factory=list)
    """The same for the states that methods added."""
    task_gradient: Tensor | None = None
    """The gradient of the agent's objective alone. Only given if a method sets `reads_step`."""
    change: Tensor | None = None
    """How the optimizer moved each weight. Only given if a method sets `reads_step`."""


def opts_in(part: object) -> bool:
    """Whether an agent or a method may be compiled.

    A user's never is: its loss may hold weights, or read values that change, and a traced graph would
    pass over those without a word.
    """
    kind = type(part)
    return is_own(kind) and vars(kind).get("compiles", False) and not getattr(part, "reads_step", False)


class Method(Stateful, Generic[S]):
    """Override only the hooks that you need. An update calls them in this order:

    revise -> draw_batches -> loss -> penalize -> project -> clip -> step, scaled by mobility -> after_step -> on_edit
    """

    settings_type: ClassVar[type[Settings]] = Settings
    needs: ClassVar[frozenset[Need]] = frozenset()
    neutral: ClassVar[dict[str, Any] | None] = None
    """Settings under which the method changes nothing, if there are any."""
    reads_step: ClassVar[bool] = False
    compiles: ClassVar[bool] = False
    """Its `loss`, `penalize` and `project` are tensor code of fixed shapes, which draws nothing and reads nothing back.

    A subclass does not inherit this.
    """
    covers_critic: ClassVar[bool] = False
    """An agent with a critic of its own, such as SAC, gives that critic a second instance of this method."""
    traits: ClassVar[frozenset[Trait]] = frozenset()
    """How the method works, in the terms of the CLEVA-Compass (Mundt et al. 2022)."""

    def __init__(self, settings: S, learner: "Learner", rng: np.random.Generator) -> None:
        self.settings, self.learner = settings, learner
        self.rng = rng
        """This method's own stream. It is saved and restored for you."""

    @classmethod
    def needs_under(cls, settings: S) -> frozenset[Need]:
        """Override this if the needs depend on the settings."""
        return cls.needs

    @classmethod
    def conflict_with(cls, other: "type[Method]") -> str | None:
        """Why this method cannot share a run with `other`, if it cannot."""
        return None

    @classmethod
    def build_network(cls, settings: S, blueprint: Blueprint, rng: np.random.Generator) -> Network | None:
        """A network to train in place of the standard one. Only one method in a run may override this."""
        return None

    def task_start(self, visit: Visit) -> None:
        """Called before a visit's first step, unless the sequence hides its boundaries."""

    def task_end(self, visit: Visit) -> None:
        """Called after a visit's last update and before its evaluation, unless boundaries are hidden."""

    def round_start(self) -> None:
        """Called before the agent plays a round."""

    def observe(self, experience: Experience) -> None:
        """See new transitions before the agent learns from them. Copy whatever you keep."""

    def round_end(self) -> None:
        """Called once the agent has learned from them, before it acts again. The place to change its policy."""

    def revise(self, objective: Objective) -> Objective:
        """See the agent's own batch, and return it or one to train on in its place."""
        return objective

    def draw_batches(self) -> None:
        """Choose this update's batches, on the host. It never runs inside a compiled graph."""

    def drawn(self) -> list[Tensor]:
        """Every tensor of those batches, which a compiled graph takes anew in each update."""
        return []

    def has_fixed_shapes(self) -> bool:
        """Whether this visit's draws all have the same tasks and shapes. If not, its updates run eagerly."""
        return True

    def loss(self) -> Tensor | None:
        """A scalar to add to the objective. Run the network through `learner.predict`."""
        return None

    def penalize(self, gradient: Tensor) -> None:
        """Add a closed-form term to the flat gradient, in place."""

    def project(self, gradient: Tensor) -> None:
        """Change the complete flat gradient, in place."""

    def mobility(self) -> Tensor | None:
        """The share of its step that each weight may take. Below a half, no edit touches it either."""
        return None

    def after_step(self, step: Step) -> list[Edit]:
        """Ask for weights to be changed. All methods are asked before any edit is made."""
        return []

    def on_edit(self, edit: Edit) -> None:
        """Learn of any method's edit, once it is made."""

    def importance(self) -> Tensor | None:
        """How much each weight matters to earlier tasks. Unit resets can spare the most important."""
        return None

    def deployed(self) -> Model | None:
        """The model to evaluate, if it is not the one that is being trained."""
        return None

    def stored_bytes(self) -> int:
        """The size of what the method carries from task to task. By default, of the arrays in its state."""
        return state_bytes(self)

    def peak_bytes(self) -> int:
        """An estimate of the most memory that the method will need during the run."""
        return self.stored_bytes()

    def scalars(self) -> dict[str, float]:
        """Figures to log, by TensorBoard tag."""
        return {}

    def samples(self, task: int, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """Generated observations of `task` to show, drawn with `rng` alone."""
        return None
