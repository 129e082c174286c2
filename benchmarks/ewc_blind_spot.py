"""Which part of the weights' move during the second task changes PPO's policy on the first, under EWC alone.

Each column is a KL divergence, in nats, from the policy at the first boundary. The Fisher is computed afresh, on played
states, so it is near the run's own but not equal to it.

predicted      ½ Σ Fisher · move²
random_signs   After a small step of the move's sizes with random signs, scaled up. A right Fisher predicts this
whole          After the whole move
zero_fisher    After moving only the weights whose Fisher is 0, which no strength holds
others         After moving only the others

python benchmarks/ewc_blind_spot.py STUDY_FOLDER
"""

from collections.abc import Iterator
from statistics import fmean

import torch
from stored_runs import Row, StoredRun, print_for_study
from torch import Tensor

from clrl.common.seeding import stream
from clrl.methods.regularization.fisher import diagonal_fisher

# Small enough for the KL to be quadratic, and large enough to stand clear of rounding.
SMALL_STEP = 0.05
SIGN_DRAWS = 16


def parts_of_the_move(run: StoredRun) -> Iterator[Row]:
    learner, (task,) = run.experiment.learner, run.experiment.sequence.segments[0].tasks
    weights, told, rng = learner.parameters.values, run.experiment.schedule.task_number(task), stream(0, "signs")
    settings = learner.methods["ewc"].settings
    run.require("policy" in learner.blueprint.outputs, "PPO")
    fisher_settings = settings.fisher, settings.value_weight, settings.min_steps
    run.require(fisher_settings == ("exact", 0, 0), "EWC's default fisher, value_weight and min_steps")
    run.rewind(2)
    later = weights.clone()
    run.rewind(1)
    anchor, move, states = weights.clone(), later - weights, run.play(task)
    taught = learner.outputs(states, told)["policy"]
    # The exact Fisher does not read the actions.
    fisher = diagonal_fisher(learner, told, states, states.new_zeros(len(states), dtype=torch.long), rng)

    def drift_after(step: Tensor) -> float:
        weights.copy_(anchor + step)
        return float(learner.outputs(states, told)["policy"].divergence(taught).mean())

    signs = (learner.tensor(rng.choice([-1, 1], len(move))) for _ in range(SIGN_DRAWS))
    yield {
        "predicted": float(fisher @ move.square()) / 2,
        "random_signs": fmean(drift_after(SMALL_STEP * move * each) for each in signs) / SMALL_STEP**2,
        "whole": drift_after(move),
        "zero_fisher": drift_after(move * (fisher == 0)),
        "others": drift_after(move * (fisher > 0)),
    }


if __name__ == "__main__":
    print_for_study(parts_of_the_move, __doc__, methods={"ewc"})
