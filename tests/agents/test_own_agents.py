"""Agents as users write them."""

import pytest
import torch

import clrl
from tests.helpers import build, random_states, scramble, toy

pytestmark = pytest.mark.usefixtures("no_pictures")


class Settings(clrl.AgentSettings):
    n_steps: int = 4


class Noting(clrl.Agent):
    settings_type = Settings
    outputs = ("q",)

    def act(self, observations, task):
        return super().act(observations, task)[0], {"epsilon": 0.1}

    def learn(self, experiences):
        pass


class Idle(clrl.Agent):
    outputs = ("q",)


def config(**settings):
    return toy() | {"agent": {"algorithm": f"{__name__}:Noting", **settings}}


@pytest.mark.parametrize("activation", ["relu", "elu"], ids=["written-out", "autograd"])
def test_a_loss_may_use_the_weights_and_run_the_network_again(activation):
    learner = build(config(optimizer="sgd", learning_rate=1, activation_fn=activation)).learner
    scramble(learner)
    network, (states, others) = learner.network, random_states(learner, 8).chunk(2)

    def loss(outputs):
        gap = outputs["q"].raw - network(others, 0).outputs["q"].raw
        return gap.square().mean() + sum(weight.square().sum() for weight in network.trainable(0))

    expected = learner.parameters.values - learner.gradient_of(loss(network(states, 0).outputs))
    learner.minimize(states, 0, loss)
    torch.testing.assert_close(learner.parameters.values, expected)


def test_a_round_of_no_steps_is_refused():
    with pytest.raises(clrl.ConfigError, match="must be at least 1"):
        build(config(n_steps=0))


def test_a_note_without_rows_is_named(out):
    with pytest.raises(clrl.RunError, match=r"the note 'epsilon' .* a row for each of 8 observations"):
        clrl.train(config(), out())


def test_an_agent_without_learn_is_refused():
    with pytest.raises(clrl.ConfigError, match="Idle must define learn"):
        build(toy() | {"agent": {"algorithm": f"{__name__}:Idle"}})
