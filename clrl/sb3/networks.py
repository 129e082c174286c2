"""A stock policy's own layers, seen as a clrl network. Nothing is copied, so both see the same weights."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor, nn

from clrl.learning.costs import TRAINING_PASSES
from clrl.nets.blueprint import Blueprint, Init
from clrl.nets.layers import RELU_GAIN, Initializer
from clrl.nets.network import Network, Prediction, Units
from clrl.nets.outputs import Gaussian, Output, QValues, Randomness, Value
from clrl.nets.standard import as_output, output_maker
from clrl.nets.tracing import count_multiplications

_ACTIVATIONS: dict[type, Literal["relu", "tanh"]] = {nn.ReLU: "relu", nn.Tanh: "tanh"}


class Chain(nn.Module):
    """Modules in a row. A dense or convolutional layer with a known activation after it is a hidden layer."""

    def __init__(self, name: str, modules: Iterable[nn.Module]) -> None:
        super().__init__()
        self.links: Any = nn.ModuleList(modules)
        self.hidden: dict[int, str] = {}
        """The name of each hidden layer, by the position of its activation."""
        counts = Counter[str]()
        for position in range(1, len(self.links)):
            layer = self.links[position - 1]
            if isinstance(layer, nn.Linear | nn.Conv2d) and type(self.links[position]) in _ACTIVATIONS:
                kind = "dense" if isinstance(layer, nn.Linear) else "conv"
                counts[kind] += 1
                self.hidden[position] = f"{name}.{kind}{counts[kind]}"

    def forward(self, inputs: Tensor, prediction: Prediction) -> Tensor:
        for position, link in enumerate(self.links):
            inputs = link(inputs)
            if position in self.hidden:
                prediction.activations[self.hidden[position]] = inputs
        return inputs

    def next_weight(self, start: int = 0) -> list[Tensor]:
        return [link.weight for link in self.links[start:] if isinstance(link, nn.Linear | nn.Conv2d)][:1]

    def units(self, init: Init, readers: list[Tensor]) -> list[Units]:
        """`readers` are the weights that read the end of the chain."""
        units = []
        for position, name in self.hidden.items():
            layer, activation = self.links[position - 1], _ACTIVATIONS[type(self.links[position])]
            draw = Initializer(init, tuple(layer.weight.shape), RELU_GAIN).rows
            units.append(
                Units(name, activation, layer.weight, self.next_weight(position) or readers, draw, [layer.bias])
            )
        return units


def _opened(extractor: nn.Module) -> list[nn.Module]:
    """A user's own extractor stays in one piece, since only its `forward` knows how its layers connect."""
    if type(extractor) is NatureCNN:
        return [*extractor.cnn, *extractor.linear]
    return [extractor.flatten] if type(extractor) is FlattenExtractor else [extractor]


class PolicyNetwork(Network):
    """Reads a task's raw observations, and does to them what the env, its wrappers and the policy would."""

    trunk: Chain
    branches: Any

    def __init__(self, policy: Any, blueprint: Blueprint, normalizer: VecNormalize | None) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.scales_pixels = policy.normalize_images and is_image_space(policy.observation_space)
        self.squashes = policy.squash_output
        self.clip = normalizer.clip_obs if normalizer else None
        # Buffers, so that a teacher keeps the statistics that it was copied with.
        rows = blueprint.n_tasks, *(blueprint.observations.shape if normalizer else (0,))
        self.mean, self.deviation = (nn.Buffer(torch.ones(rows).double()) for _ in range(2))

    def take_statistics(self, normalizer: Any, settled: Collection[int] = ()) -> None:
        """For every task but those, which keep the ones that they have."""
        tasks = [task for task in range(len(self.mean)) if task not in settled]
        self.mean[tasks] = self.mean.new_tensor(normalizer.obs_rms.mean)
        self.deviation[tasks] = self.mean.new_tensor(np.sqrt(normalizer.obs_rms.var + normalizer.epsilon))

    def forward(self, observations: Tensor, task: int) -> Prediction:
        if self.clip is not None:
            observations = (
                ((observations - self.mean[task]) / self.deviation[task]).clamp(-self.clip, self.clip).float()
            )
        if self.blueprint.identity == "input":
            identity = torch.zeros(len(observations), self.blueprint.n_tasks, device=observations.device)
            identity[:, task] = self.blueprint.settings.identity_scale
            observations = torch.cat((observations, identity), 1)
        return self.read(observations)

    def read(self, inputs: Tensor) -> Prediction:
        """Predict from observations as the policy is given them."""
        prediction = Prediction({})
        features = self.trunk(inputs.float() / 255.0 if self.scales_pixels else inputs.float(), prediction)
        prediction.outputs = self._outputs(features, prediction)
        return prediction

    def _outputs(self, features: Tensor, prediction: Prediction) -> dict[str, Output]:
        raise NotImplementedError

    def units(self) -> list[Units]:
        init = self.blueprint.settings.init
        readers = [weight for branch in self.branches for weight in branch.next_weight()]
        return self.trunk.units(init, readers) + [units for b in self.branches for units in b.units(init, [])]

    def unseen_layers(self) -> list[str]:
        """The kinds of module that keep some hidden layer out of `units`."""
        known = (nn.Linear, nn.Conv2d, nn.Flatten, *_ACTIVATIONS)
        links = [link for chain in (self.trunk, *self.branches) for link in chain.links]
        return sorted({type(link).__name__ for link in links if type(link) not in known})

    def actions(self, output: Output, rng: Randomness, greedy: bool, epsilon: float) -> np.ndarray:
        """What the policy would play, drawn from `rng` rather than from the global generators."""
        if isinstance(output, QValues):
            return output.epsilon_greedy(0 if greedy else epsilon, rng)
        actions, space = output.mode() if greedy else output.sample(rng), self.blueprint.actions[0]
        if not isinstance(space, Box):
            return actions
        if self.squashes:
            return space.low + 0.5 * (np.tanh(actions) + 1) * (space.high - space.low)
        return np.clip(actions, space.low, space.high)

    def update_operations(self, forward: int) -> int:
        """The multiplications that one state costs in an update, given those of a forward pass."""
        return TRAINING_PASSES * forward


class ActorCriticNetwork(PolicyNetwork):
    def __init__(self, policy: Any, blueprint: Blueprint, normalizer: VecNormalize | None) -> None:
        super().__init__(policy, blueprint, normalizer)
        shared, mlp = policy.share_features_extractor, policy.mlp_extractor
        self.trunk = Chain("trunk", _opened(policy.features_extractor) if shared else [])
        actor = [] if shared else _opened(policy.pi_features_extractor)
        critic = [] if shared else _opened(policy.vf_features_extractor)
        self.branches = nn.ModuleList(
            [
                Chain("actor", [*actor, *mlp.policy_net, policy.action_net]),
                Chain("critic", [*critic, *mlp.value_net, policy.value_net]),
            ]
        )
        self.log_std = getattr(policy, "log_std", None)
        self.use_sde = policy.use_sde

    def _outputs(self, features: Tensor, prediction: Prediction) -> dict[str, Output]:
        actor, critic = (branch(features, prediction) for branch in self.branches)
        # gSDE's noise is no diagonal Gaussian's, so such a policy is only ever asked for its mode.
        log_std = torch.zeros_like(actor) if self.use_sde else self.log_std
        return {
            "policy": as_output(output_maker("policy", self.blueprint.actions[0]), actor, log_std),
            "value": Value(critic),
        }


class QNetwork(PolicyNetwork):
    """Built from a DQN's `q_net` or its `q_net_target`."""

    def __init__(self, policy: Any, blueprint: Blueprint, normalizer: VecNormalize | None) -> None:
        super().__init__(policy, blueprint, normalizer)
        self.trunk = Chain("trunk", [*_opened(policy.features_extractor), *policy.q_net])
        self.branches = nn.ModuleList()

    def _outputs(self, features: Tensor, prediction: Prediction) -> dict[str, Output]:
        return {"q": QValues(features)}

    def update_operations(self, forward: int) -> int:
        return (TRAINING_PASSES + 1) * forward


class SoftActorCriticNetwork(PolicyNetwork):
    """The policy is the Gaussian before its tanh. The critics read the policy's mode, so that they can be probed."""

    def __init__(self, policy: Any, blueprint: Blueprint, normalizer: VecNormalize | None) -> None:
        super().__init__(policy, blueprint, normalizer)
        actor, critic, shared = policy.actor, policy.critic, policy.share_features_extractor
        self.trunk = Chain("trunk", _opened(actor.features_extractor) if shared else [])
        self.branches = nn.ModuleList(
            [
                Chain("actor", [*([] if shared else _opened(actor.features_extractor)), *actor.latent_pi]),
                Chain("critic", [] if shared else _opened(critic.features_extractor)),
                *(Chain(f"critic{number}", q_network) for number, q_network in enumerate(critic.q_networks, 1)),
            ]
        )
        self.mu, self.log_std, self.use_sde = actor.mu, actor.log_std, actor.use_sde

    def _policy(self, features: Tensor, prediction: Prediction) -> Gaussian:
        latent = self.branches[0](features, prediction)
        mean = self.mu(latent)
        log_std = torch.zeros_like(mean) if self.use_sde else self.log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX)
        return Gaussian(torch.cat((mean, log_std), 1))

    def _outputs(self, features: Tensor, prediction: Prediction) -> dict[str, Output]:
        policy, (_, extractor, *critics) = self._policy(features, prediction), self.branches
        pairs = torch.cat((extractor(features, prediction), policy.mean.tanh()), 1)
        values = torch.cat([critic(pairs, prediction) for critic in critics], 1)
        return {"policy": policy, "value": Value(values.amin(1, keepdim=True))}

    def update_operations(self, forward: int) -> int:
        """Actor and critics each run once for the target. The critics are in both losses, the actor in its own."""
        size = self.blueprint.observations.shape
        if self.blueprint.identity == "input":
            size = (size[0] + self.blueprint.n_tasks,)
        blank, unused = torch.zeros(1, *size, device=self.mean.device), Prediction({})
        actor = count_multiplications(lambda: self._policy(self.trunk(blank, unused), unused))
        return (TRAINING_PASSES + 1) * actor + (2 * TRAINING_PASSES + 1) * (forward - actor)
