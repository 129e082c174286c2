"""How soon clrl's fast presets reach a training return, beside stable-baselines3's PPO with the settings of its zoo.

python benchmarks/time_to_score.py [--seeds 3] [--only Pong]

This compares recipes, not equal work. The two libraries train side by side, on one core each.
"""

import argparse
import logging
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from markdown_table import header, row
from workloads import ANT, FAST_ATARI

WINDOW = 10_000
"""A return is the mean of the episodes that end within this many steps."""


@dataclass(frozen=True)
class Race:
    task: dict[str, Any]
    agent: str
    steps: int
    """Over which clrl's learning rate is scheduled."""
    goal: float
    budget: float
    """In seconds, from the first step."""
    changes: dict[str, Any]
    """To the settings of the agent's preset."""


RACES = {
    "Pong": Race(
        {"env": "ALE/Pong-v5", "kwargs": FAST_ATARI.kwargs}, "ppo-atari-fast", 200_000, -18, 120, {"vf_coef": 3}
    ),
    "Ant": Race({"env": "Ant-v5", "kwargs": ANT}, "ppo-ant-fast", 400_000, 1500, 180, {}),
}


def clrl_curve(race: Race, seed: int) -> pd.Series:
    """The return by the seconds of training."""
    import clrl

    logging.getLogger("clrl").setLevel(logging.ERROR)
    config = {
        "sequence": {"tasks": [race.task | {"low": -1000}], "steps_per_task": race.steps},
        "agent": {"preset": race.agent} | race.changes,
        "evaluation": {"episodes": 1, "every": 0, "max_episode_steps": 1, "probe_states": 0},
        **{"log_every": WINDOW, "seed": seed, "threads": 1, "device": "cpu"},
    }
    clock: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        run = clrl.train(config, folder, on_progress=lambda step, *_: clock.setdefault(step, time.perf_counter()))
        logged = run.scalars.query("tag == 'train/return'")
    return pd.Series(
        logged["value"].to_numpy(), np.interp(logged["step"], list(clock), list(clock.values())) - clock[0]
    )


def _zoo_model(race: Race, seed: int) -> tuple[Any, int]:
    """The model and its steps, as in hyperparams/ppo.yml of RL Baselines3 Zoo, on the env that clrl plays."""
    import ale_py
    import gymnasium as gym
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    if race.task["env"] == "Ant-v5":
        envs = VecNormalize(make_vec_env("Ant-v5", seed=seed, env_kwargs=ANT))
        return PPO("MlpPolicy", envs, seed=seed, device="cpu"), 1_000_000
    gym.register_envs(ale_py)
    games = VecFrameStack(make_atari_env(race.task["env"], 8, seed, env_kwargs={"frameskip": 1}), 4)
    schedules = {"learning_rate": lambda left: 2.5e-4 * left, "clip_range": lambda left: 0.1 * left}
    sizes = {"n_steps": 128, "n_epochs": 4, "batch_size": 256}
    return PPO("CnnPolicy", games, ent_coef=0.01, seed=seed, device="cpu", **schedules, **sizes), 10_000_000


def zoo_curve(race: Race, seed: int) -> pd.Series:
    import torch

    torch.set_num_threads(1)
    model, steps = _zoo_model(race, seed)
    episodes, started = [], time.perf_counter()

    def follow(variables: dict[str, Any], _: object) -> bool:
        seconds, window = time.perf_counter() - started, model.num_timesteps // WINDOW
        episodes.extend((window, seconds, info["episode"]["r"]) for info in variables["infos"] if "episode" in info)
        return seconds < race.budget

    model.learn(steps, callback=follow)
    windows = pd.DataFrame(episodes, columns=["window", "seconds", "return"]).groupby("window")
    return pd.Series(windows["return"].mean().to_numpy(), windows["seconds"].max())


def _cells(race: Race, curves: list[pd.Series]) -> tuple[str, str]:
    curves = [curve[curve.index <= race.budget] for curve in curves]
    reached = (curve.index[curve >= race.goal] for curve in curves)
    seconds = " / ".join(f"{times[0]:.0f}" if len(times) else "never" for times in reached)
    return seconds, " / ".join(f"{curve.iloc[-1]:,.1f}" for curve in curves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=RACES)
    options = parser.parse_args()
    races = {options.only: RACES[options.only]} if options.only else RACES
    print(header(["Task", "Goal", "Budget, s", "Recipe", "Seconds to the goal, by seed", "Last return, by seed"]))
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        for name, race in races.items():
            recipes = {f"`{race.agent}`": clrl_curve, "SB3's zoo": zoo_curve}
            runs = [[pool.submit(curve, race, seed) for curve in recipes.values()] for seed in range(options.seeds)]
            for recipe, futures in zip(recipes, zip(*runs, strict=True), strict=True):
                cells = _cells(race, [future.result() for future in futures])
                print(row([name, f"{race.goal:,}", race.budget, recipe, *cells]), flush=True)


if __name__ == "__main__":
    main()
