"""Everything that a config describes, built and checked before any training."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
from torch import Tensor

from clrl.agents.agent import Agent
from clrl.agents.compiling import should_compile
from clrl.agents.precision import choose_precision
from clrl.agents.registry import AGENTS
from clrl.agents.settings import AgentSettings
from clrl.common.errors import ConfigError, located
from clrl.common.imports import import_subclass
from clrl.common.seeding import derive_seed, draw_seed, stream
from clrl.common.state import State
from clrl.config.experiment import ExperimentConfig
from clrl.data.batch import Batch
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.episodes import Policy
from clrl.evaluation.probes import probe_gaps
from clrl.evaluation.user_probes import find_probes
from clrl.learning.learner import Learner
from clrl.methods.registry import find_method
from clrl.nets.blueprint import Blueprint
from clrl.nets.encoders import layer_shapes, unread_pixels
from clrl.nets.global_rngs import seeded_generators
from clrl.nets.network import Network
from clrl.nets.outputs import Outputs
from clrl.nets.recurrent import standard_network, with_memory
from clrl.nets.trial import try_network
from clrl.runs import compatibility
from clrl.runs.inferred_schedule import InferredSchedule
from clrl.runs.lineage import whole_sequence
from clrl.runs.machine import choose_device, format_bytes, gains_from_gpu, memory_limit
from clrl.runs.session import Position, Session
from clrl.runs.user_parts import check_part, check_users_methods
from clrl.runs.visit_settings import visit_settings
from clrl.tasks.schedule import Schedule
from clrl.tasks.sequence import Segment, Task

# Weights, gradient and Adam's two moments, in float32.
_BYTES_PER_WEIGHT = 16
# Before and after its activation, and its gradient.
_BYTES_PER_UNIT = 12


class Start(Protocol):
    """Earlier work that a new run starts from. Building one gives the experiment its weights."""

    def begin(self, session: Session, pool: EnvPool, report: Callable[[str], None]) -> State | None:
        """Bring a newly opened session to where the run starts. Returns the checkpoint that play goes on from."""


class Experiment:
    def __init__(self, config: ExperimentConfig) -> None:
        self.config, self.needs = config, compatibility.needs_by_name(config.methods)
        agent_type, inference = AGENTS.find(config.agent.algorithm), config.task_inference
        compatibility.check_combination(config, agent_type)
        find_probes(config.evaluation)
        identity = compatibility.identity_under(config, self.needs)
        is_told = identity != "none" and inference is None
        settings = self._settings = compatibility.agent_settings_under(config, self.needs)
        with located("sequence"):
            self.sequence = whole_sequence(config, one_action_space=not is_told)
            self.sequence.check_copies(config.agent.n_envs, 1 if config.env_workers == "auto" else config.env_workers)
            for task in self.sequence.tasks:
                task.check_units(settings.normalize_observations, settings.normalize_rewards)
            for place, visit in enumerate(config.sequence.order):
                with located(f"order.{place}"):
                    visit_settings(settings, visit.agent)
        self._check_shared_visits()
        compatibility.check_labels(self.needs, self.sequence)
        self.schedule = (
            InferredSchedule(self.sequence, inference, rate_falls_to_zero=not settings.learning_rate_end_factor)
            if inference
            else Schedule(self.sequence, is_told)
        )
        heads = compatibility.check_heads(config, agent_type, self.sequence)
        blueprint = with_memory(Blueprint.of(self.schedule, settings, heads, identity))
        build = partial(self.network, blueprint)
        with seeded_generators(derive_seed(config.seed, "agent")):
            network = build(stream(config.seed, "network"))
            self.prefers_gpu = gains_from_gpu(network, reads_vectors=len(blueprint.inputs.encoder_shape) == 1)
            device = choose_device(config.device, self.prefers_gpu)
            self.learner = Learner(network, blueprint, config.agent, device, build, self._replay_loss)
            self.agent = agent_type(settings, self.learner, stream(config.seed, "agent"))
        if self.agent.steps_per_round < 1:
            raise ConfigError("agent: steps_per_round, which is n_steps by default, must be at least 1")
        self.agent.plan(self.schedule)
        if isinstance(self.schedule, InferredSchedule):
            self.schedule.attach_inferrer(self.learner, config.seed)
        self.start: Start | None = None
        self.compiles, self.precision = False, config.agent.precision

    def _check_shared_visits(self) -> None:
        shared, visits = self.config.shared_visits, len(self.sequence.segments)
        if shared >= visits:
            raise ConfigError(
                f"shared_visits: must be less than the sequence's {visits} visits, or no method would act"
            )
        if shared and (waiting := [name for name, needs in self.needs.items() if not needs & compatibility.DECIDING]):
            self.sequence.notes.append(f"Under shared_visits, {', '.join(waiting)} will act only after visit {shared}.")

    def _replay_loss(self, replay: Batch, outputs: Outputs) -> Tensor:
        return self.agent.replay_loss(replay, outputs)

    def attach_methods(self) -> None:
        """A step of its own, so that methods first meet the weights that training really starts from."""
        compatibility.build_methods(self.agent.learners, self.config.methods, self.config.seed)

    def check_users_parts(self) -> None:
        """Before training only, so that a stored run can be played whatever its parts would lose in a resume."""
        starts_trained = bool(self.config.init_from or self.config.continue_from)
        with located("agent"):
            check_part(self.agent, Agent, starts_trained)
        check_users_methods(self.learner, starts_trained)

    def choose_for_machine(self, checkpoint: State | None) -> None:
        """Whether to compile, and in which precision. A resumed run keeps the choices in its checkpoint."""
        wanted = checkpoint or {"compiles": self.config.compile, "precision": self.precision}
        self.compiles, on_compiling = should_compile(self.agent, wanted["compiles"], self.sequence)
        self.precision, on_precision = choose_precision(self.learner, wanted["precision"])
        for learner in self.agent.learners:
            learner.uses_bfloat16 = self.precision == "bfloat16"
        # Notes are shown only at a run's start.
        (self.sequence.warnings if checkpoint else self.sequence.notes).extend(
            filter(None, (on_compiling, on_precision))
        )

    def agent_settings(self, segment: Segment) -> AgentSettings:
        return visit_settings(self._settings, segment.agent)

    def choices(self) -> State:
        """What the settings that say `auto` have become, by their dotted keys."""
        return {"compile": self.compiles, "agent.precision": self.precision} | {
            f"methods.{name}.{key}": value
            for name, asked in self.config.methods.items()
            for key, value in self.learner.methods[name].settings.model_dump(mode="json").items()
            if getattr(asked, key, None) == "auto" != value
        }

    def state_dict(self) -> State:
        deployed = self.learner.deployed_model()
        return {
            "learners": [learner.state_dict() for learner in self.agent.learners],
            "deployed": None if deployed is self.learner else deployed.network.state_dict(),
            "compiles": self.compiles,
            "precision": self.precision,
            "agent": self.agent.state_dict(),
            "agent_rng": self.agent.rng.bit_generator.state,
        }

    def load_state_dict(self, state: State, for_training: bool = True) -> None:
        """`state` is a whole checkpoint. Evaluation needs none of the agent's own state, such as its replay."""
        Position(**state["position"]).shorten(self.sequence)
        self.agent.learners.load_state(state["learners"])
        if for_training:
            self.agent.load_state_dict(state["agent"])
            self.agent.rng.bit_generator.state = state["agent_rng"]

    @property
    def warnings(self) -> list[str]:
        """What may mislead in the network as it was built."""
        network, blueprint = self.learner.network, self.learner.blueprint
        # These run the network, whose draws must not shift those of training.
        with seeded_generators(0):
            unread = None if self.config.agent.network else unread_pixels(network, blueprint)
            gaps = probe_gaps(network, blueprint) if self.config.evaluation.probe_states else ()
            return list(filter(None, [unread, *gaps]))

    def network(self, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        if blueprint.settings.network is not None:
            with located("agent.network"):
                return _users_network(import_subclass(blueprint.settings.network, Network), blueprint, rng)
        weights = sum(math.prod(shape) for shape, _ in layer_shapes(blueprint)[0].values())
        _check_fits({"the network (agent.net_arch)": _BYTES_PER_WEIGHT * weights})
        for name, settings in self.config.methods.items():
            with located(f"methods.{name}"):
                if (network := find_method(name).build_network(settings, blueprint, rng)) is not None:
                    return network
        return standard_network(blueprint, rng)

    def policy(self, task: Task) -> Policy:
        settings = self.config.evaluation
        if isinstance(self.schedule, InferredSchedule):
            return self.schedule.policy(self.agent, settings, has_episodes=not task.recipe.dataset_name)
        return self.agent.policy(self.schedule.task_number(task), settings.greedy, settings.epsilon)

    def env_pool(self) -> EnvPool:
        config = self.config
        if config.env_workers == "auto":
            return EnvPool(config.threads, config.env_timeout, simulators_only=True)
        return EnvPool(config.env_workers, config.env_timeout)

    def memory(self) -> dict[str, int]:
        """The bytes that each part will need at most, beyond those of Python and its libraries."""
        buffer = "agent.buffer_size" if hasattr(self.config.agent, "buffer_size") else "agent.n_steps"
        weights = sum(each.parameters.values.numel() for each in self.agent.learners)
        return {
            "network and optimizer": _BYTES_PER_WEIGHT * weights,
            f"experience ({buffer})": self.agent.buffer_bytes(),
            **self._minibatches(),
            "probes (evaluation.probe_states)": self.config.evaluation.probe_states * self.sequence.observations.nbytes,
        } | {f"methods.{name}": method.peak_bytes() for name, method in self.learner.methods.items()}

    def _minibatches(self) -> dict[str, int]:
        """A rollout or a visit bounds the agent's batch, unless that is drawn from replay."""
        settings, network = self.agent.settings, self.learner.network
        row = self.learner.blueprint.observations.nbytes + _BYTES_PER_UNIT * sum(each.size for each in network.units())
        sizes = {f"methods.{name}": self._rehearsed_rows(each) for name, each in self.config.methods.items()}
        sizes["agent"] = settings.batch_size if hasattr(settings, "buffer_size") else None
        return {f"a minibatch ({name}.batch_size)": size * row for name, size in sizes.items() if isinstance(size, int)}

    def _rehearsed_rows(self, settings: object) -> int | None:
        size, tasks = getattr(settings, "batch_size", None), getattr(settings, "tasks_per_update", 1)
        return size * min(tasks, self.learner.blueprint.n_tasks) if isinstance(size, int) else None

    def check_memory(self) -> None:
        for changes in (*(visit.agent for visit in self.config.sequence.order if visit.agent), {}):
            self.agent.settings = visit_settings(self._settings, changes)
            _check_fits(self.memory())


def _users_network(kind: type[Network], blueprint: Blueprint, rng: np.random.Generator) -> Network:
    """torch's own layers draw their weights from its global generator, which is seeded from `rng` meanwhile."""
    before = rng.bit_generator.state
    with seeded_generators(draw_seed(copy.deepcopy(rng))):
        network = kind(blueprint, rng)
        try_network(network, blueprint)
    # The next network must differ, yet one that draws from `rng` itself must find it untouched.
    if rng.bit_generator.state == before:
        draw_seed(rng)
    return network


def _check_fits(parts: dict[str, int]) -> None:
    if (total := sum(parts.values())) > (limit := memory_limit()):
        name, size = max(parts.items(), key=lambda part: part[1])
        raise ConfigError(
            f"the run needs {format_bytes(total)} of memory, and this machine has {format_bytes(limit)}. "
            f"The largest part is {name}, at {format_bytes(size)}."
        )
