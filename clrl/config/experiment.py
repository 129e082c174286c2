"""An experiment's config, once every preset and override is in place."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, model_validator

from clrl.agents.settings import AgentSettings, parse_agent
from clrl.common.cores import available_cores
from clrl.common.errors import located
from clrl.common.settings import Count, Positive, Settings, Whole, parse_integer
from clrl.evaluation.settings import EvaluationSettings
from clrl.methods.inference.settings import InferenceSettings, parse_inference
from clrl.methods.registry import find_method
from clrl.tasks.config import SequenceConfig

# These say how a run uses its machine. They may be edited before a resume.
MACHINE_KEYS = ("threads", "env_workers", "env_timeout", "device", "checkpoint", "imports", "description")
# These name what a run starts from, by its path.
START_KEYS = ("init_from", "continue_from")


class CheckpointSettings(Settings):
    every: Whole = 100_000
    """Steps between checkpoints, beside those at the boundaries. 0 is never."""
    keep: Annotated[Count, Field(ge=2)] = 3
    """How many are kept: at least 2, so that a damaged one has a fallback."""


def _check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name.lower()):
        raise ValueError(f"must be auto, cpu, cuda or cuda:N, not {name!r}")
    return name.lower()


def _workers(value: object) -> object:
    if value != "auto" and not 1 <= parse_integer(value) <= 1024:
        raise ValueError(f"must be auto, or from 1 to 1024, not {value!r}")
    return value if value == "auto" else parse_integer(value)


class EarlierRun(Settings):
    """Its tasks are built again from `sequence` and `seed`. The rest tells one history from another."""

    folder: str
    seed: Whole
    sequence: SequenceConfig
    agent: dict[str, Any]
    methods: dict[str, Any]
    init_from: str | None = None
    shared_visits: Whole = 0
    keeps_episodes: bool = True
    """The run after it is evaluated on the same episodes, whatever its own seed."""


class ExperimentConfig(Settings):
    description: str = ""
    """A line that `clrl list` shows."""
    imports: list[str] = Field(default_factory=list)
    """Modules or `.py` files that register your parts."""
    sequence: SequenceConfig
    """The [tasks](sequences.md)."""
    agent: SerializeAsAny[AgentSettings]
    """The [agent](agents.md)."""
    methods: dict[str, SerializeAsAny[Settings]] = Field(default_factory=dict)
    """The [methods](choosing.md), in any order."""
    task_inference: SerializeAsAny[InferenceSettings] | None = None
    """The agent [infers its task](inference.md)."""
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log_every: Count | None = None
    """Steps between points of the training curves: by default 1,000, or a 2,000th of a longer run."""
    init_from: str | None = None
    """Start from [stored weights](after-training.md#start-from-stored-weights)."""
    continue_from: str | None = None
    """Go on from [a finished run](after-training.md#continue-a-run)."""
    earlier_runs: list[EarlierRun] = Field(default_factory=list)
    """Filled in from `continue_from`, oldest first."""
    shared_visits: Whole = 0
    """Methods act only after this many visits, which [a study trains once](studies.md#sharing-the-first-visits)."""
    seed: Whole = 0
    """Seeds everything that is drawn."""
    threads: Annotated[
        Count, BeforeValidator(lambda value: available_cores() if value == "auto" else value), Field(le=1024)
    ] = Field(default_factory=available_cores)
    """The most cores that the run may use: by default, all."""
    env_workers: Annotated[int | Literal["auto"], BeforeValidator(_workers)] = "auto"
    """Processes that step envs, counting the main one. `auto` is `threads` for Atari and MuJoCo, else 1."""
    env_timeout: Annotated[Positive, Field(le=1e6)] = 300.0
    """Seconds after which a silent env counts as hung."""
    device: Annotated[str, AfterValidator(_check_device)] = "auto"
    """[By the network](performance.md#on-a-gpu), or `cpu`, `cuda` or `cuda:N`."""
    compile: bool | Literal["auto"] = "auto"
    """Whether updates are [compiled](performance.md#compiling), which changes only their rounding."""

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if self.init_from is not None and self.continue_from is not None:
            raise ValueError("init_from and continue_from both give the first weights. Set one of them to null")
        if self.shared_visits and self.continue_from is not None:
            raise ValueError("shared_visits: a run with continue_from has its beginning behind it")
        if self.task_inference is not None and (self.shared_visits or self.continue_from is not None):
            raise ValueError("task_inference: shared_visits and continue_from go by true tasks, which it keeps hidden")
        return self

    @property
    def episode_seed(self) -> int:
        """Decides the episodes of every evaluation."""
        sharing = takewhile(lambda run: run.keeps_episodes, reversed(self.earlier_runs))
        return [self.seed, *(run.seed for run in sharing)][-1]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def parse_config(data: Mapping[str, Any]) -> ExperimentConfig:
    """Validate a config that names no presets. The agent and each method bring their own settings."""
    sections = dict(data)
    if "agent" in data:
        sections["agent"] = parse_agent(data["agent"])
    if data.get("task_inference") is not None:
        sections["task_inference"] = parse_inference(data["task_inference"])
    sections["methods"] = {}
    for name, settings in sorted(data.get("methods", {}).items()):
        with located("methods"):
            method = find_method(name)
        sections["methods"][name] = method.settings_type.parse(settings, f"methods.{name}")
    config = ExperimentConfig.parse({key: value for key, value in sections.items() if value is not None})
    if config.task_inference is None:
        return config
    tasks = sum(task.repeat for task in config.sequence.tasks if not task.eval_only)
    return config.model_copy(update={"task_inference": config.task_inference.with_room_for(tasks)})
