"""Whether an agent, a sequence and some methods can work together. It goes by what each declares."""

from collections import Counter
from collections.abc import Mapping
from itertools import permutations
from typing import get_args

from gymnasium.spaces import Box, Discrete

from clrl.agents.agent import Agent
from clrl.agents.settings import AgentSettings
from clrl.common.errors import ConfigError, located
from clrl.common.seeding import derive_seed, stream
from clrl.common.settings import Settings
from clrl.config.experiment import ExperimentConfig
from clrl.learning.learner import Learner
from clrl.learning.method import Method
from clrl.methods.registry import find_method
from clrl.nets.activations import response_of
from clrl.nets.blueprint import HeadKind, Identity
from clrl.nets.encoders import is_module
from clrl.nets.global_rngs import seeded_generators
from clrl.nets.trial import unreadable_layers
from clrl.runs.user_parts import check_users_methods
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence

Needs = Mapping[str, frozenset[str]]
"""Of each method, by its name."""
DECIDING = frozenset({"own_network", "own_model"})
"""A method with either need decides which network plays."""
_ACTING = ("revise", "loss", "penalize", "project", "mobility", "after_step")
_IMPLIED = {
    "build_network": "own_network",
    "deployed": "own_model",
    "observe": "earlier_tasks",
    "task_end": "earlier_tasks",
}


def overrides(method: type[Method], hook: str) -> bool:
    return any(hook in vars(kind) for kind in method.__mro__[: method.__mro__.index(Method)])


def needs_of(method: type[Method], settings: Settings) -> frozenset[str]:
    """Those that it lists, and those that it states by defining a hook. Everything else goes by these alone."""
    implied = {need for hook, need in _IMPLIED.items() if overrides(method, hook)}
    at_boundaries = overrides(method, "task_start") or overrides(method, "task_end")
    if at_boundaries and not any(overrides(method, hook) for hook in (*_ACTING, "round_start", "round_end", "observe")):
        implied.add("boundaries")
    return method.needs_under(settings) | implied


def needs_by_name(chosen: Mapping[str, Settings]) -> Needs:
    return {name: needs_of(find_method(name), settings) for name, settings in chosen.items()}


def identity_under(config: ExperimentConfig, needs: Needs) -> Identity:
    """A method that needs the identity brings a head for each task."""
    if config.sequence.hide_identity and config.task_inference is None:
        return "none"
    return "head" if any("identity" in each for each in needs.values()) else config.agent.task_identity


def agent_settings_under(config: ExperimentConfig, needs: Needs) -> AgentSettings:
    """A method that needs LayerNorm brings it."""
    needed = any("layer_norm" in each for each in needs.values())
    return config.agent.model_copy(update={"layer_norm": True}) if needed else config.agent


def check_labels(needs: Needs, sequence: Sequence) -> None:
    for name in (name for name in needs if "original_labels" in needs[name] and sequence.config.hide_identity):
        tasks = Counter(label for task in sequence.tasks if not task.config.eval_only for label in task.labels or ())
        for label in (label for label, count in tasks.items() if count > 1):
            raise ConfigError(
                f"methods.{name}: keeps examples by class, so each task needs classes of its own, and several have "
                f"the label {label}. Give each its own kwargs.classes, with labels: original."
            )


def check_heads(config: ExperimentConfig, agent: type[Agent], sequence: Sequence) -> Mapping[str, HeadKind]:
    """The kind of each of the agent's outputs, once it is known that they can act in every task."""
    declared, name = getattr(agent, "outputs", None), agent.__name__
    heads = declared if isinstance(declared, Mapping) else {kind: kind for kind in declared or ()}
    if not heads or not set(heads.values()) <= set(get_args(HeadKind)) or next(iter(heads.values())) == "value":
        raise ConfigError(
            f"agent.algorithm: {name}.outputs must list its heads, the one that acts first, as in ('policy', 'value'). "
            f"The kinds are {', '.join(get_args(HeadKind))}."
        )
    if agent.learn is Agent.learn:
        raise ConfigError(f"agent.algorithm: {name} must define learn(self, experiences)")
    for task in sequence.tasks:
        actions = task.actions
        if agent.takes_labels and not task.recipe.dataset_name:
            raise ConfigError(f"agent: {name} needs labelled examples, and task {task.name!r} is not a data set")
        if config.agent.recurrent and task.recipe.dataset_name:
            raise ConfigError(f"agent.recurrent: task {task.name!r} is a data set, whose examples have no history")
        if "q" in heads.values() and not isinstance(actions, Discrete):
            raise ConfigError(
                f"agent: {name} needs discrete actions, one a step, and task {task.name!r} has {actions}. "
                "Use PPO, or the SelectActions wrapper."
            )
        if "squashed_policy" in heads.values() and not (isinstance(actions, Box) and actions.is_bounded()):
            raise ConfigError(
                f"agent: {name} needs bounded continuous actions, and task {task.name!r} has {actions}. Use PPO."
            )
    return heads


def check_combination(config: ExperimentConfig, agent: type[Agent]) -> None:
    needs = needs_by_name(config.methods)
    for name in needs:
        if reason := _unmet_by_agent(config, agent, name, needs):
            raise ConfigError(f"methods.{name}: {reason}")
    sequence = config.sequence
    if config.task_inference is not None:
        if agent.takes_labels:
            raise ConfigError("task_inference: follows envs step by step, and a supervised agent steps none")
        if config.agent.recurrent:
            raise ConfigError("task_inference: changes the task within an episode, which agent.recurrent cannot follow")
        if sequence.joint:
            raise ConfigError("task_inference: needs one task at a time, and sequence.joint plays all at once")
        sequence = sequence.model_copy(update={"hide_identity": False, "hide_boundaries": False})
    check_methods(config.methods, sequence)
    if config.agent.task_gains and identity_under(config, needs) == "none":
        raise ConfigError("agent.task_gains: needs the task's identity, which this agent is not told")


def check_methods(chosen: Mapping[str, Settings], sequence: SequenceConfig) -> None:
    """The checks that hold whatever the agent."""
    needs = needs_by_name(chosen)
    for name in chosen:
        if reason := _unmet_by_sequence(needs[name], sequence):
            raise ConfigError(f"methods.{name}: {reason}")
    for name, other in permutations(chosen, 2):
        if reason := _clash(needs[name], needs[other]) or find_method(name).conflict_with(find_method(other)):
            raise ConfigError(f"methods: {name} cannot be combined with {other}: {reason}")


def attach_methods(learners: list[Learner], chosen: Mapping[str, Settings], seed: int) -> None:
    build_methods(learners, chosen, seed)
    check_users_methods(learners[0])


def build_methods(learners: list[Learner], chosen: Mapping[str, Settings], seed: int) -> None:
    """Give the learners each method, once the checks that need the network and the optimizer have passed."""
    for name, settings in chosen.items():
        method = find_method(name)
        with located(f"methods.{name}"), seeded_generators(derive_seed(seed, "method", name)):
            if reason := _unmet_by_learner(needs_of(method, settings), learners[0]):
                raise ConfigError(reason)
            for learner in learners if method.covers_critic else learners[:1]:
                rng = stream(seed, "method", name, *filter(None, [learner.name]))
                learner.attach(name, method(settings, learner, rng))


def idle_methods(learners: list[Learner]) -> list[str]:
    """Those that have a hook to change an update with, and have changed none."""
    acted = {name for learner in learners for name in learner.acted}
    return [
        name
        for name, method in learners[0].methods.items()
        if name not in acted
        and any(overrides(type(method), hook) for hook in _ACTING)
        and not needs_of(type(method), method.settings) & DECIDING
    ]


def _unmet_by_sequence(needs: frozenset[str], sequence: SequenceConfig) -> str | None:
    if "identity" in needs and sequence.hide_identity:
        return "needs the task's identity, which sequence.hide_identity hides"
    if "boundaries" in needs and sequence.hide_boundaries:
        return "needs task boundaries, which sequence.hide_boundaries hides"
    if "boundaries" in needs and sequence.joint:
        return "needs task boundaries, and sequence.joint leaves none"
    if "tasks_in_turn" in needs and sequence.joint:
        return "rehearses the tasks that are not being trained, and sequence.joint trains all at once. Drop either."
    return None


def _unmet_by_agent(config: ExperimentConfig, agent: type[Agent], name: str, all_needs: Needs) -> str | None:
    settings, needs = config.agent, all_needs[name]
    if "labels" in needs and not agent.takes_labels:
        return f"needs the labels of a data set, which {agent.__name__} is not given. Use agent.algorithm: supervised."
    if "visit_length" in needs and config.task_inference and not config.task_inference.expected_steps:
        return "plans by the length of a visit, so give task_inference.expected_steps"
    if "replay_loss" in needs and agent.replay_loss is Agent.replay_loss:
        return f"needs a loss on transitions from an older policy, and {agent.__name__} has no replay_loss"
    if settings.network and needs & {"standard_network", "own_network"}:
        return "works on the standard network only, which agent.network replaces"
    if settings.recurrent and needs & {"standard_network", "own_network", "plain_layers"}:
        return "works on layers without memory only, and agent.recurrent adds one"
    for other_name, other in all_needs.items():
        if "standard_network" in needs and "own_network" in other:
            return f"with these settings it works on the standard network only, which {other_name} replaces"
    if "plain_layers" in needs and is_module(settings.encoder):
        return f"reaches into every layer, and cannot into those of the encoder {settings.encoder}"
    with located("agent.activation_fn"):
        if "plain_layers" in needs and response_of(settings.activation_fn).width > 1:
            return f"needs one output for each unit, and {settings.activation_fn} has more"
    return None


def _unmet_by_learner(needs: frozenset[str], learner: Learner) -> str | None:
    if "units" in needs and not learner.network.units():
        return "needs a network whose units() lists its hidden layers"
    for layer, fault in (
        unreadable_layers(learner.network, learner.blueprint, learner.units).items() if "units" in needs else ()
    ):
        return f"cannot tell the units of the layer {layer} apart: {fault}"
    if "resets" in needs and learner.optimizer.reset_fault:
        return f"resets weights, and {learner.optimizer.reset_fault}. Choose another agent.optimizer."
    return None


def _clash(needs: frozenset[str], other: frozenset[str]) -> str | None:
    if "own_network" in needs & other:
        return "both change the forward pass, and a run allows only one that does"
    if "own_model" in needs and other & DECIDING:
        return "each decides which network is evaluated"
    return None
