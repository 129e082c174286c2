"""Everything that a config describes, built and checked before any training."""

import math
from functools import partial

import numpy as np

from clrl.agents.agent import Agent
from clrl.agents.dqn import DQN
from clrl.agents.ppo import PPO
from clrl.common.errors import ConfigError, located
from clrl.common.imports import import_subclass
from clrl.common.seeding import stream
from clrl.config.experiment import ExperimentConfig
from clrl.envs.batch import EnvPool
from clrl.envs.sequence import Segment, Sequence, Task
from clrl.evaluation.episodes import Policy
from clrl.learning.learner import Learner
from clrl.methods.registry import find_method
from clrl.nets.blueprint import Blueprint
from clrl.nets.encoders import layer_shapes
from clrl.nets.network import Network
from clrl.nets.standard import StandardNetwork
from clrl.runs.combination import check_combination, identity_under
from clrl.runs.machine import choose_device, format_bytes, memory_limit

_AGENTS: dict[str, type[Agent]] = {"ppo": PPO, "dqn": DQN}
# Weights, gradient and Adam's two moments, in float32.
_BYTES_PER_WEIGHT = 16


class Experiment:
    def __init__(self, config: ExperimentConfig) -> None:
        self.config = config
        methods = self._methods = {name: find_method(name) for name in config.methods}
        check_combination(config, methods)
        self.identity = identity_under(config, methods)
        with located("sequence"):
            self.sequence = Sequence(config.sequence, config.seed, self.identity == "none", config.env_timeout)
        agent_type = _AGENTS[config.agent.algorithm]
        blueprint = self._blueprint(agent_type.outputs)
        network = self._network(blueprint, stream(config.seed, "network"))
        self.learner = Learner(network, blueprint, config.agent, choose_device(config.device))
        self.learner.fresh_network = partial(self._network, blueprint)
        self.agent = agent_type(config.agent, self.learner, self.sequence, stream(config.seed, "agent"))

    def attach_methods(self) -> None:
        """A step of its own, so that methods first meet the weights that training really starts from."""
        config = self.config
        for name, method in self._methods.items():
            with located(f"methods.{name}"):
                if "units" in method.needs_under(config.methods[name]) and not self.learner.network.units():
                    raise ConfigError("needs a network whose units() lists its hidden layers")
                rng = stream(config.seed, "method", name)
                self.learner.attach(name, method(config.methods[name], self.learner, rng))

    def _blueprint(self, outputs: tuple[str, ...]) -> Blueprint:
        sequence, settings = self.sequence, self.config.agent
        if self.identity != "none":
            actions = tuple(task.actions for task in sequence.tasks)
        else:
            actions = (sequence.tasks[0].actions,) * (1 if sequence.config.hide_boundaries else len(sequence.segments))
        per_task = settings.boundary.normalizers == "per_task"
        boundaries = not (sequence.config.hide_boundaries or sequence.config.joint)
        visits = tuple(self.told(segment.tasks[0], segment) for segment in sequence.segments)
        return Blueprint(settings, sequence.observations, actions, outputs, self.identity, per_task, visits, boundaries)

    def _network(self, blueprint: Blueprint, rng: np.random.Generator) -> Network:
        if blueprint.settings.network is not None:
            with located("agent.network"):
                return import_subclass(blueprint.settings.network, Network)(blueprint, rng)
        weights = sum(math.prod(shape) for shape, _ in layer_shapes(blueprint)[0].values())
        _check_fits({"the network (agent.net_arch)": _BYTES_PER_WEIGHT * weights})
        for name, method in self._methods.items():
            with located(f"methods.{name}"):
                if (network := method.build_network(self.config.methods[name], blueprint, rng)) is not None:
                    return network
        return StandardNetwork(blueprint, rng)

    def told(self, task: Task, segment: Segment | None = None) -> int:
        """The task number that the agent and its methods are given, while training in `segment` or otherwise."""
        if self.identity != "none":
            return task.identity
        return 0 if segment is None or self.sequence.config.hide_boundaries else segment.index

    def policy(self, task: Task) -> Policy:
        settings = self.config.evaluation
        return self.agent.policy(self.told(task), settings.greedy, settings.epsilon)

    def env_pool(self) -> EnvPool:
        config = self.config
        if config.env_workers == "auto":
            return EnvPool(config.threads, config.env_timeout, simulators_only=True)
        return EnvPool(config.env_workers, config.env_timeout)

    def memory(self) -> dict[str, int]:
        """The bytes that each part will need at most, beyond those of Python and its libraries."""
        buffer = "agent.buffer_size" if hasattr(self.config.agent, "buffer_size") else "agent.n_steps"
        return {
            "network and optimizer": _BYTES_PER_WEIGHT * self.learner.parameters.values.numel(),
            f"experience ({buffer})": self.agent.buffer_bytes(),
            "probes (evaluation.probe_states)": self.config.evaluation.probe_states * self.sequence.observations.nbytes,
        } | {f"methods.{name}": method.peak_bytes() for name, method in self.learner.methods.items()}

    def check_memory(self) -> None:
        _check_fits(self.memory())


def _check_fits(parts: dict[str, int]) -> None:
    if (total := sum(parts.values())) > (limit := memory_limit()):
        name, size = max(parts.items(), key=lambda part: part[1])
        raise ConfigError(
            f"the run needs {format_bytes(total)} of memory, and this machine has {format_bytes(limit)}. "
            f"The largest part is {name}, at {format_bytes(size)}."
        )
