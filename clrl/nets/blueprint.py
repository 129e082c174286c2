"""What a network is built from: the user's settings, and what the agent is told of its tasks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue

from clrl.common.settings import Count, Positive, Real, Settings
from clrl.envs.spaces.formats import ActionSpace, ObservationFormat
from clrl.nets.activations import activation_name
from clrl.tasks.schedule import Schedule

Identity = Literal["head", "input", "none"]
Init = Literal["orthogonal", "lecun_uniform", "torch"]
HeadKind = Literal["policy", "squashed_policy", "value", "q"]


class NetworkSettings(Settings):
    network: str | None = None
    """[Your own network](extending.md#a-network), as `module:Class`."""
    encoder: str = "auto"
    """`auto` is `mlp` for vectors, `nature_cnn` from 36 pixels a side, and otherwise `minatar_cnn`."""
    encoder_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments of [your own encoder](extending.md#an-encoder-and-a-probe)."""
    recurrent: Literal["gru", "lstm"] | None = None
    """`gru` or `lstm`, for a [memory](agents.md#memory)."""
    net_arch: Annotated[list[Count], Field(max_length=64)] | None = None
    """The widths of the dense layers, in place of the encoder's."""
    activation_fn: Annotated[str, BeforeValidator(activation_name)] = "relu"
    """Or `tanh`, `leaky_relu`, `elu`, `gelu`, `silu`, `crelu`, another of `torch.nn`, or `module:Class`."""
    layer_norm: bool | Literal["dense"] = False
    """Normalise all of a layer's outputs before its activation, with a gain and a bias for each unit. `dense` leaves
    the convolutions out."""
    init: Init = "orthogonal"
    """`torch` is uniform in ±√(1/fan-in), and `lecun_uniform` in ±√(3/fan-in). Biases start at 0."""
    first_fan_in: Count | None = None
    """Draw the first layer's weights as if it had this many inputs."""
    share_features_extractor: bool | None = None
    """One trunk for PPO's actor and critic: by default, for images only."""
    log_std_init: Real = 0.0
    """A continuous policy's initial log standard deviation."""
    task_identity: Annotated[Identity, BeforeValidator(lambda name: "none" if name is None else name)] = "head"
    """Or `input` or `none`: how the agent [uses its task's identity](concepts.md#what-the-agent-is-told)."""
    identity_scale: Positive = 1.0
    """The height of the one-hot input."""
    task_gains: bool = False
    """A gain and a bias for each task in every hidden layer (Kirkpatrick et al. 2017)."""
    normalize_observations: bool = False
    """Standardise with [running statistics](agents.md#standardised-observations)."""


@dataclass(frozen=True)
class Blueprint:
    settings: NetworkSettings
    observations: ObservationFormat
    actions: tuple[ActionSpace, ...]
    """The action space under each task number that the agent may be given."""
    outputs: tuple[str, ...]
    """The names of the outputs that the agent needs, the one that acts first."""
    identity: Identity = "none"
    per_task_normalizers: bool = True
    visits: tuple[int, ...] = ()
    """The task number of each visit, in order, so that capacity can be set aside ahead."""
    boundaries: bool = True
    """Whether methods are told that a task has ended."""
    heads: Mapping[str, HeadKind] = field(default_factory=dict)
    """The kind of each output that is not named after its kind."""
    towers: Mapping[str, tuple[str, ...]] | None = None
    """The outputs of each stack of hidden layers, in place of an actor and a critic or one trunk."""
    without_memory: ObservationFormat | None = None
    """The env's own format, where `observations` holds a recurrent network's memory too."""

    @classmethod
    def of(
        cls, schedule: Schedule, settings: NetworkSettings, heads: Mapping[str, HeadKind], identity: Identity
    ) -> Self:
        boundary = getattr(settings, "boundary", None)
        return cls(
            *(settings, schedule.sequence.observations, schedule.action_spaces(), tuple(heads), identity),
            per_task_normalizers=boundary is not None and boundary.normalizers == "per_task",
            visits=schedule.visits(),
            boundaries=schedule.has_boundaries,
            heads=heads,
        )

    def kinds(self) -> dict[str, str]:
        return {name: self.heads.get(name, name) for name in self.outputs}

    def ranks(self) -> list[int]:
        """Each task's place in the order of first visits. Tasks that are never trained come last."""
        ranks = {task: rank for rank, task in enumerate(dict.fromkeys((*self.visits, *range(self.n_tasks))))}
        return [ranks[task] for task in range(self.n_tasks)]

    @property
    def inputs(self) -> ObservationFormat:
        """What the layers read of a state."""
        return self.without_memory or self.observations

    @property
    def memory(self) -> int:
        """How many entries at the end of a state are a recurrent network's memory."""
        return math.prod(self.observations.shape) - math.prod(self.inputs.shape)

    @property
    def n_tasks(self) -> int:
        return len(self.actions)
