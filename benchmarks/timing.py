"""One timed run of a workload, by one library."""

import logging
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import psutil
from workloads import Workload, clrl_config

T = TypeVar("T")


@dataclass(frozen=True)
class Timing:
    rate: float
    """Steps a second."""
    megabytes: float
    seconds: dict[str, float] = field(default_factory=dict)
    """Of one step, by part."""


def _pinned(cores: int, pipe: Connection, function: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    logging.getLogger("clrl").setLevel(logging.ERROR)
    pipe.send(function(*arguments))


def measure(cores: int, function: Callable[..., T], *arguments: Any) -> T:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_pinned, args=(cores, theirs, function, arguments))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result


def _megabytes() -> float:
    """This process's peak, and the pages that its children do not share. Reading it is slow, so it comes last."""
    status = Path("/proc/self/status").read_text().splitlines()
    peak = next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return (peak + sum(child.memory_full_info().uss for child in psutil.Process().children(recursive=True))) / 1e6


def timed(function: Callable[..., Any], spent: Counter[str], part: str) -> Callable[..., Any]:
    """`function`, with the seconds of each call added to `spent[part]`."""

    def call(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments)
        spent[part] += time.perf_counter() - started
        return result

    return call


def time_clrl(workload: Workload, cores: int) -> Timing:
    """Through the whole trainer, logging included."""
    import clrl
    from clrl.agents.collector import Collector
    from clrl.agents.dqn import DQN
    from clrl.agents.ppo import PPO
    from clrl.envs.vector.vector_env import VectorEnv

    spent, timings = Counter[str](), []

    def follow(step: int, *_: object) -> None:
        if step == workload.warm_up:
            spent.clear()
            spent["all"] -= time.perf_counter()
        elif step == workload.warm_up + workload.steps:
            whole = spent["all"] + time.perf_counter()
            parts = {"envs": spent["envs"], "acting": spent["collect"] - spent["envs"], "learning": spent["learning"]}
            seconds = {part: total / workload.steps for part, total in parts.items()}
            timings.append(Timing(workload.steps / whole, _megabytes(), seconds))

    agent = PPO if workload.algorithm == "ppo" else DQN
    with ExitStack() as stack:
        for part, owner, name in (
            ("envs", VectorEnv, "send"),
            ("envs", VectorEnv, "receive"),
            ("collect", Collector, "collect"),
            ("learning", agent, "learn"),
        ):
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), spent, part)))
        clrl.train(clrl_config(workload, cores), stack.enter_context(tempfile.TemporaryDirectory()), on_progress=follow)
    return timings[0]


def _plain_env(workload: Workload) -> Any:
    import gymnasium as gym

    if not workload.is_atari:
        return gym.make(workload.env, **workload.kwargs)
    import ale_py

    gym.register_envs(ale_py)
    # A grey screen spares SB3 the colour frames that the preprocessing would throw away.
    env = gym.make(workload.env, frameskip=1, full_action_space=True, obs_type="grayscale")
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)


def time_sb3(workload: Workload, threads: int, subprocesses: bool) -> Timing:
    import stable_baselines3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    torch.set_num_threads(threads)
    makers = [partial(_plain_env, workload)] * workload.n_envs
    envs = SubprocVecEnv(makers, start_method="fork") if subprocesses else DummyVecEnv(makers)
    network = dict(workload.network)
    if network:
        network["activation_fn"] = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[network["activation_fn"]]
    if network.pop("recurrent", None):
        from sb3_contrib import RecurrentPPO

        # Their LSTM comes before the dense layer, and reads the observation itself, so it has fewer weights.
        kind, policy = RecurrentPPO, "MlpLstmPolicy"
        network["lstm_hidden_size"] = network["net_arch"][-1]
    else:
        kind = getattr(stable_baselines3, workload.algorithm.upper())
        policy = "CnnPolicy" if workload.is_atari else "MlpPolicy"
    model = kind(
        policy,
        envs,
        policy_kwargs=network,
        device=workload.device,
        seed=0,
        **workload.shared,
    )
    model.learn(workload.warm_up)
    started = time.perf_counter()
    model.learn(workload.steps, reset_num_timesteps=False)
    timing = Timing(workload.steps / (time.perf_counter() - started), _megabytes())
    envs.close()
    return timing
