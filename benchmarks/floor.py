"""The least time that a step could take: the bare simulator, plus the arithmetic at the best float32 rate."""

import time
from collections.abc import Callable

import numpy as np
import torch
from workloads import Workload, clrl_config

from clrl.config.resolve import resolve_config
from clrl.nets.products import product
from clrl.runs.experiment import Experiment


def _seconds(work: Callable[[], object], repeats: int) -> float:
    work()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def multiplications_per_second() -> float:
    torch.set_num_threads(1)
    matrix = torch.randn(1024, 1024)
    return 1024**3 / min(_seconds(lambda: product(matrix, matrix), 3) for _ in range(3))


def simulator_step(workload: Workload, experiment: Experiment) -> Callable[[], object]:
    env = experiment.sequence.tasks[0].make_env().unwrapped
    env.reset(seed=0)
    rng = np.random.default_rng(0)
    if workload.is_atari:

        def play() -> None:
            for action in [int(rng.integers(18))] * 4:
                env.ale.act(action)
            if env.ale.game_over():
                env.ale.reset_game()

        return play
    if workload.env == "CartPole-v1":
        return lambda: env.step(1)[2] and env.reset()
    import mujoco

    def step() -> None:
        env.data.ctrl[:] = rng.normal(size=8)
        mujoco.mj_step(env.model, env.data, env.frame_skip)
        if not 0.2 <= env.data.qpos[2] <= 1:
            env.reset()

    return step


def floor_seconds(workload: Workload) -> tuple[float, float]:
    """One step's time on one core: in the simulator, and in arithmetic."""
    experiment = Experiment(resolve_config(clrl_config(workload, 1)))
    learner, settings = experiment.learner, workload.shared
    forward = learner.costs.forward
    # A backward pass is two forward passes, less the gradient at the input, which nothing needs.
    hidden = learner.infer(learner.blank(), 0).activations
    first_layers = [tower.layers[0] for tower in learner.network.towers.values()]
    training = 3 * forward - sum(hidden[layer.name].numel() * layer.weight[0].numel() for layer in first_layers)
    if workload.algorithm == "ppo":
        per_step = forward + settings["n_epochs"] * training
    else:
        per_step = forward + settings["batch_size"] / workload.n_envs * (training + forward)
    simulator = _seconds(simulator_step(workload, experiment), 600 if workload.is_atari else 3000)
    return simulator, per_step / multiplications_per_second()
