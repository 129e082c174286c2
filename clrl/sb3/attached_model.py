"""A stable-baselines3 model as the recorder and the methods see it: a learner, a policy and some figures."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from torch import Tensor

from clrl.common.seeding import draw_seed
from clrl.common.settings import Settings
from clrl.evaluation.episodes import Policy
from clrl.evaluation.settings import EvaluationSettings
from clrl.learning.learner import Learner
from clrl.learning.optimizers.base import OptimizerSettings
from clrl.nets.blueprint import Blueprint, HeadKind, NetworkSettings
from clrl.nets.outputs import Randomness
from clrl.runs.compatibility import attach_methods
from clrl.sb3 import support
from clrl.sb3.learner import AttachedLearner
from clrl.sb3.networks import ActorCriticNetwork, PolicyNetwork, QNetwork, SoftActorCriticNetwork
from clrl.sb3.vec_env import SequenceVecEnv
from clrl.tasks.schedule import Schedule
from clrl.tasks.sequence import Segment, Task

_NETWORKS: dict[type, type[PolicyNetwork]] = {PPO: ActorCriticNetwork, DQN: QNetwork, SAC: SoftActorCriticNetwork}
# clrl's tag for each figure that `train()` logs.
_TAGS: dict[type, dict[str, str]] = {
    PPO: {
        "train/policy_gradient_loss": "loss/policy",
        "train/value_loss": "loss/value",
        "train/entropy_loss": "train/entropy",
        "train/approx_kl": "train/approx_kl",
        "train/clip_fraction": "train/clip_fraction",
        "train/std": "train/std",
    },
    DQN: {"train/loss": "loss/td"},
    SAC: {"train/actor_loss": "loss/policy", "train/critic_loss": "loss/td", "train/ent_coef": "train/ent_coef"},
}


class AttachedModel:
    """Without methods, the learner holds a copy of the policy, so the model trains exactly as it would alone."""

    learner: Learner

    def __init__(self, model: Any, env: SequenceVecEnv, methods: Mapping[str, Settings], per_task: bool = True) -> None:
        self.model, self._env, self._methods = model, env, methods
        self.algorithm = support.stock_algorithm(model)
        self._normalizer = support.observation_normalizer(model, env)
        # Statistics for each task need its identity, which the policy itself is still not told.
        self._per_task = per_task and self._normalizer is not None and not env.sequence.config.hide_identity
        self._settled: set[int] = set()
        """The tasks that have been trained and are not in play."""
        env.schedule = Schedule(env.sequence, self._per_task or env.settings.task_identity != "none")
        self.network = self._adapted(model.policy).to(model.device)
        support.check_methods(model, methods, env.sequence.config, self.network)

    def _adapted(self, policy: Any) -> PolicyNetwork:
        layers = policy.q_net if self.algorithm is DQN else policy
        return _NETWORKS[self.algorithm](layers, self._blueprint(), self._normalizer)

    def _fresh_network(self, rng: np.random.Generator) -> PolicyNetwork:
        """An untrained policy like the model's. Its layers draw from the global generator, which is put back."""
        model = self.model
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(draw_seed(rng))
            spaces = copy.deepcopy((model.observation_space, model.action_space))
            network = self._adapted(model.policy_class(*spaces, model.lr_schedule, **model.policy_kwargs))
        if self._normalizer is not None:
            network.take_statistics(self._normalizer)
        return network

    def _blueprint(self) -> Blueprint:
        own = self._env.settings
        settings = NetworkSettings(
            init="orthogonal" if getattr(self.model.policy, "ortho_init", False) else "torch",
            log_std_init=getattr(self.model.policy, "log_std_init", 0.0),
            task_identity=own.task_identity,
            identity_scale=own.identity_scale,
        )
        heads: dict[str, HeadKind] = {"q": "q"} if self.algorithm is DQN else {"policy": "policy", "value": "value"}
        return Blueprint.of(self._env.schedule, settings, heads, own.task_identity)

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Build the learner and its methods, and afterwards leave a stock model behind."""
        self.model.policy.set_training_mode(False)
        with ExitStack() as undo:
            if self._methods:
                self.learner = AttachedLearner(self.model, self.network, self._fresh_network)
                undo.callback(self.learner.release)
            else:
                mirror = copy.deepcopy(self.network).eval()
                self.learner = Learner(
                    mirror, mirror.blueprint, OptimizerSettings(), self.model.device, self._fresh_network
                )
            self.refresh()
            self._operations = self.network.update_operations(self.learner.costs.forward)
            attach_methods([self.learner], self._methods, self._env.run_seed)
            yield

    def change_task(self, old: Segment, new: Segment) -> None:
        if self._per_task:
            self._settled = (self._settled | {task.identity for task in old.tasks}) - {t.identity for t in new.tasks}

    def refresh(self) -> None:
        """Bring the learner up to date with the model, ready to predict."""
        self.model.policy.set_training_mode(False)
        if self._normalizer is not None:
            self.network.take_statistics(self._normalizer, self._settled)
        if self.learner.network is not self.network:
            self.learner.network.load_state_dict(self.network.state_dict())

    @contextmanager
    def training(self, task: int) -> Iterator[None]:
        """Goes around the model's own `train()`."""
        learner, batches = self.learner, list[Tensor]()
        with ExitStack() as hooks:
            self._watch_batches(hooks, batches)
            optimizer = self.model.critic.optimizer if self.algorithm is SAC else self.model.policy.optimizer
            hooks.enter_context(optimizer.register_step_post_hook(lambda *_: self._count_update(batches)))
            if isinstance(learner, AttachedLearner):
                self.refresh()
                hooks.enter_context(learner.taking_part(task, batches))
            yield
        learner.metrics.settle()
        logged = self.model.logger.name_to_value
        for name, tag in _TAGS[self.algorithm].items():
            if name in logged:
                value = -logged[name] if name == "train/entropy_loss" else logged[name]
                learner.metrics.record(tag, torch.tensor(float(value)))
        learner.metrics.settle()

    def _watch_batches(self, hooks: ExitStack, batches: list[Tensor]) -> None:
        """Keep the observations of the update in progress in `batches`."""

        def remember(inputs: Tensor) -> None:
            batches[:] = [inputs]

        policy = self.model.policy
        if self.algorithm is not PPO:
            module = policy.critic if self.algorithm is SAC else policy.q_net
            hooks.enter_context(module.register_forward_pre_hook(lambda _, arguments: remember(arguments[0])))
            return
        evaluate_actions = policy.evaluate_actions

        def watched(obs: Tensor, actions: Tensor) -> Any:
            remember(obs)
            return evaluate_actions(obs, actions)

        # PPO calls this rather than `forward`, so no module hook would see it.
        policy.evaluate_actions = watched
        hooks.callback(delattr, policy, "evaluate_actions")

    def _count_update(self, batches: list[Tensor]) -> None:
        self.learner.costs.add(len(batches[-1]) * self._operations)
        if not isinstance(self.learner, AttachedLearner):
            self.learner.updates += 1

    def policy(self, task: Task, settings: EvaluationSettings) -> Policy:
        learner, number = self.learner, self._env.schedule.task_number(task)

        def act(observations: np.ndarray, rng: Randomness) -> np.ndarray:
            output = learner.infer(learner.tensor(observations), number).outputs[learner.blueprint.outputs[0]]
            return self.network.actions(output, rng, settings.greedy, settings.epsilon)

        return act

    def scalars(self) -> dict[str, float]:
        self.refresh()
        model = self.model
        optimizer = model.actor.optimizer if self.algorithm is SAC else model.policy.optimizer
        scalars = {"train/learning_rate": optimizer.param_groups[0]["lr"]}
        if self.algorithm is DQN:
            scalars["train/epsilon"] = model.exploration_rate
        return scalars

    @contextmanager
    def target_follows(self) -> Iterator[None]:
        """If a method changes the weights inside, DQN's target takes them over."""
        values = self.learner.parameters.values
        before = values.clone()
        yield
        target = getattr(self.learner, "target", None)
        if target is not None and not torch.equal(before, values):
            target.parameters.values.copy_(values)
