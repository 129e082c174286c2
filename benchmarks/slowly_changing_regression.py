"""Dohare et al. 2024's cheapest case of lost plasticity, through clrl's own learner and probes.

python benchmarks/slowly_changing_regression.py [--seeds 0 1 ...] [--examples 120000]
"""

import argparse

import numpy as np
import torch
from gymnasium.spaces import Discrete

from clrl.common.seeding import stream
from clrl.envs.spaces.formats import ObservationFormat
from clrl.evaluation.probes import probe
from clrl.learning.learner import Learner
from clrl.learning.objective import Objective
from clrl.learning.optimizers.base import OptimizerSettings
from clrl.methods.plasticity.continual_backprop import ContinualBackprop, ContinualBackpropSettings
from clrl.nets.blueprint import Blueprint, NetworkSettings
from clrl.nets.standard import StandardNetwork
from clrl.runs.machine import claim_machine

BITS, SLOW_BITS, TARGET_UNITS, PERIOD = 20, 15, 100, 10_000
BINS = 4


def periods(seed: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Inputs and targets. The target is a fixed network of threshold units with weights of ±1."""
    rng = stream(seed, "problem")
    hidden, output = rng.choice([-1, 1], (BITS + 1, TARGET_UNITS)), rng.choice([-1, 1], TARGET_UNITS + 1)
    thresholds = 0.7 * (BITS + 1) - (hidden < 0).sum(0)
    data = []
    for _ in range(count):
        inputs = rng.integers(2, size=(PERIOD, BITS))
        inputs[:, :SLOW_BITS] = inputs[0, :SLOW_BITS]
        fired = inputs @ hidden[:-1] + hidden[-1] > thresholds
        data.append((inputs.astype(np.float32), (fired @ output[:-1] + output[-1]).astype(np.float32)))
    return data


def new_learner(seed: int, continual: bool) -> Learner:
    network = NetworkSettings(net_arch=[5], init="lecun_uniform")
    blueprint = Blueprint(network, ObservationFormat((BITS,)), (Discrete(1),), ("value",))
    optimizer = OptimizerSettings(optimizer="sgd", learning_rate=0.01)
    learner = Learner(StandardNetwork(blueprint, stream(seed, "network")), blueprint, optimizer, torch.device("cpu"))
    if continual:
        learner.attach("cbp", ContinualBackprop(ContinualBackpropSettings(), learner, stream(seed, "cbp")))
    return learner


def learn_period(learner: Learner, inputs: np.ndarray, targets: np.ndarray) -> float:
    """The mean squared error, each example being predicted before it is learned."""
    errors: list[float] = []

    def loss(outputs):
        error = outputs["value"].raw.sum() - float(targets[len(errors)])
        errors.append(error.item())
        return error.square()

    for row in torch.from_numpy(inputs).split(1):
        learner.update([Objective(0, row, loss)])
    learner.metrics.take_means()
    return float(np.square(errors).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--examples", type=int, default=120_000)
    options = parser.parse_args()
    print("Mean ± standard error over seeds: the squared error in each quarter, its rise, and the final dormant share")
    for name, continual in (("SGD", False), ("continual backprop", True)):
        rows = []
        for seed in options.seeds:
            learner, data = new_learner(seed, continual), periods(seed, options.examples // PERIOD)
            errors = [learn_period(learner, *period) for period in data]
            quarters = [part.mean() for part in np.array_split(errors, BINS)]
            dormant = probe(learner, data[-1][0][-1000:], 0)["plasticity/dormant/trunk.dense1"]
            rows.append([*quarters, quarters[-1] - quarters[0], dormant])
        means, errors = np.mean(rows, 0), np.std(rows, 0, ddof=1) / np.sqrt(len(rows))
        print(
            f"| {name} |",
            *(f"{mean:.2f} ± {error:.2f} |" for mean, error in zip(means, errors, strict=True)),
            flush=True,
        )


if __name__ == "__main__":
    with claim_machine():
        main()
