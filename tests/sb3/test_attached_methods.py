import copy
import io
import json
import zipfile

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import clrl
from clrl import ConfigError
from clrl.methods.parts.unit_reset import UnitReset, UnitResetSettings
from clrl.methods.registry import find_method
from clrl.sb3.attached_model import AttachedModel
from tests.methods.cases import slow_but

IMAGES = [{"env": "Sb3Noise-v0", "repeat": 2, "kwargs": {"shape": [2, 44, 44], "dtype": "uint8"}}]
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 16}, "net_arch": [8]}
PLAIN_WEIGHTS = {}


def trained(model):
    return model.policy.optimizer.param_groups[0]["params"]


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def exact_fisher(model, states):
    """Σ_a p(a|s) (∇ log p(a|s))², and for DQN also Σ_a (∇ Q(s, a))², term by term through the model's own policy."""
    total = [torch.zeros_like(parameter) for parameter in trained(model)]
    for state in states.split(1):
        is_dqn = isinstance(model, DQN)
        raw = model.q_net(state)[0] if is_dqn else model.policy.get_distribution(state).distribution.logits[0]
        terms = [(log_prob.exp().item(), log_prob) for log_prob in raw.log_softmax(0)]
        for weight, term in terms + [(1.0, q_value) for q_value in raw if is_dqn]:
            gradients = torch.autograd.grad(term, trained(model), retain_graph=True, materialize_grads=True)
            for part, gradient in zip(total, gradients, strict=True):
                part += weight * gradient**2 / len(states)
    return total


def with_penalty_in_its_loss(algorithm, strength, monkeypatch):
    """The stock algorithm, whose `loss.backward()` is made `(loss + penalty).backward()` in the second task."""

    class Reference(algorithm):
        anchor = None

        def train(self, *args, **kwargs):
            backward = torch.Tensor.backward
            with monkeypatch.context() as patch:
                if self.anchor is not None:
                    patch.setattr(torch.Tensor, "backward", lambda loss: backward(loss + self.penalty()))
                super().train(*args, **kwargs)
            if self.num_timesteps == 64:
                self.fisher, self.anchor = exact_fisher(self, torch.cat(self.states)), flat(trained(self))

        def penalty(self):
            weights = torch.cat([parameter.flatten() for parameter in trained(self)])
            return strength / 2 * (flat(self.fisher) * (weights - self.anchor) ** 2).sum()

    return Reference


@pytest.mark.parametrize(("algorithm", "images"), slow_but([(PPO, False), (DQN, False), (PPO, True)], 0))
def test_ewc_equals_a_reference_with_the_penalty_in_its_loss(
    make_env, make_model, learn, watch, monkeypatch, algorithm, images
):
    def build(kind):
        # The clip is low enough to act on every update, so a penalty that escaped it would show.
        settings = {"max_grad_norm": 0.05, "learning_rate": 3e-3}
        if images:
            # Adam would blow rounding errors up to whole steps, wherever a ReLU's gradient is nearly zero.
            options = SMALL_CNN | {"optimizer_class": torch.optim.SGD}
            return make_model(
                kind, make_env(IMAGES), "CnnPolicy", max_grad_norm=0.05, learning_rate=0.3, policy_kwargs=options
            )
        return make_model(kind, make_env(task_identity="input"), **settings)

    strength = 1e4 if images else 500
    reference = build(with_penalty_in_its_loss(algorithm, strength, monkeypatch))
    reference.states = []
    learn(reference, watch(lambda: reference.states.append(torch.tensor(reference._last_obs))))
    attached = build(algorithm)
    learn(attached, methods={"ewc": {"strength": strength, "states": 64, "normalize": False, "q_values": "values"}})
    plain = build(algorithm)
    learn(plain)
    gap, effect = ((flat(trained(model)) - flat(trained(reference))).abs().max() for model in (attached, plain))
    print(f"from the reference: {gap:.2g} with EWC, {effect:.2g} without")
    assert gap < 1e-5 and effect > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ewc", {"strength": 100}),
        ("si", {"strength": 100}),
        ("pseudo_rehearsal", {"generator_steps": 5}),
        ("continual_backprop", {"maturity": 1, "replacement_rate": 0.1, "max_utility": None}),
        ("redo", {"every": 3, "tau": 0.9}),
        ("shrink_perturb", {"every": 3}),
    ],
)
def test_each_method_acts_and_its_neutral_settings_do_not(make_env, make_model, learn, algorithm, name, settings):
    def weights(methods):
        model = make_model(algorithm, make_env(task_identity="input"), learning_rate=3e-3)
        learn(model, methods=methods)
        return flat(trained(model))

    if algorithm not in PLAIN_WEIGHTS:
        PLAIN_WEIGHTS[algorithm] = weights({})
    plain = PLAIN_WEIGHTS[algorithm]
    assert (weights({name: settings}) - plain).abs().max() > 1e-3
    # ReDo has no neutral settings, but does nothing before its first turn.
    neutral = find_method(name).neutral or {"every": 1000}
    torch.testing.assert_close(weights({name: settings | neutral}), plain, rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_the_feature_loss_reaches_the_generator_and_leaves_the_model_alone(make_env, make_model, learn, algorithm):
    def weights(**settings):
        model = make_model(algorithm, make_env(task_identity="input"), learning_rate=3e-3)
        learn(model, methods={"pseudo_rehearsal": {"generator": "vae", "generator_steps": 10, **settings}})
        return flat(trained(model))

    assert (weights(feature_weight=10) - weights()).abs().max() > 1e-5
    assert torch.equal(weights(feature_weight=10, strength=0), weights(strength=0))


@pytest.mark.parametrize("algorithm", slow_but([PPO, DQN], 0))
def test_pseudo_rehearsal_holds_the_old_tasks_outputs(make_env, make_model, learn, watch, algorithm):
    def drift(methods):
        env = make_env([{"env": "Sb3Noise-v0", "repeat": 2}], steps=128, task_identity="input", identity_scale=3)
        model = make_model(algorithm, env, learning_rate=3e-3, **({"gradient_steps": 3} if algorithm is DQN else {}))
        states = torch.cat((torch.randn(100, 3), torch.tensor([[3.0, 0.0]]).expand(100, 2)), 1)
        outputs = model.q_net if algorithm is DQN else lambda x: model.policy.get_distribution(x).distribution.probs
        taught = []
        learn(model, watch(lambda: taught.append(outputs(states)) if env.steps == 130 else None), methods=methods)
        return (outputs(states) - taught[0]).abs().mean()

    rehearsal = {"pseudo_rehearsal": {"generator": "noise", "strength": 100, "value_weight": 1}}
    assert drift(rehearsal) < drift({}) / 4


def test_a_step_holds_the_unclipped_gradient_the_change_and_the_batch(make_env, make_model, learn, register):
    model = make_model(
        DQN, make_env(), max_grad_norm=1e-3, learning_rate=0.1, policy_kwargs={"optimizer_class": torch.optim.SGD}
    )
    own_outputs, steps = [], []
    model.q_net.register_forward_hook(lambda module, inputs, output: own_outputs.append(output.detach()))

    class Reader(clrl.Method):
        reads_step = True

        def after_step(self, step):
            assert self.learner.batch_rows == 8
            steps.append((step, own_outputs[-1]))
            return []

    register("reader", Reader)
    learn(model, methods="reader")
    assert [step.predictions[0][0] for step, _ in steps] == [0] * 6 + [1] * 6
    for step, q_values in steps:
        norm = step.task_gradient.norm()
        assert norm > 0.1
        torch.testing.assert_close(step.change, -0.1 * 1e-3 * step.task_gradient / norm, rtol=0, atol=1e-7)
        torch.testing.assert_close(step.predictions[0][1].outputs["q"].raw, q_values)


def test_a_reset_reaches_the_moments_and_the_target(make_env, make_model, learn, register):
    model = make_model(DQN, make_env(IMAGES, steps=32), "CnnPolicy", policy_kwargs={}, target_update_interval=999)
    last_convolution, dense = model.q_net.features_extractor.cnn[4], model.q_net.features_extractor.linear[0]
    before = {}

    class ResetOne(UnitReset):
        settings_type = UnitResetSettings

        def after_step(self, step):
            if self.learner.updates < 4:
                return []
            before.update(copy.deepcopy(model.policy.optimizer.state[dense.weight]), weight=dense.weight.clone())
            return self.reset({"trunk.conv3": np.array([5])})

    register("reset_one", ResetOne)
    learn(model, methods="reset_one")
    # The last feature map is 2×2, so channel 5 owns columns 20 to 23.
    owned = torch.arange(256) // 4 == 5
    assert not dense.weight[:, owned].any() and last_convolution.bias[5] == 0
    assert torch.equal(dense.weight[:, ~owned], before["weight"][:, ~owned])
    target = model.q_net_target.features_extractor
    assert (
        torch.equal(target.cnn[4].weight[5], last_convolution.weight[5]) and not target.linear[0].weight[:, owned].any()
    )
    assert not torch.equal(target.cnn[4].weight, last_convolution.weight)
    assert before["exp_avg"][:, owned].any()
    moments = model.policy.optimizer.state[dense.weight]
    torch.testing.assert_close(moments["exp_avg"], before["exp_avg"] * ~owned, rtol=0, atol=0)
    expected = torch.where(owned, before["exp_avg_sq"].mean(), before["exp_avg_sq"])
    torch.testing.assert_close(moments["exp_avg_sq"], expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("shared", [True, False])
def test_every_unit_of_actor_and_critic_is_listed_with_all_its_readers(make_env, make_model, shared):
    env = make_env(IMAGES)
    model = make_model(PPO, env, "CnnPolicy", policy_kwargs=SMALL_CNN | {"share_features_extractor": shared})
    network, states = AttachedModel(model, env, {}).network, torch.tensor(env.reset())
    assert len(network.units()) == (6 if shared else 10)
    for units in network.units():
        changed = copy.deepcopy(network)
        (own,) = (each for each in changed.units() if each.name == units.name)
        with torch.no_grad():
            for consumer in own.consumers:
                consumer.zero_()
            outputs = changed(states, 0).outputs
            own.weight.normal_()
            assert all(
                torch.equal(output.raw, outputs[name].raw) for name, output in changed(states, 0).outputs.items()
            )
    torch.testing.assert_close(network(states, 0).outputs["value"].raw, model.policy.predict_values(states))


@pytest.mark.parametrize(("algorithm", "images"), slow_but([(PPO, False), (DQN, False), (PPO, True)], 1))
def test_a_model_saved_during_a_run_reloads_unchanged(make_env, make_model, learn, watch, algorithm, images):
    options = {"policy": "CnnPolicy", "policy_kwargs": SMALL_CNN} if images else {}
    model = make_model(
        algorithm, make_env(IMAGES, steps=76) if images else make_env(steps=76), max_grad_norm=0.7, **options
    )
    before, during, weights = io.BytesIO(), io.BytesIO(), {}
    model.save(before)

    def save():
        # In the second task's last rollout, which is cut short.
        if model.num_timesteps == 150:
            model.save(during)
            weights.update(copy.deepcopy(model.policy.state_dict()))

    learn(model, watch(save), methods=["ewc", "continual_backprop"])
    original, loaded = (json.loads(zipfile.ZipFile(file).read("data")) for file in (before, during))
    assert loaded.keys() == original.keys() and "clrl" not in json.dumps(loaded)
    changed = {key for key in original if not key.startswith("_") and loaded[key] != original[key]}
    # The action space holds a random generator.
    assert changed <= {
        "num_timesteps",
        "start_time",
        "ep_info_buffer",
        "ep_success_buffer",
        "exploration_rate",
        "action_space",
    }
    reloaded = algorithm.load(during, make_env(IMAGES) if images else make_env())
    assert reloaded.max_grad_norm == 0.7
    torch.testing.assert_close(reloaded.policy.state_dict(), weights, rtol=0, atol=0)
    assert reloaded.learn(32)._n_updates > 0
    assert all(parameter.is_contiguous() and parameter.requires_grad for parameter in model.policy.parameters())


class OwnExtractor(BaseFeaturesExtractor):
    def __init__(self, space, batch_norm=False):
        super().__init__(space, 4)
        self.layers = nn.Sequential(nn.Linear(space.shape[0], 4), nn.BatchNorm1d(4) if batch_norm else nn.GELU())

    def forward(self, observations):
        return self.layers(observations)


@pytest.mark.slow
def test_an_extractor_of_ones_own_takes_methods_that_need_no_units(make_env, make_model, learn):
    run = learn(make_model(PPO, make_env(), policy_kwargs={"features_extractor_class": OwnExtractor}), methods="ewc")
    assert run.scalars.query("tag == 'loss/ewc'").value.iloc[-1] > 0
    assert "The plasticity probes leave out the layers of OwnExtractor." in run.results["warnings"]


def test_what_cannot_attach_is_refused_with_the_reason(make_env, make_model, learn, register, tmp_path):
    def refused(message, method, model=None, **options):
        model = model or make_model(PPO, make_env(), policy_kwargs=options)
        with pytest.raises(ConfigError, match=f"methods.{method}: .*{message}"):
            learn(model, methods=method)
        assert not list(tmp_path.iterdir()) and model.num_timesteps == 0

    for name, members, message in [
        ("heads", {"needs": frozenset({"identity"})}, "a head for each task"),
        ("novel", {"needs": frozenset({"telepathy"})}, "needs 'telepathy'"),
        ("deploys", {"deployed": lambda self: None}, "deploys another network"),
    ]:
        register(name, type(name, (clrl.Method,), members))
        refused(message, name)
    refused("builds its own network", "packnet")
    refused("loss on stored transitions", "clear")
    register("loner", type("Loner", (clrl.Method,), {"conflict_with": classmethod(lambda cls, other: "it is shy")}))
    with pytest.raises(ConfigError, match="loner cannot be combined with ewc: it is shy"):
        learn(make_model(PPO, make_env()), methods=["ewc", "loner"])
    with pytest.raises(ConfigError, match="standard network"):
        learn(make_model(PPO, make_env()), methods={"pseudo_rehearsal": {"replay": "features"}})
    refused("SAC steps its actor", "ewc", make_model(SAC, make_env(["Pendulum-v1"])))
    refused("use_sde", "ewc", make_model(PPO, make_env(["Pendulum-v1"]), use_sde=True))
    refused("hide_boundaries", "ewc", make_model(PPO, make_env(sequence={"hide_boundaries": True})))
    refused("joint", "ewc", make_model(PPO, make_env(sequence={"joint": True})))
    refused("units of ELU", "continual_backprop", activation_fn=nn.ELU)
    refused("units of OwnExtractor", "continual_backprop", features_extractor_class=OwnExtractor)
    refused("BatchNorm", "ewc", features_extractor_class=OwnExtractor, features_extractor_kwargs={"batch_norm": True})
    refused("Adagrad", "ewc", optimizer_class=torch.optim.Adagrad)
    frozen = make_model(PPO, make_env())
    frozen.policy.value_net.requires_grad_(False)
    refused("frozen", "ewc", frozen)
